"""What goes to an upstream, and what comes back."""

from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from dataclasses import dataclass
from typing import Any

from guard_proxy.errors import GuardProxyError
from guard_proxy.wire.dialect import Dialect

Headers = list[tuple[str, str]]
"""Names are in lower case, and both names and values can be encoded as Latin-1."""


class UpstreamError(GuardProxyError):
    """There is no reply to relay, or no more of it. `status` is ours to answer with."""

    def __init__(self, status: int, message: str, upstream: str | None = None) -> None:
        super().__init__(message)
        self.status = status
        self.message = message
        self.upstream = upstream


@dataclass(frozen=True, slots=True)
class UpstreamRequest:
    method: str
    path: str
    """As the client called us: `/v1/chat/completions`."""
    query: str
    headers: Mapping[str, str]
    """All of the client's, with names in lower case. What must not go upstream is removed on the way."""
    body: bytes
    json: dict[str, Any]
    """`body`, parsed."""
    dialect: Dialect


@dataclass(frozen=True, slots=True)
class UpstreamReply:
    upstream: str
    """The one that answered, which may be a fallback."""
    status: int
    headers: Headers
    """Fit to relay. They say nothing of length or encoding, since `chunks` are already inflated."""
    chunks: AsyncIterator[bytes]
    """Raises UpstreamError where the upstream dies, stalls or passes a limit."""
    aclose: Callable[[], Awaitable[None]]
    """Must be called. It hangs up on an unfinished reply."""

    @classmethod
    def whole(cls, upstream: str, body: bytes, status: int = 200, headers: Headers | None = None) -> "UpstreamReply":
        """A reply that is already in memory; JSON, unless `headers` are given."""

        async def chunks() -> AsyncIterator[bytes]:
            yield body

        async def aclose() -> None:
            """Nothing is open."""

        return cls(upstream, status, headers or [("content-type", "application/json")], chunks(), aclose)
