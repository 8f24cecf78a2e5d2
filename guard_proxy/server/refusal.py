"""A request that we will not serve, for a reason other than a rule."""

from collections.abc import Mapping

from guard_proxy.errors import GuardProxyError


class Refusal(GuardProxyError):
    def __init__(self, status: int, code: str, message: str, headers: Mapping[str, str] | None = None) -> None:
        super().__init__(message)
        self.status = status
        self.code = code
        self.message = message
        self.headers = dict(headers or {})


def overloaded(message: str) -> Refusal:
    return Refusal(503, "overloaded", message, {"retry-after": "1"})
