"""Bounds on what clients can make one worker hold: open requests, and the bytes of their bodies."""

import asyncio
import time
from contextvars import ContextVar
from dataclasses import dataclass
from typing import TYPE_CHECKING

from starlette.requests import Request

from guard_proxy.policy.access import LimitsConfig
from guard_proxy.server.refusal import Refusal, overloaded

if TYPE_CHECKING:
    from guard_proxy.server.live import Parts

_SLOWEST_BYTES_A_SECOND = 8192


@dataclass(slots=True)
class Visit:
    """One open request."""

    received: float
    """When the client had sent all of it, by `time.perf_counter`."""
    held_bytes: int = 0
    parts: "Parts | None" = None
    """Those in force when its body was in. It keeps them through a reload, so that its route still exists."""


current_visit: ContextVar[Visit | None] = ContextVar("current_visit", default=None)


class Load:
    def __init__(self) -> None:
        self.open_requests = 0
        self.held_bytes = 0

    def enter(self) -> Visit:
        self.open_requests += 1
        return Visit(time.perf_counter())

    def leave(self, visit: Visit) -> None:
        self.open_requests -= 1
        self.held_bytes -= visit.held_bytes

    def check_room(self, limits: LimitsConfig) -> None:
        if self.open_requests > limits.max_open_requests:
            raise overloaded(f"guard-proxy has {limits.max_open_requests:,} requests open (limits.max_open_requests)")

    async def read_body(self, request: Request, limits: LimitsConfig) -> bytes:
        """Refuses a body that is too large, too slow, or more than there is room for, without waiting for its end."""
        stated = request.headers.get("content-length", "")
        if stated.isdecimal() and int(stated) > limits.max_body_bytes:
            raise _too_large(limits)
        visit, chunks, size = current_visit.get(), [], 0
        loop = asyncio.get_running_loop()
        start = loop.time()
        try:
            async with asyncio.timeout(limits.client_timeout) as deadline:
                while True:
                    message = await request.receive()
                    if message["type"] != "http.request":
                        raise Refusal(400, "incomplete_body", "the client left before it had sent the whole body")
                    chunks.append(message.get("body", b""))
                    size += len(chunks[-1])
                    if size > limits.max_body_bytes:
                        raise _too_large(limits)
                    if visit:
                        self._hold(visit, len(chunks[-1]), limits)
                    if not message.get("more_body"):
                        return b"".join(chunks)
                    # Bytes buy time, so that a large upload may take long but a drip may not.
                    earned = min(loop.time(), start + size / _SLOWEST_BYTES_A_SECOND)
                    deadline.reschedule(earned + limits.client_timeout)
        except TimeoutError:
            problem = f"the request body stalled for {limits.client_timeout:g} s (limits.client_timeout)"
            raise Refusal(408, "request_timeout", problem, {"connection": "close"}) from None

    def _hold(self, visit: Visit, size: int, limits: LimitsConfig) -> None:
        visit.received = time.perf_counter()
        visit.held_bytes += size
        self.held_bytes += size
        if self.held_bytes > max(limits.max_held_bytes, limits.max_body_bytes):
            raise overloaded("guard-proxy holds as many bytes of requests as it may (limits.max_held_bytes)")


def _too_large(limits: LimitsConfig) -> Refusal:
    message = f"the request body is over the limit of {limits.max_body_bytes:,} bytes (limits.max_body_bytes)"
    return Refusal(413, "request_too_large", message)
