"""Errors of our own, in the shape that the caller's SDK can read."""

import logging

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse, Response

from guard_proxy.errors import InputError, ModelUnavailable
from guard_proxy.server.refusal import Refusal, refusal_of
from guard_proxy.wire.dialect import Dialect
from guard_proxy.wire.dialects import DIALECTS

logger = logging.getLogger(__name__)


def dialect_of(request: Request) -> Dialect:
    """That of the path. On a path that both SDKs call, or neither, `anthropic-version` tells them apart."""
    guess = "/v1/messages" if "anthropic-version" in request.headers else "/v1/chat/completions"
    return DIALECTS.get(request.scope["path"]) or DIALECTS[guess]


async def error_response(request: Request, error: Exception) -> Response:
    refusal = _as_refusal(request, error)
    request.app.state.context.metrics.refusals.labels(refusal.code).inc()
    # The other messages may quote the client's path, or the names of its fields.
    cause = refusal.message if isinstance(error, Refusal | ModelUnavailable) else refusal.code
    level = logging.ERROR if refusal.code in ("guard_unavailable", "internal_error") else logging.WARNING
    fields = {"event": "refusal", "status": refusal.status, "code": refusal.code}
    logger.log(level, "refused with %d: %s", refusal.status, cause, extra={"fields": fields})
    body = dialect_of(request).error(refusal.status, refusal.message, refusal.code)
    return JSONResponse(body, refusal.status, refusal.headers)


def _as_refusal(request: Request, error: Exception) -> Refusal:
    path = request.scope["path"][:200]
    match error:
        case Refusal():
            return error
        case InputError() | ModelUnavailable():
            return refusal_of(error)
        case HTTPException(status_code=404) if f"/v1{path}" in DIALECTS:
            return Refusal(404, "unknown_path", f"there is no {path}; end the client's base URL with /v1")
        case HTTPException(status_code=404) if path.removeprefix("/v1") in DIALECTS:
            return Refusal(404, "unknown_path", f"there is no {path}; take the /v1 off the client's base URL")
        case HTTPException(status_code=404) if path.rstrip("/") in ("", "/v1"):
            message = "guard-proxy is running. Its console is at /console, and an OpenAI client's base URL ends in /v1"
            return Refusal(404, "unknown_path", message)
        case HTTPException(status_code=404):
            message = f"guard-proxy cannot screen {path}, so it does not forward it. It forwards {', '.join(DIALECTS)}"
            return Refusal(404, "unknown_path", message)
        case HTTPException(status_code=405):
            return Refusal(405, "method_not_allowed", f"{path} does not take {request.method}", error.headers)
        case HTTPException():
            return Refusal(error.status_code, "invalid_request", error.detail, error.headers)
    return Refusal(500, "internal_error", "guard-proxy failed on this request; its log says where")
