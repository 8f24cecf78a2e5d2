"""uvicorn's HTTP protocol, with the bounds on slow clients that it lacks."""

import asyncio
from functools import cached_property
from typing import Any

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

MAX_HEAD_BYTES = 128 * 1024


class BoundedConnection(HttpToolsProtocol):
    """Hangs up on a client whose headers never end, or that has stopped reading its reply."""

    _head_timer: asyncio.TimerHandle | None = None
    _write_timer: asyncio.TimerHandle | None = None
    _head_bytes = 0

    @cached_property
    def _patience(self) -> float:
        context: Any = self.app_state["context"]
        return float(context.guard.policy.limits.client_timeout)

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._head_timer = self._hang_up_later()

    def connection_lost(self, exc: Exception | None) -> None:
        for timer in (self._head_timer, self._write_timer):
            if timer:
                timer.cancel()
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        previous = self.cycle
        super().data_received(data)
        in_head = self.cycle is None or self.scope is not self.cycle.scope
        # After a reply, what comes without starting a head is the rest of a body that has already been refused.
        if in_head or self.cycle.response_complete:
            self._head_timer = self._head_timer or self._hang_up_later()
        if in_head and self.cycle is previous:
            self._count_head(len(data))

    def on_headers_complete(self) -> None:
        if self._head_timer:
            self._head_timer.cancel()
        self._head_timer, self._head_bytes = None, 0
        super().on_headers_complete()

    def pause_writing(self) -> None:
        super().pause_writing()
        self._watch_writing(self.transport.get_write_buffer_size() + 1)

    def resume_writing(self) -> None:
        super().resume_writing()
        if self._write_timer:
            self._write_timer.cancel()

    def _watch_writing(self, before: int) -> None:
        waiting = self.transport.get_write_buffer_size()
        if waiting == before:
            self.transport.abort()
        else:
            self._write_timer = self.loop.call_later(self._patience, self._watch_writing, waiting)

    def _count_head(self, size: int) -> None:
        self._head_bytes += size
        if self._head_bytes > MAX_HEAD_BYTES and not self.transport.is_closing():
            self.send_400_response(f"The request's headers are over the limit of {MAX_HEAD_BYTES} bytes.")

    def _hang_up_later(self) -> asyncio.TimerHandle:
        return self.loop.call_later(self._patience, self.transport.abort)
