"""A policy's upstreams, with fallback between them."""

import logging
import time
from collections.abc import AsyncIterator, Callable, Collection, Mapping
from dataclasses import dataclass, replace
from typing import Protocol

from guard_proxy.policy.upstreams import ECHO, UpstreamConfig
from guard_proxy.upstream.echo import echo
from guard_proxy.upstream.headers import client_credentials
from guard_proxy.upstream.http import Connections, HttpUpstream
from guard_proxy.upstream.messages import Headers, UpstreamError, UpstreamReply, UpstreamRequest
from guard_proxy.upstream.resting import Rest

logger = logging.getLogger(__name__)


class Sender(Protocol):
    async def send(self, request: UpstreamRequest, credentials: Headers) -> UpstreamReply: ...


@dataclass(frozen=True, slots=True)
class _Upstream:
    name: str
    config: UpstreamConfig
    sender: Sender
    rest: Rest

    def speaks(self, request: UpstreamRequest) -> bool:
        return bool(self.config.litellm) or self.config.dialect in ("any", request.dialect.api)


class Upstreams:
    def __init__(
        self,
        configs: Mapping[str, UpstreamConfig],
        connections: Connections,
        is_own_key: Callable[[str], bool] = lambda key: False,
        on_failure: Callable[[str], None] = lambda name: None,
        unused: Collection[str] = (),
    ) -> None:
        """LiteLLM is slow to import and may not be installed, so it is not loaded for upstreams that are `unused`."""
        self.configs = configs
        self._connections = connections
        self._is_own_key = is_own_key
        self._on_failure = on_failure
        self._upstreams = {
            name: _Upstream(name, config, self._sender(name, config), Rest(config.rest_after, config.rest_seconds))
            for name, config in configs.items()
            if not (config.litellm and name in unused)
        }

    async def send(self, name: str, request: UpstreamRequest) -> UpstreamReply:
        """The first good reply from `name` or its fallbacks, or else whatever the last of them did."""
        if name == ECHO and not self._upstreams:
            return echo(request)
        *earlier, last = self._candidates(name, request)
        for upstream in earlier:
            try:
                return await self._attempt(upstream, request, final=False)
            except UpstreamError:
                continue
        return await self._attempt(last, request, final=True)

    def resting(self) -> list[str]:
        now = time.monotonic()
        return [name for name, upstream in self._upstreams.items() if upstream.rest.resting(now)]

    def _sender(self, name: str, config: UpstreamConfig) -> Sender:
        if config.litellm:
            from guard_proxy.upstream.litellm import LiteLLMUpstream

            return LiteLLMUpstream(name, config)
        return HttpUpstream(name, config, self._connections)

    def _candidates(self, name: str, request: UpstreamRequest) -> list[_Upstream]:
        chosen = self._upstreams.get(name)
        if chosen is None:
            raise UpstreamError(503, f'upstream "{name}" is no longer in the policy; try again', name)
        if not chosen.speaks(request):
            raise UpstreamError(
                400,
                f'upstream "{name}" speaks the {chosen.config.dialect} dialect, but {request.path} is of the '
                f"{request.dialect.api} dialect, and guard-proxy does not translate. Call it in its own dialect, "
                "correct its `dialect`, or make it a `litellm` upstream",
                name,
            )
        listed = [self._upstreams[each] for each in dict.fromkeys((name, *chosen.config.fallback))]
        now = time.monotonic()
        # A resting upstream is still the last resort: a rest must never be the cause of an outage.
        return sorted((each for each in listed if each.speaks(request)), key=lambda each: each.rest.resting(now))

    async def _attempt(self, upstream: _Upstream, request: UpstreamRequest, final: bool) -> UpstreamReply:
        credentials = client_credentials(request, self._is_own_key) if upstream.config.forward_key else []
        upstream.rest.tried(time.monotonic())
        try:
            reply = await upstream.sender.send(request, credentials)
            failed = reply.status == 429 or reply.status >= 500
            if not failed and not final:
                reply = await _begun(reply)
        except UpstreamError as error:
            self._failed(upstream, error.message)
            raise
        if not failed:
            upstream.rest.succeeded()
            return reply
        message = f'upstream "{upstream.name}" answered {reply.status}'
        # One client's spent quota says nothing of the upstream's health for the others.
        if reply.status != 429 or not credentials:
            self._failed(upstream, message)
        if final:
            return reply
        await reply.aclose()
        raise UpstreamError(reply.status, message, upstream.name)

    def _failed(self, upstream: _Upstream, message: str) -> None:
        rest = upstream.rest
        rest.failed(time.monotonic())
        self._on_failure(upstream.name)
        rested = rest.failures == rest.after and upstream.config.fallback
        logger.warning("%s%s", message, f"; its fallbacks go first for {rest.seconds:g} s" if rested else "")


async def _begun(reply: UpstreamReply) -> UpstreamReply:
    """Wait for the body's first byte, until which a failure can still be hidden by a fallback."""
    try:
        first = await anext(reply.chunks, b"")
    except BaseException:
        await reply.aclose()
        raise

    async def chunks() -> AsyncIterator[bytes]:
        yield first
        async for chunk in reply.chunks:
            yield chunk

    return replace(reply, chunks=chunks())
