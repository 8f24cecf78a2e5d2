"""The ASGI application."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route
from starlette.types import ASGIApp, Receive, Scope, Send

from guard_proxy.errors import InputError, ModelUnavailable
from guard_proxy.models.protocol import Model
from guard_proxy.server import model_list, proxy
from guard_proxy.server.console import routes as console
from guard_proxy.server.context import Context
from guard_proxy.server.errors import error_response
from guard_proxy.server.load import Load, current_visit
from guard_proxy.server.refusal import Refusal
from guard_proxy.server.settings import Settings
from guard_proxy.server.sidecar import routes as sidecar

_HANDLED = (Refusal, InputError, ModelUnavailable, HTTPException, Exception)


def create_app(settings: Settings, model: Model | None = None) -> Starlette:
    """Loads the policy and the model, and raises GuardProxyError where it cannot. `app.state.context` holds them."""
    context = Context(settings, model)

    @asynccontextmanager
    async def lifespan(app: Starlette) -> AsyncIterator[dict[str, Context]]:
        async with context.running():
            yield {"context": context}

    middleware = [Middleware(_counting, context.load)]
    if context.tracing:
        middleware.append(Middleware(context.tracing.middleware))
    app = Starlette(
        routes=[
            *proxy.routes(context),
            *sidecar.routes(context),
            *model_list.routes(context),
            *_operations(context),
            *console.routes(context),
        ],
        middleware=middleware,
        exception_handlers=dict.fromkeys(_HANDLED, error_response),
        lifespan=lifespan,
    )
    app.state.context = context
    return app


def _operations(context: Context) -> list[Route]:
    async def health(request: Request) -> Response:
        guard = context.guard
        body = {"status": "ok", "policy": guard.policy.digest, "policy_stale": context.policy_error is not None}
        return JSONResponse(body | {"model": guard.model.name})

    async def metrics(request: Request) -> Response:
        context.sample()
        return Response(await asyncio.to_thread(context.metrics.render), media_type=CONTENT_TYPE_PLAIN_0_0_4)

    return [Route("/healthz", health), Route("/metrics", metrics)]


def _counting(app: ASGIApp, load: Load) -> ASGIApp:
    async def counted(scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or scope["path"] in ("/healthz", "/metrics"):
            return await app(scope, receive, send)
        visit = load.enter()
        token = current_visit.set(visit)
        try:
            return await app(scope, receive, send)
        finally:
            current_visit.reset(token)
            load.leave(visit)

    return counted
