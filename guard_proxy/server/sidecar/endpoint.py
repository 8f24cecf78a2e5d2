"""What every sidecar endpoint does before and after its own work."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from functools import partial
from typing import TypeVar

from pydantic import BaseModel, ValidationError
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from guard_proxy.errors import InputError
from guard_proxy.server.context import Context
from guard_proxy.server.proxy_exchange import INLINE_BYTES
from guard_proxy.wire.body import Json, dump, parse_body

Handler = Callable[[Context, Json, str | None], Awaitable[Response]]
"""Takes the request's body and the name of the client's key."""

MAX_BATCH = 2048

Shape = TypeVar("Shape", bound=BaseModel)


def endpoint(context: Context, path: str, handler: Handler) -> Route:
    async def serve(request: Request) -> Response:
        key = await context.admit(request)
        raw, encoding = await context.body(request), request.headers.get("content-encoding")
        parse = partial(parse_body, raw, encoding, context.guard.policy.limits.max_body_bytes)
        body = await asyncio.to_thread(parse) if encoding or len(raw) > INLINE_BYTES else parse()
        return await handler(context, body, key)

    return Route(path, serve, methods=["POST"])


def json_reply(body: Json, headers: Mapping[str, str] | None = None) -> Response:
    return Response(dump(body), headers=headers, media_type="application/json")


def validated(shape: type[Shape], body: Json) -> Shape:
    """Raises InputError, which names the field and never quotes its value."""
    try:
        return shape.model_validate(body)
    except ValidationError as error:
        fault = error.errors(include_input=False)[0]
        place = "".join(f"[{step}]" if isinstance(step, int) else f".{step[:40]}" for step in fault["loc"])
        problem = fault["msg"].removeprefix("Value error, ")
        raise InputError(f"{place[1:]}: {problem}" if place else problem) from None
