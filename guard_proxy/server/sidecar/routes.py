"""The sidecar's routes."""

from functools import cache
from importlib.resources import files

import yaml
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from guard_proxy.server.context import Context
from guard_proxy.server.sidecar import guard, litellm_api, moderations, systemone
from guard_proxy.server.sidecar.endpoint import endpoint, json_reply
from guard_proxy.wire.body import Json


def routes(context: Context) -> list[Route]:
    return [
        endpoint(context, "/v1/guard", guard.answer),
        endpoint(context, "/v1/moderations", moderations.answer),
        endpoint(context, "/v1/systemone", systemone.answer),
        endpoint(context, "/beta/litellm_basic_guardrail_api", litellm_api.answer),
        Route("/openapi.json", _describe),
    ]


def _describe(request: Request) -> Response:
    return json_reply(_description())


@cache
def _description() -> Json:
    description: Json = yaml.safe_load(files(__package__).joinpath("openapi.yaml").read_bytes())
    return description
