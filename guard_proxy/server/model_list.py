"""`GET /v1/models`, in the shape of whichever SDK asks."""

from collections.abc import Iterable
from contextlib import aclosing
from typing import Any

from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from guard_proxy.policy.upstreams import ECHO
from guard_proxy.server.context import Context
from guard_proxy.server.errors import dialect_of
from guard_proxy.server.refusal import Refusal
from guard_proxy.upstream.messages import UpstreamError, UpstreamRequest


def routes(context: Context) -> list[Route]:
    async def models(request: Request) -> Response:
        await context.admit(request)
        upstreams, dialect = context.upstreams, dialect_of(request)
        names = list(upstreams.configs) or [ECHO]
        only = upstreams.configs.get(names[0]) if len(names) == 1 else None
        if only is None or only.litellm or only.dialect not in ("any", dialect.api):
            return JSONResponse(_listing(dict.fromkeys(["auto", *names]), dialect.api))
        asked = UpstreamRequest("GET", "/v1/models", request.url.query, request.headers, b"", {}, dialect)
        try:
            async with aclosing(await upstreams.send(names[0], asked)) as reply:
                body = b"".join([chunk async for chunk in reply.chunks])
        except UpstreamError as error:
            raise Refusal(error.status, "upstream_error", error.message) from error
        return Response(body, reply.status, dict(reply.headers))

    return [Route("/v1/models", models)]


def _listing(names: Iterable[str], api: str) -> dict[str, Any]:
    if api == "openai":
        data = [{"id": name, "object": "model", "created": 0, "owned_by": "guard-proxy"} for name in names]
        return {"object": "list", "data": data}
    constant = {"type": "model", "created_at": "1970-01-01T00:00:00Z", "lifecycle": "active"}
    data = [{"id": name, "display_name": name, **constant} for name in names]
    return {"data": data, "has_more": False, "first_id": data[0]["id"], "last_id": data[-1]["id"]}
