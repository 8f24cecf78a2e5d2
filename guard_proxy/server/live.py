"""All that is built from a policy, and replacing it as one when the policy is saved."""

import asyncio
import logging
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from guard_proxy.errors import GuardProxyError
from guard_proxy.guard import Guard
from guard_proxy.log.writer import DecisionLog
from guard_proxy.models.protocol import Model
from guard_proxy.policy.policy import Policy
from guard_proxy.server.keys import Keys
from guard_proxy.server.limits import RateLimits
from guard_proxy.server.metrics import Metrics
from guard_proxy.server.settings import Settings
from guard_proxy.server.source import PolicySource
from guard_proxy.server.store import LocalStore, RedisStore
from guard_proxy.upstream.http import Connections
from guard_proxy.upstream.pool import Upstreams

logger = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class Parts:
    guard: Guard
    keys: Keys
    upstreams: Upstreams
    store: LocalStore | RedisStore
    rates: RateLimits
    log: DecisionLog


class Live:
    def __init__(self, settings: Settings, environ: Mapping[str, str], model: Model | None, metrics: Metrics) -> None:
        self._settings = settings
        self._environ = environ
        self._metrics = metrics
        self._source = PolicySource(settings, environ)
        self._connections = Connections()
        self._local = LocalStore(settings.shared)
        self.error: str | None = None
        """Why the saved policy is not the one in force."""
        try:
            self.parts = self._build(self._source.load(), lambda policy: Guard(policy, model))
            self._source.keep_as_good()
        except GuardProxyError as error:
            good = self._source.last_good()
            if good is None:
                raise
            self.parts = self._build(good, lambda policy: Guard(policy, model))
            self._refuse(str(error))

    async def refresh(self) -> None:
        """Take a saved policy. Requests in flight finish with the parts that they began with."""
        if not await asyncio.to_thread(self._source.due):
            return
        old = self.parts
        try:
            new = await asyncio.to_thread(self._reload, old)
        except GuardProxyError as error:
            self._refuse(str(error))
        except Exception as error:  # Whatever is in a saved file, the server goes on, and says that it was not taken.
            logger.exception("loading the saved policy failed")
            self._refuse(f"loading the saved policy failed with {type(error).__name__}")
        else:
            if new is not None:
                self.parts, self.error = new, None
                self._metrics.reloads.labels("taken").inc()
                for name in old.upstreams.configs:
                    self._metrics.resting.labels(name).set(0)
                logger.info("policy %s is in force (%s)", new.guard.policy.digest, new.guard.policy.source)
                await _close_unused(old, new)

    async def aclose(self) -> None:
        await _close_unused(self.parts, None)
        await self._connections.aclose()
        self._local.close()

    def _reload(self, old: Parts) -> Parts | None:
        policy = self._source.load()
        if self._source.moved_on:
            return None
        parts = self._build(policy, old.guard.with_policy, old)
        self._source.keep_as_good()
        return parts

    def _build(self, policy: Policy, guard_for: Callable[[Policy], Guard], old: Parts | None = None) -> Parts:
        keys = Keys(policy.keys, policy.upstreams, self._environ)
        keys.check_exposure(self._settings.host)
        if old:
            keys.remember_retired(old.keys)
        upstreams = Upstreams(
            policy.upstreams, self._connections, keys.is_own, self._count_failure, policy.unused_upstreams
        )
        store: LocalStore | RedisStore = self._local
        if old and old.guard.policy.limits.redis == policy.limits.redis:
            store = old.store
        elif policy.limits.redis:
            store = RedisStore(policy.limits.redis.get_secret_value(), self._local)
        guard = guard_for(policy)
        log = old.log if old and old.log.config == policy.log else DecisionLog(policy.log)
        return Parts(guard, keys, upstreams, store, RateLimits(policy.keys, policy.limits, store), log)

    def _count_failure(self, upstream: str) -> None:
        self._metrics.upstream_failures.labels(upstream).inc()

    def _refuse(self, problem: str) -> None:
        if problem != self.error:
            self._metrics.reloads.labels("refused").inc()
            logger.error(
                "the saved policy is refused, and %s stays in force: %s", self.parts.guard.policy.digest, problem
            )
        self.error = problem


async def _close_unused(old: Parts, new: Parts | None) -> None:
    if new is None or new.log is not old.log:
        await asyncio.to_thread(old.log.close)
    if isinstance(old.store, RedisStore) and (new is None or new.store is not old.store):
        await old.store.aclose()
