"""A request that we will not serve, for a reason other than a rule."""

from collections.abc import Mapping

from guard_proxy.errors import GuardProxyError, InputError, ModelUnavailable, Overloaded
from guard_proxy.wire.body import TooLarge, UnsupportedEncoding


class Refusal(GuardProxyError):
    def __init__(self, status: int, code: str, message: str, headers: Mapping[str, str] | None = None) -> None:
        super().__init__(message)
        self.status = status
        self.code = code
        self.message = message
        self.headers = dict(headers or {})


def overloaded(message: str) -> Refusal:
    return Refusal(503, "overloaded", message, {"retry-after": "1"})


def refusal_of(error: InputError | ModelUnavailable) -> Refusal:
    match error:
        case Overloaded():
            return overloaded(str(error))
        case ModelUnavailable():
            return Refusal(503, "guard_unavailable", f"the text could not be screened: {error}", {"retry-after": "1"})
        case TooLarge():
            return Refusal(413, "request_too_large", str(error))
        case UnsupportedEncoding():
            return Refusal(415, "unsupported_encoding", str(error))
    return Refusal(400, "invalid_request", str(error))
