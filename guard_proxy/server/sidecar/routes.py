"""The sidecar's routes."""

from starlette.routing import Route

from guard_proxy.server.context import Context
from guard_proxy.server.sidecar import guard
from guard_proxy.server.sidecar.endpoint import endpoint


def routes(context: Context) -> list[Route]:
    return [endpoint(context, "/v1/guard", guard.answer)]
