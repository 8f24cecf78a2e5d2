"""The proxied routes."""

import asyncio
from collections.abc import Callable
from contextlib import aclosing, suppress
from dataclasses import dataclass

from starlette.requests import ClientDisconnect, Request
from starlette.routing import Route
from starlette.types import Receive, Scope, Send

from guard_proxy.server.context import Context
from guard_proxy.server.proxy_affinity import Affinity
from guard_proxy.server.proxy_exchange import Call, Exchange
from guard_proxy.wire.dialect import Dialect
from guard_proxy.wire.dialects import DIALECTS


def routes(context: Context) -> list[Route]:
    return [Route(path, _Endpoint(context, dialect), methods=["POST"]) for path, dialect in DIALECTS.items()]


@dataclass(frozen=True, slots=True)
class _Endpoint:
    context: Context
    dialect: Dialect

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope, receive)
        key = await self.context.admit(request)
        with suppress(ClientDisconnect):
            body = await self.context.body(request)
            call = Call(self.dialect, body, request.headers, scope["query_string"].decode("latin-1"), key)
            await self._while_connected(call, receive, send)

    async def _while_connected(self, call: Call, receive: Receive, send: Send) -> None:
        """A client that hangs up cancels whatever is awaited for it: the guard, the upstream or its next chunk."""
        patience = asyncio.timeout(None)

        async def watch() -> None:
            while (await receive())["type"] != "http.disconnect":
                pass
            patience.reschedule(0)

        try:
            async with patience:
                watcher = asyncio.create_task(watch())
                try:
                    await self._answer(call, send, watcher.cancel)
                finally:
                    watcher.cancel()
        except TimeoutError:
            if not patience.expired():
                raise

    async def _answer(self, call: Call, send: Send, stop_watching: Callable[[], object]) -> None:
        context = self.context
        affinity = Affinity(context) if len(context.upstreams.configs) > 1 else None
        exchange = Exchange(context.guard, context.upstreams.send, context.decide, context.record, affinity)
        async with aclosing(await exchange.run(call)) as reply:
            headers = [(name.encode("latin-1"), value.encode("latin-1")) for name, value in reply.headers]
            await send({"type": "http.response.start", "status": reply.status, "headers": headers})
            async for chunk in reply.chunks:
                await send({"type": "http.response.body", "body": chunk, "more_body": True})
            # To ASGI, a finished reply is a disconnect too.
            stop_watching()
            await send({"type": "http.response.body"})
