"""What every sidecar endpoint does before and after its own work."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, replace
from typing import TypeVar

from pydantic import BaseModel, ValidationError
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from guard_proxy.errors import InputError
from guard_proxy.server.context import Context
from guard_proxy.server.proxy_exchange import INLINE_BYTES
from guard_proxy.wire.body import Json, dump, parse_body

MAX_BATCH = 2048

T = TypeVar("T")
Shape = TypeVar("Shape", bound=BaseModel)


@dataclass(frozen=True, slots=True)
class Asked:
    body: Json
    key: str | None
    """The name of the client's key."""
    large: bool

    async def run(self, work: Callable[[], T]) -> T:
        """Work that grows with the body, which for a large one must not hold up the event loop."""
        return await asyncio.to_thread(work) if self.large else work()


def endpoint(context: Context, path: str, handler: Callable[[Context, Asked], Awaitable[Response]]) -> Route:
    async def serve(request: Request) -> Response:
        key = await context.admit(request)
        raw, encoding = await context.body(request), request.headers.get("content-encoding")
        unread = Asked({}, key, large=bool(encoding) or len(raw) > INLINE_BYTES)
        body = await unread.run(lambda: parse_body(raw, encoding, context.guard.policy.limits.max_body_bytes))
        return await handler(context, replace(unread, body=body))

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
