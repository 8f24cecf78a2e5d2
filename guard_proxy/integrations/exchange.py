"""What the transport and the middleware share: the proxy's core, with its errors as replies."""

from collections.abc import Iterable

from guard_proxy.errors import InputError, ModelUnavailable
from guard_proxy.server.proxy_exchange import Call, Exchange
from guard_proxy.upstream.messages import Headers, UpstreamReply
from guard_proxy.wire.body import TooLarge, UnsupportedEncoding, dump
from guard_proxy.wire.dialect import Dialect

_OF_THE_BYTES = frozenset({"content-length", "content-encoding", "transfer-encoding"})
_STATUSES = {TooLarge: (413, "request_too_large"), UnsupportedEncoding: (415, "unsupported_encoding")}


async def exchanged(exchange: Exchange, call: Call) -> UpstreamReply:
    try:
        return await exchange.run(call)
    except (InputError, ModelUnavailable) as error:
        return refusal(call.dialect, error)


def refusal(dialect: Dialect, error: InputError | ModelUnavailable) -> UpstreamReply:
    if isinstance(error, ModelUnavailable):
        message = f"the guard could not screen this, so it went no further: {error}"
        return error_reply(dialect, 503, message, "guard_unavailable", [("retry-after", "1")])
    status, code = _STATUSES.get(type(error), (400, "invalid_request"))
    return error_reply(dialect, status, str(error), code)


def error_reply(
    dialect: Dialect, status: int, message: str, code: str, headers: Iterable[tuple[str, str]] = ()
) -> UpstreamReply:
    body = dump(dialect.error(status, message, code))
    return whole_reply(status, [("content-type", "application/json"), *headers], body)


def whole_reply(status: int, headers: Headers, body: bytes) -> UpstreamReply:
    return UpstreamReply.whole("", body, status, [*headers, ("content-length", str(len(body)))])


def decoded(raw: Iterable[tuple[bytes, bytes]]) -> Headers:
    """Headers without those that would be wrong once the body is inflated or edited."""
    pairs = ((name.decode("latin-1").lower(), value.decode("latin-1")) for name, value in raw)
    return [(name, value) for name, value in pairs if name not in _OF_THE_BYTES]


def encoded(headers: Iterable[tuple[str, str]]) -> list[tuple[bytes, bytes]]:
    return [(name.encode("latin-1"), value.encode("latin-1")) for name, value in headers]
