"""The server's log lines, for people or as JSON. Writing one never holds up a request."""

import logging
import os
import threading
import time
import traceback
from asyncio import CancelledError
from collections import deque
from datetime import UTC, datetime
from typing import Literal

import orjson

_MOST_WAITING = 20_000
# Up to this size a write to a pipe is atomic, so that the lines of several workers do not mix.
_ATOMIC_BYTES = 4096


class TextFormat(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        level = f"{record.levelname.lower()}: " if record.levelno > logging.INFO else ""
        clock = time.strftime("%H:%M:%S", time.localtime(record.created))
        return f"{clock} {level}{record.getMessage().rstrip()}{_trace(record)}"


class JsonFormat(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": datetime.fromtimestamp(record.created, UTC),
            "level": record.levelname.lower(),
            "pid": record.process,
            "message": record.getMessage().rstrip() + _trace(record),
        }
        return orjson.dumps(line | getattr(record, "fields", {})).decode()


def _trace(record: logging.LogRecord) -> str:
    """Where an exception came from, without its message, which may quote a prompt."""
    if not record.exc_info or record.exc_info[0] is None:
        return ""
    return f"\n{''.join(traceback.format_tb(record.exc_info[2]))}{record.exc_info[0].__name__}"


class BackgroundWriter(logging.Handler):
    """Writes from a thread. When nobody reads the other end, lines are dropped and counted; requests go on."""

    def __init__(self, descriptor: int) -> None:
        super().__init__()
        self._descriptor = descriptor
        self._waiting: deque[bytes] = deque()
        self._dropped = 0
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._run, name="log-lines", daemon=True)
        self._thread.start()

    def emit(self, record: logging.LogRecord) -> None:
        if len(self._waiting) < _MOST_WAITING:
            self._waiting.append(self.format(record).encode(errors="replace") + b"\n")
        else:
            self._dropped += 1

    def close(self) -> None:
        self._stopping.set()
        self._thread.join(1)
        super().close()

    def _run(self) -> None:
        while not self._stopping.wait(0.05):
            self._write_waiting()
        self._write_waiting()

    def _write_waiting(self) -> None:
        while self._waiting:
            batch = self._waiting.popleft()
            while self._waiting and len(batch) + len(self._waiting[0]) <= _ATOMIC_BYTES:
                batch += self._waiting.popleft()
            try:
                while batch:
                    batch = batch[os.write(self._descriptor, batch) :]
            except OSError:
                self._dropped += batch.count(b"\n")
                return
            if self._dropped:
                dropped, self._dropped = self._dropped, 0
                message = f"{dropped} log lines were dropped: the output was not taking them"
                self.emit(logging.LogRecord(__name__, logging.WARNING, "", 0, message, None, None))


def configure_logging(log_format: Literal["text", "json"]) -> None:
    """Send this process's log to standard error: ours from INFO up, and that of libraries from WARNING up."""
    handler = BackgroundWriter(2)
    handler.setFormatter(JsonFormat() if log_format == "json" else TextFormat())
    # When the grace period ends, uvicorn says so once, and then prints a traceback for every stream that it cuts.
    handler.addFilter(lambda record: not record.exc_info or record.exc_info[0] is not CancelledError)
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    logging.getLogger("guard_proxy").setLevel(logging.INFO)
