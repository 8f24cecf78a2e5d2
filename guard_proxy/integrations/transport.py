"""Transports that guard an SDK's client with no server. They work in clients of httpx2 and of httpx alike."""

import sys
import threading
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Iterator, Sequence
from functools import cache, partial
from typing import Any, TypeVar

import httpx2

from guard_proxy.errors import PolicyError
from guard_proxy.guard import Guard
from guard_proxy.integrations.exchange import decoded, encoded, error_reply, exchanged
from guard_proxy.policy.decision import Decision
from guard_proxy.server.proxy_exchange import Call, Exchange
from guard_proxy.text.segment import Submission
from guard_proxy.upstream.messages import UpstreamReply, UpstreamRequest
from guard_proxy.wire.chat import CHAT
from guard_proxy.wire.dialects import DIALECTS

T = TypeVar("T")

# Providers put these under prefixes of their own. /chat/completions must be tried before /completions.
_ENDINGS = sorted(((path.removeprefix("/v1"), each) for path, each in DIALECTS.items()), key=lambda pair: -len(pair[0]))


class _Transport:
    def __init__(
        self,
        guard: Guard,
        transport: Any = None,
        *,
        unscreened: Collection[str] = (),
        on_decision: Callable[[Decision], object] | None = None,
    ) -> None:
        """`transport` does the sending. `unscreened` lists ends of paths, such as `/files`, that go out unread."""
        if guard.policy.routes:
            raise PolicyError(f"{guard.policy.source} has routes, but a transport sends to the client's own base URL")
        self._guard, self._transport, self._on_decision = guard, transport, on_decision
        self._unscreened = (unscreened,) if isinstance(unscreened, str) else tuple(unscreened)
        self._client: Any = None
        self._lock = threading.Lock()

    def _sender(self, request: Any, kind: str) -> Any:
        """A client, since a bare transport would ignore the environment's proxies."""
        with self._lock:
            if self._client is None:
                library = _library(request)
                limits = library.Limits(max_connections=None, max_keepalive_connections=100)
                self._client = getattr(library, kind)(transport=self._transport, limits=limits)
        return self._client

    def _passes(self, request: Any) -> bool:
        return not request.content or request.url.path.rstrip("/").endswith(self._unscreened)

    async def _screened(self, request: Any, exchange: Callable[..., Exchange]) -> UpstreamReply:
        path = request.url.path.rstrip("/")
        dialect = next((each for ending, each in _ENDINGS if path.endswith(ending)), None)
        if dialect is None:
            message = f"guard-proxy cannot screen {path}. To send it unread, list it in the transport's `unscreened`"
            return error_reply(CHAT, 404, message, "unknown_path")
        return await exchanged(exchange(record=self._record), Call(dialect, request.content, request.headers))

    def _record(self, decision: Decision, **outcome: object) -> None:
        if self._on_decision:
            self._on_decision(decision)


class GuardTransport(_Transport, httpx2.BaseTransport):
    """For a blocking client. All the work is done in the calling thread."""

    def handle_request(self, request: Any) -> Any:
        request.read()
        client = self._sender(request, "Client")
        if self._passes(request):
            return _reopened(request, client.send(request, stream=True))

        async def send(name: str, screened: UpstreamRequest) -> UpstreamReply:
            response = client.send(_with_body(request, screened.body), stream=True)

            async def chunks() -> AsyncIterator[bytes]:
                for chunk in response.iter_bytes():
                    yield chunk

            async def close() -> None:
                response.close()

            return UpstreamReply(request.url.host, response.status_code, decoded(response.headers.raw), chunks(), close)

        exchange = partial(Exchange, _Blocking(self._guard), send, threads=False)
        return _response(request, _run(self._screened(request, exchange)))

    def close(self) -> None:
        if self._client:
            self._client.close()


class AsyncGuardTransport(_Transport, httpx2.AsyncBaseTransport):
    """For a client on asyncio. The model runs off the event loop."""

    async def handle_async_request(self, request: Any) -> Any:
        await request.aread()
        client = self._sender(request, "AsyncClient")
        if self._passes(request):
            return _reopened(request, await client.send(request, stream=True))

        async def send(name: str, screened: UpstreamRequest) -> UpstreamReply:
            response = await client.send(_with_body(request, screened.body), stream=True)
            headers = decoded(response.headers.raw)
            return UpstreamReply(
                request.url.host, response.status_code, headers, response.aiter_bytes(), response.aclose
            )

        return _response(request, await self._screened(request, partial(Exchange, self._guard, send)))

    async def aclose(self) -> None:
        if self._client:
            await self._client.aclose()


class _Blocking(Guard):
    """The same guard, whose coroutines block where they would have waited."""

    def __init__(self, guard: Guard) -> None:
        vars(self).update(vars(guard))

    async def adecide_batch(self, submissions: Sequence[Submission], all_answers: bool = False) -> list[Decision]:
        return self.decide_batch(submissions, all_answers)


def _run(work: Awaitable[T]) -> T:
    """Finish a coroutine that never waits. It needs no event loop, so it also works inside one."""
    try:
        next(work.__await__())
    except StopIteration as done:
        result: T = done.value
        return result
    raise RuntimeError("a blocking transport cannot wait on an event loop")


def _library(request: Any) -> Any:
    """httpx or httpx2. Each takes only its own classes."""
    return sys.modules[type(request).__module__.partition(".")[0]]


def _with_body(request: Any, body: bytes) -> Any:
    headers = encoded(decoded(request.headers.raw))
    return _library(request).Request(
        request.method, request.url, headers=headers, content=body, extensions=request.extensions
    )


def _reopened(request: Any, response: Any) -> Any:
    return _library(request).Response(
        response.status_code, headers=response.headers, stream=response.stream, extensions=response.extensions
    )


def _response(request: Any, reply: UpstreamReply) -> Any:
    library = _library(request)
    return library.Response(reply.status, headers=encoded(reply.headers), stream=_stream_class(library)(reply))


class _Stream:
    def __init__(self, reply: UpstreamReply) -> None:
        self._reply = reply

    def __iter__(self) -> Iterator[bytes]:
        while (chunk := _run(anext(self._reply.chunks, None))) is not None:
            yield chunk

    def __aiter__(self) -> AsyncIterator[bytes]:
        return self._reply.chunks

    def close(self) -> None:
        _run(self.aclose())

    async def aclose(self) -> None:
        await self._reply.aclose()


@cache
def _stream_class(library: Any) -> type:
    return type("GuardedStream", (_Stream, library.SyncByteStream, library.AsyncByteStream), {})
