"""What the transport and the middleware share: the proxy's core, with its errors as replies."""

from collections.abc import Iterable

from guard_proxy.errors import InputError, ModelUnavailable
from guard_proxy.server.proxy_exchange import Call, Exchange
from guard_proxy.server.refusal import refusal_of
from guard_proxy.upstream.messages import Headers, UpstreamReply
from guard_proxy.wire.body import dump
from guard_proxy.wire.dialect import Dialect

_OF_THE_BYTES = frozenset({"content-length", "content-encoding", "transfer-encoding"})


async def exchanged(exchange: Exchange, call: Call) -> UpstreamReply:
    try:
        return await exchange.run(call)
    except (InputError, ModelUnavailable) as error:
        return refusal(call.dialect, error)


def refusal(dialect: Dialect, error: InputError | ModelUnavailable) -> UpstreamReply:
    refused = refusal_of(error)
    return error_reply(dialect, refused.status, refused.message, refused.code, refused.headers.items())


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
