"""Forwarding to a `url:` upstream."""

import asyncio
from collections.abc import AsyncIterator
from functools import cached_property
from urllib.request import getproxies, proxy_bypass

import aiohttp
from yarl import URL

from guard_proxy.policy.upstreams import UpstreamConfig
from guard_proxy.upstream.headers import coming_down, going_up
from guard_proxy.upstream.messages import Headers, UpstreamError, UpstreamReply, UpstreamRequest
from guard_proxy.wire.body import dump

# Servers commonly close an idle connection after 5 s. Leaving first means that no request races their close.
_KEEP_ALIVE_SECONDS = 4


class Connections:
    """One pool for all upstreams. It outlives a policy, so that a reload cuts no stream."""

    @cached_property
    def session(self) -> aiohttp.ClientSession:
        return aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=_KEEP_ALIVE_SECONDS),
            # A cookie given in answer to one client must not be sent for another.
            cookie_jar=aiohttp.DummyCookieJar(),
        )

    async def aclose(self) -> None:
        await self.session.close()


class HttpUpstream:
    def __init__(self, name: str, config: UpstreamConfig, connections: Connections) -> None:
        self._name = name
        self._config = config
        self._connections = connections
        self._base = URL(config.url or "")
        self._proxy = _proxy_for(self._base)
        self._timeout = aiohttp.ClientTimeout(
            total=config.max_reply_seconds, connect=config.connect_timeout, sock_read=config.timeout
        )

    async def send(self, request: UpstreamRequest, credentials: Headers) -> UpstreamReply:
        config, body = self._config, request.body
        if config.model and body and request.json.get("model") != config.model:
            body = dump(request.json | {"model": config.model})
        try:
            # The pool's own timer for silence starts only once the upstream has taken the whole body.
            async with asyncio.timeout(config.timeout):
                response = await self._connections.session.request(
                    request.method,
                    self._url(request),
                    data=body or None,
                    headers=going_up(request, config, credentials),
                    allow_redirects=False,
                    proxy=self._proxy,
                    timeout=self._timeout,
                )
        except (aiohttp.ClientError, TimeoutError) as error:
            raise self._failure(error) from error

        async def aclose() -> None:
            # A finished reply has already given its connection back to the pool.
            response.close()

        if not 200 <= response.status < 600 or 300 <= response.status < 400:
            await aclose()
            # A client that followed a redirect would send its text to the upstream unscreened.
            raise UpstreamError(502, f'upstream "{self._name}" answered {response.status}; check its url', self._name)
        headers = coming_down(response.raw_headers)
        return UpstreamReply(self._name, response.status, headers, self._chunks(response.content), aclose)

    async def _chunks(self, content: aiohttp.StreamReader) -> AsyncIterator[bytes]:
        room = self._config.max_reply_bytes
        try:
            while chunk := await content.readany():
                room -= len(chunk)
                if room < 0:
                    raise UpstreamError(502, f'the reply of upstream "{self._name}" passed max_reply_bytes', self._name)
                yield chunk
        except (aiohttp.ClientError, TimeoutError) as error:
            raise self._failure(error) from error

    def _url(self, request: UpstreamRequest) -> URL:
        base = self._base.raw_path.rstrip("/")
        # OpenAI's SDKs take a base URL with its /v1, and Anthropic's one without.
        if not base or (request.dialect.api == "anthropic" and not base.endswith("/v1")):
            base += "/v1"
        return URL.build(
            scheme=self._base.scheme,
            authority=self._base.raw_authority,
            path=base + request.path.removeprefix("/v1"),
            query_string="&".join(filter(None, (self._base.raw_query_string, request.query))),
            encoded=True,
        )

    def _failure(self, error: Exception) -> UpstreamError:
        """Says what went wrong without the address, which is not the client's to know."""
        status = 502
        match error:
            case aiohttp.ConnectionTimeoutError():
                status, cause = 504, f"took no connection within {self._config.connect_timeout:g} s"
            case TimeoutError():
                status, cause = 504, "timed out"
            case aiohttp.ClientSSLError():
                cause = "could not be reached: its TLS handshake or certificate failed"
            case aiohttp.ClientConnectorDNSError():
                cause = "could not be reached: its host name is unknown"
            case aiohttp.ClientConnectorError():
                cause = "could not be reached: no connection could be made"
            case aiohttp.ClientResponseError():
                cause = "sent something that is not HTTP"
            case _:
                cause = "broke off before its reply was complete"
        return UpstreamError(status, f'upstream "{self._name}" {cause}', self._name)


def _proxy_for(url: URL) -> str | None:
    """HTTPS_PROXY and NO_PROXY, read once: aiohttp's `trust_env` would read them in a thread on every request."""
    host = url.host or ""
    return None if host in ("localhost", "127.0.0.1", "::1") or proxy_bypass(host) else getproxies().get(url.scheme)
