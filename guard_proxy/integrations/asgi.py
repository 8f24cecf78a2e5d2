"""Middleware that guards an ASGI app's own chat routes."""

import asyncio
from collections.abc import AsyncIterator, Collection
from contextlib import aclosing, suppress

from starlette.requests import ClientDisconnect, Request
from starlette.routing import Match, Route, Router
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from guard_proxy.errors import InputError, ModelUnavailable
from guard_proxy.guard import Guard
from guard_proxy.integrations.exchange import decoded, encoded, exchanged, refusal
from guard_proxy.integrations.own_route import FIELDS, OwnRoute
from guard_proxy.policy.decision import Decision
from guard_proxy.server.proxy_exchange import Call, Exchange
from guard_proxy.text.segment import Submission
from guard_proxy.upstream.messages import UpstreamReply, UpstreamRequest
from guard_proxy.wire.body import TooLarge
from guard_proxy.wire.chat import CHAT
from guard_proxy.wire.dialects import DIALECTS


class GuardMiddleware:
    """Screens what is posted to `paths`, and the replies. The route finds the decision in `request.state.guard`.

    A path that ends as one of the proxy's does is read in that dialect. On any other, the body's `fields` are read.
    """

    def __init__(self, app: ASGIApp, guard: Guard, paths: Collection[str], fields: Collection[str] = FIELDS) -> None:
        if isinstance(paths, str) or isinstance(fields, str) or not paths or not fields:
            raise InputError("`paths` and `fields` are lists, each with at least one entry")
        self._app, self._guard, self._own = app, guard, OwnRoute(guard, tuple(fields))
        self._routes = [
            Route(path.rstrip("/") + end, Router()) for path in paths for end in ("", "/") if path != "/" or end
        ]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan" or scope.get("method") in ("GET", "HEAD", "OPTIONS") or not self._guards(scope):
            return await self._app(scope, receive, send)
        if scope["type"] == "websocket":
            return await send({"type": "websocket.close", "code": 1008, "reason": "guard-proxy cannot screen this"})
        visit = _Visit(self._app, self._guard, scope, receive)
        try:
            with suppress(ClientDisconnect):
                async with aclosing(await self._reply(Request(scope, receive), visit)) as reply:
                    await send(
                        {"type": "http.response.start", "status": reply.status, "headers": encoded(reply.headers)}
                    )
                    async for chunk in reply.chunks:
                        await send({"type": "http.response.body", "body": chunk, "more_body": True})
                await send({"type": "http.response.body"})
        finally:
            await visit.end()

    def _guards(self, scope: Scope) -> bool:
        as_post = {**scope, "type": "http", "method": "POST"}
        return any(route.matches(as_post)[0] != Match.NONE for route in self._routes)

    async def _reply(self, request: Request, visit: "_Visit") -> UpstreamReply:
        path = request.scope["path"].rstrip("/")
        dialect = next((each for ending, each in DIALECTS.items() if path.endswith(ending)), None)
        try:
            body = await _body(request, self._guard.policy.limits.max_body_bytes)
            if not body:
                return await visit.forward(body)
            if dialect is None:
                return await self._own.run(body, request.headers.get("content-encoding"), visit.decide, visit.forward)
        except (InputError, ModelUnavailable) as error:
            if visit.started:
                raise
            return refusal(dialect or CHAT, error)
        return await exchanged(Exchange(self._guard, visit.send, visit.decide), Call(dialect, body, request.headers))


async def _body(request: Request, limit: int) -> bytes:
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > limit:
            raise TooLarge(f"the request body is over the limit of {limit:,} bytes (limits.max_body_bytes)")
    return bytes(body)


class _Visit:
    """One call of the app, which stands where the proxy has an upstream."""

    def __init__(self, app: ASGIApp, guard: Guard, scope: Scope, receive: Receive) -> None:
        self._app, self._guard, self._scope, self._receive = app, guard, scope, receive
        self._messages: asyncio.Queue[Message | None] = asyncio.Queue()
        self._task: asyncio.Task[None] | None = None
        self._replied = False

    @property
    def started(self) -> bool:
        return self._task is not None

    async def decide(self, submission: Submission) -> Decision:
        decision = await self._guard.adecide(submission)
        self._scope.setdefault("state", {})["guard"] = decision
        return decision

    async def send(self, upstream: str, request: UpstreamRequest) -> UpstreamReply:
        return await self.forward(request.body, upstream)

    async def forward(self, body: bytes, upstream: str = "") -> UpstreamReply:
        self._task = asyncio.create_task(self._call(body))
        self._task.add_done_callback(lambda _: self._messages.put_nowait(None))
        start = await self._next()

        async def chunks() -> AsyncIterator[bytes]:
            while not self._replied:
                message = await self._next()
                self._replied = not message.get("more_body")
                yield message.get("body", b"")

        async def close() -> None:
            """`end` does this, once the client has had all of its reply."""

        return UpstreamReply(upstream, start["status"], decoded(start.get("headers", ())), chunks(), close)

    async def end(self) -> None:
        """Wait for the app's background tasks, or stop a reply that nobody will get."""
        if self._task is None:
            return
        if not self._replied:
            self._task.cancel()
        await asyncio.wait([self._task])
        if self._replied or not (self._task.cancelled() or self._task.exception()):
            self._task.result()

    async def _call(self, body: bytes) -> None:
        pending: list[Message] = [{"type": "http.request", "body": body}]

        async def receive() -> Message:
            return pending.pop() if pending else await self._receive()

        async def send(message: Message) -> None:
            self._messages.put_nowait(message)
            await self._messages.join()

        # The reply must come as plain bytes in plain messages, for us to read it.
        headers = [pair for pair in decoded(self._scope["headers"]) if pair[0] != "accept-encoding"]
        headers.append(("content-length", str(len(body))))
        await self._app({**self._scope, "headers": encoded(headers), "extensions": {}}, receive, send)

    async def _next(self) -> Message:
        message = await self._messages.get()
        self._messages.task_done()
        if message is None:
            assert self._task
            self._task.result()
            # An app stops like this when it hears that the client has left.
            raise ClientDisconnect
        return message
