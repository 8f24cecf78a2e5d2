"""A scriptable upstream on a real socket. It speaks every dialect, and records what it was sent.

with running_upstream() as upstream:            # `upstream.url` ends in /v1
    upstream.script(Says(calls=[ToolCall("search", '{"q": "x"}')]), Says(["Hel", "lo"]))
    ...
    assert upstream.last.json["messages"] == ...
"""

import contextlib
import json
import socket
import struct
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.support import formats
from tests.support.formats import Says, ToolCall

__all__ = ["Hang", "Raw", "Received", "Says", "ToolCall", "running_upstream"]


@dataclass
class Raw:
    """An answer given as bytes, or as a list of chunks."""

    body: bytes | list[bytes]
    status: int = 200
    headers: dict = field(default_factory=lambda: {"content-type": "application/json"})
    end: str = "close"


class Hang:
    """No answer at all, until the other side leaves."""


@dataclass
class Received:
    path: str
    headers: dict
    body: bytes
    hung_up: threading.Event = field(default_factory=threading.Event)

    @property
    def json(self):
        return json.loads(self.body or b"{}")

    @property
    def text(self):
        return self.body.decode()


class MockUpstream(ThreadingHTTPServer):
    request_queue_size = 1024

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.requests = []
        self.script()

    def script(self, *answers):
        """Forget what was received, and give these answers in turn; the last one repeats.

        An answer is a string, Says, Raw or Hang, or a function from Received to one of those.
        """
        self.requests, self._answers = [], list(answers) or ["Hello from the upstream."]

    @property
    def last(self):
        return self.requests[-1]

    def answer(self, received):
        self.requests.append(received)
        answer = self._answers.pop(0) if len(self._answers) > 1 else self._answers[0]
        answer = answer(received) if callable(answer) else answer
        answer = Says(answer) if isinstance(answer, str) else answer
        if not isinstance(answer, Says):
            return answer
        path, request = received.path.partition("?")[0].removeprefix("/v1"), received.json
        if not request.get("stream"):
            return Raw(json.dumps(formats.whole(path, request, answer)).encode())
        chunks = formats.events(path, request, answer)[: answer.keep]
        if answer.cut:
            stream = b"".join(chunks)
            chunks = [stream[at : at + answer.cut] for at in range(0, len(stream), answer.cut)]
        return Raw(chunks, headers={"content-type": "text/event-stream"}, end=answer.end)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        with contextlib.suppress(ConnectionError):
            super().handle()

    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("content-length", 0)))
        received = Received(self.path, {name.lower(): value for name, value in self.headers.items()}, body)
        answer = self.server.answer(received)
        if isinstance(answer, Raw):
            try:
                self._write(answer)
            except ConnectionError:
                # The other side may leave before the last chunk is written.
                received.hung_up.set()
                raise
        if isinstance(answer, Hang) or answer.end == "hang":
            with contextlib.suppress(ConnectionError):
                self.connection.recv(1)
            received.hung_up.set()
            self.close_connection = True
        elif answer.end == "reset":
            self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            self.close_connection = True

    do_GET = do_POST

    def _write(self, answer):
        self.send_response(answer.status)
        for name, value in answer.headers.items():
            self.send_header(name, value)
        if isinstance(answer.body, bytes):
            self.send_header("content-length", str(len(answer.body)))
            self.end_headers()
            self.wfile.write(answer.body)
            return
        self.send_header("transfer-encoding", "chunked")
        self.end_headers()
        for chunk in answer.body:
            self.wfile.write(b"%x\r\n%b\r\n" % (len(chunk), chunk))
        if answer.end == "close":
            self.wfile.write(b"0\r\n\r\n")

    def log_message(self, *arguments):
        """Silent."""


@contextlib.contextmanager
def running_upstream():
    with MockUpstream() as upstream:
        threading.Thread(target=upstream.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield upstream
        finally:
            upstream.shutdown()
