"""Which headers cross the proxy, in each direction. Pure."""

import re
from collections.abc import Callable, Iterable

from guard_proxy.policy.upstreams import UpstreamConfig
from guard_proxy.upstream.messages import Headers, UpstreamRequest

CREDENTIALS = ("authorization", "x-api-key", "api-key", "x-goog-api-key")
_ACCOUNT = frozenset({"openai-organization", "openai-project", "anthropic-workspace-id"})
_HOP = {"connection", "keep-alive", "te", "trailer", "transfer-encoding", "upgrade"}
_OF_THE_BYTES = {"content-length", "content-encoding", "content-md5", "content-digest", "digest", "etag"}
_NOT_UP = frozenset({*_HOP, *_OF_THE_BYTES, "cookie", "host", "accept-encoding", "expect"})
_NOT_DOWN = frozenset({*_HOP, *_OF_THE_BYTES, "set-cookie", "date", "alt-svc", "strict-transport-security"})
_CONTROL = re.compile(rb"[\x00-\x08\x0a-\x1f\x7f]")


def bare_key(value: str) -> str:
    """The key in a credential header, with or without `Bearer`."""
    return (value[7:] if value[:7].lower() == "bearer " else value).strip()


def client_credentials(request: UpstreamRequest, is_own_key: Callable[[str], bool]) -> Headers:
    """The client's credentials for the upstream. A key of ours is never among them."""
    given = [(name, request.headers[name]) for name in CREDENTIALS if name in request.headers]
    return [(name, value) for name, value in given if not is_own_key(bare_key(value))]


def going_up(request: UpstreamRequest, config: UpstreamConfig, credentials: Headers) -> Headers:
    """`credentials` are the client's, and empty unless they are to be forwarded."""
    headers: dict[str, str] = {}
    for name, given in _end_to_end(request.headers.items(), _NOT_UP):
        if name not in CREDENTIALS and (credentials or name not in _ACCOUNT):
            # ASGI servers read header bytes as Latin-1, and aiohttp writes them as UTF-8.
            value = given if given.isascii() else given.encode("latin-1", "replace").decode(errors="replace")
            headers[name] = f"{headers[name]}, {value}" if name in headers else value
    headers["accept-encoding"] = "identity"
    if request.body:
        # The body was screened as UTF-8 JSON, so the upstream must not be told to read it as anything else.
        headers["content-type"] = "application/json"
    if credentials:
        headers.update(credentials)
    elif config.api_key and request.dialect.api == "anthropic":
        headers["x-api-key"] = config.api_key.get_secret_value()
    elif config.api_key:
        headers["authorization"] = f"Bearer {config.api_key.get_secret_value()}"
    headers.update((name.lower(), value.get_secret_value()) for name, value in config.headers.items())
    return list(headers.items())


def coming_down(raw: Iterable[tuple[bytes, bytes]]) -> Headers:
    clean = ((name, value) for name, value in raw if not _CONTROL.search(value))
    return _end_to_end(((name.decode("latin-1").lower(), value.decode("latin-1")) for name, value in clean), _NOT_DOWN)


def _end_to_end(headers: Iterable[tuple[str, str]], dropped: frozenset[str]) -> Headers:
    pairs = list(headers)
    named = {token.strip().lower() for name, value in pairs if name == "connection" for token in value.split(",")}
    return [
        (name, value)
        for name, value in pairs
        if name not in dropped and name not in named and not name.startswith(("proxy-", "x-guard-"))
    ]
