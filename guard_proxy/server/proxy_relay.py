"""An upstream's reply on its way to the client: untouched where nothing needs doing, and never silently cut short."""

import time
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress

from guard_proxy.errors import InputError, ModelUnavailable
from guard_proxy.guard import Guard
from guard_proxy.policy.decision import Decision
from guard_proxy.replies import ReplyBlocked, ReplyScreen
from guard_proxy.upstream.messages import UpstreamError, UpstreamReply
from guard_proxy.wire import sse
from guard_proxy.wire.body import Json
from guard_proxy.wire.dialect import Dialect, Editor
from guard_proxy.wire.rewriter import Rewriter
from guard_proxy.wire.sse import BadReply
from guard_proxy.wire.usage import usage_in

_LAST_EVENTS = 4
"""How far back a stream's end is looked for: usage may follow the event that ends it."""


class Relay:
    def __init__(self, guard: Guard, decision: Decision, dialect: Dialect, request: Json) -> None:
        self.screen = ReplyScreen(guard, decision)
        self.usage: Json = {}
        self.ended_at: float | None = None
        self.on_start: Callable[[Json], Awaitable[None]] | None = None
        """Given the reply, or its first event, before the client can act on it."""
        self._replies, self._request, self._shadow = dialect.replies, request, decision.shadow
        self._editor: Editor | None = None
        if self._replies and self.screen.needed:
            self._editor = self._replies.editor(Rewriter(self.screen, self._replies.asks_for_json(request)), request)
        self._ready: list[bytes] = []
        self._sent = deque[bytes](maxlen=_LAST_EVENTS)
        self._status: int | None = None

    @property
    def status(self) -> int | None:
        """How a stream ended, as an HTTP status, or None. A client may hang up as soon as it has the last event."""
        return self._status or (200 if any(map(self._ends, self._sent)) else None)

    def is_stream(self, reply: UpstreamReply) -> bool:
        kind = next((value.lower() for name, value in reply.headers if name == "content-type"), "")
        streams = "event-stream" in kind or (bool(self._request.get("stream")) and "/json" not in kind)
        return streams and self._replies is not None

    async def whole(self, reply: UpstreamReply) -> bytes:
        """Raises UpstreamError, BadReply, ReplyBlocked or ModelUnavailable."""
        body = b"".join([chunk async for chunk in reply.chunks])
        self.ended_at = time.perf_counter()
        if reply.status >= 300:
            return body
        self.usage = usage_in(body)
        if self.on_start:
            with suppress(BadReply):
                await self.on_start(sse.load(body))
        if self._editor is None or not (self.screen.screens or b"<" in body or b"u003" in body):
            return body
        with self._well_formed():
            data = sse.load(body)
            before = sse.save(data)
            await self._editor.whole(data)
            if not self._shadow and (after := sse.save(data)) != before:
                return after
        return body

    async def stream(self, reply: UpstreamReply) -> AsyncIterator[bytes]:
        """The events to send. If the stream cannot be finished, the last one says why."""
        assert self._replies
        framer = sse.Framer()
        try:
            broke: UpstreamError | None = None
            try:
                async for chunk in reply.chunks:
                    if not (block := framer.feed(chunk)):
                        continue
                    if b'"usage"' in block:
                        self.usage.update(usage_in(block))
                    if self._editor or self.on_start:
                        block = await self._edited(block)
                    if b"data" in block:
                        self._sent.append(block)
                    if block:
                        yield block
            except UpstreamError as error:
                broke = error
            self.ended_at = time.perf_counter()
            # Some servers leave the blank line off their last event.
            unended = framer.finish()
            if not self._ends(unended + b"\n\n"):
                unended = b""
                if not any(map(self._ends, reversed(self._sent))):
                    raise broke or BadReply("ended its reply before it was complete")
            rest = await self._edited(unended, final=True)
            self._status = reply.status
        except ReplyBlocked:
            assert self._editor
            self._status, rest = reply.status, b"".join([*self._ready, self._editor.filtered()])
        except (UpstreamError, BadReply, ModelUnavailable) as error:
            self._status, message, code = failure(error, reply.upstream)
            rest = b"".join(self._ready)
            after = next(_last_events(b"".join([*self._sent, rest])), {})
            rest += self._replies.stream_error(self._status, message, code, after)
        if rest:
            yield rest

    async def _edited(self, block: bytes, final: bool = False) -> bytes:
        """What to send for these events. Shadow mode reads them only to report on them."""
        events = sse.parse(block + b"\n\n" if final else block)
        if self.on_start and (first := next((event.data for event in events if event.data), None)):
            on_start, self.on_start = self.on_start, None
            with suppress(BadReply):
                await on_start(sse.load(first))
        if self._editor is None:
            return block
        with self._well_formed():
            await self._edit(self._editor, events, final)
        ready, self._ready = self._ready, []
        return block if self._shadow else b"".join(ready)

    async def _edit(self, editor: Editor, events: list[sse.Event], final: bool) -> None:
        for name, data in events:
            if not data:
                self._ready.append(sse.KEEP_ALIVE)
            elif data.startswith(b"[DONE]"):
                self._ready.append(await editor.finish() + sse.DONE)
            else:
                self._ready.append(await editor.event(name, sse.load(data)))
        if final:
            self._ready.append(await editor.finish())

    @contextmanager
    def _well_formed(self) -> Iterator[None]:
        """The editors take a reply to have its dialect's shape. One that has not is refused, never relayed unread."""
        try:
            yield
        except BadReply:
            if not self._shadow:
                raise
        except (LookupError, TypeError, AttributeError, RecursionError, InputError) as error:
            if not self._shadow:
                raise BadReply("sent a reply that is not in the shape of this API") from error

    def _ends(self, block: bytes) -> bool:
        if any(data and data.startswith(b"[DONE]") for _, data in sse.parse(block)):
            return True
        return any(self._replies and self._replies.ends(event, self._request) for event in _last_events(block))


def _last_events(block: bytes) -> Iterator[Json]:
    """From the end backwards."""
    for data in [data for _, data in sse.parse(block) if data][: -_LAST_EVENTS - 1 : -1]:
        with suppress(BadReply):
            yield sse.load(data)


def failure(error: UpstreamError | BadReply | ModelUnavailable, upstream: str | None) -> tuple[int, str, str]:
    """The status, message and code that tell the client."""
    if isinstance(error, UpstreamError):
        return error.status, error.message, "upstream_error"
    if isinstance(error, BadReply):
        return 502, f'upstream "{upstream}" {error}', "upstream_error"
    return 503, f"the reply could not be screened: {error}", "guard_unavailable"
