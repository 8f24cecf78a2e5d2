"""What a route is given: the policy in force, and the steps that every screened request goes through."""

import asyncio
import logging
import os
import time
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager, nullcontext
from typing import TYPE_CHECKING, Any

from starlette.requests import Request

from guard_proxy.errors import needs_extra
from guard_proxy.guard import Guard
from guard_proxy.log.writer import DecisionLog
from guard_proxy.models.protocol import Model
from guard_proxy.policy.decision import Decision
from guard_proxy.policy.verdict import Fired
from guard_proxy.server.drift import Drift
from guard_proxy.server.keys import Keys
from guard_proxy.server.live import Live, Parts
from guard_proxy.server.load import Load, current_visit
from guard_proxy.server.metrics import Metrics
from guard_proxy.server.outcome import Outcome
from guard_proxy.server.settings import Settings
from guard_proxy.server.store import RedisStore
from guard_proxy.text.segment import Submission
from guard_proxy.upstream.pool import Upstreams

if TYPE_CHECKING:
    from guard_proxy.server.tracing import Tracing

logger = logging.getLogger(__name__)

_TICK_SECONDS = 0.25


class Context:
    """Raises GuardProxyError where the policy or the model cannot be loaded."""

    def __init__(self, settings: Settings, model: Model | None = None) -> None:
        environ = dict(os.environ)
        self.settings = settings
        self.metrics = Metrics()
        self.load = Load()
        self.tracing = _tracing(environ)
        self._live = Live(settings, environ, model, self.metrics)
        self._drift = Drift()
        self._charges: set[asyncio.Task[None]] = set()

    @property
    def guard(self) -> Guard:
        return self._pinned.guard

    @property
    def upstreams(self) -> Upstreams:
        return self._pinned.upstreams

    @property
    def keys(self) -> Keys:
        return self._live.parts.keys

    @property
    def log(self) -> DecisionLog:
        return self._live.parts.log

    @property
    def policy_error(self) -> str | None:
        """Why the saved policy is not the one in force."""
        return self._live.error

    async def admit(self, request: Request) -> str | None:
        """The name of the client's key, if the server has keys. Raises Refusal."""
        parts = self._live.parts
        key = parts.keys.identify(request.headers)
        self.load.check_room(parts.guard.policy.limits)
        await parts.rates.take_request(key)
        return key

    async def body(self, request: Request) -> bytes:
        """Raises Refusal."""
        body = await self.load.read_body(request, self.guard.policy.limits)
        if visit := current_visit.get():
            visit.parts = self._live.parts
        return body

    async def decide(self, submission: Submission, all_answers: bool = False) -> Decision:
        """Raises Refusal or ModelUnavailable."""
        return (await self.decide_batch([submission], all_answers))[0]

    async def decide_batch(self, submissions: Sequence[Submission], all_answers: bool = False) -> list[Decision]:
        """For the submissions of one client. Raises as `decide` does."""
        if submissions and self._live.parts.rates.token_limit(submissions[0].key):
            await self.spend(submissions[0].key, sum(submission.tokens for submission in submissions))
        with self.tracing.screening() if self.tracing else nullcontext():
            return await self.guard.adecide_batch(submissions, all_answers)

    async def spend(self, key: str | None, tokens: int) -> None:
        """Count tokens against a key's rate, as `decide` does. Raises Refusal."""
        await self._live.parts.rates.take_tokens(key, tokens)

    def record(
        self,
        decision: Decision,
        *,
        upstream: str | None = None,
        status: int | None = None,
        upstream_seconds: float | None = None,
        usage: Mapping[str, Any] | None = None,
        reply_rules: Sequence[Fired] = (),
    ) -> None:
        """Call once for each decision, when its reply has ended. `upstream_seconds` run to the last byte."""
        parts, visit = self._live.parts, current_visit.get()
        spent = time.perf_counter() - visit.received - (upstream_seconds or 0) if visit else 0
        outcome = Outcome(
            decision, upstream, status, upstream_seconds, max(spent, decision.seconds), usage or {}, reply_rules
        )
        detailed = self.tracing or self.settings.log_format == "json"
        fields = outcome.fields() if detailed else {}
        logger.log(logging.ERROR if decision.error else logging.INFO, outcome.line(), extra={"fields": fields})
        if self.tracing:
            self.tracing.describe(fields)
        self.metrics.count(outcome)
        self._drift.observe(outcome.abstained)
        parts.log.record(
            decision,
            upstream=upstream,
            status=status,
            upstream_seconds=upstream_seconds,
            usage=usage,
            reply_rules=reply_rules,
        )
        if outcome.reply_tokens and parts.rates.token_limit(decision.submission.key):
            charge = asyncio.create_task(parts.rates.charge_tokens(decision.submission.key, outcome.reply_tokens))
            self._charges.add(charge)
            charge.add_done_callback(self._charges.discard)

    async def remember(self, key: str, value: str) -> None:
        """Keep a short note where all workers, and with Redis all replicas, can recall it. Old notes are forgotten."""
        await self._live.parts.store.remember(key, value)

    async def recall(self, key: str) -> str | None:
        return await self._live.parts.store.recall(key)

    def sample(self) -> None:
        """Bring the metrics that describe a state up to date."""
        parts, metrics = self._live.parts, self.metrics
        stats, resting = parts.guard.stats, parts.upstreams.resting()
        metrics.workers.set(1)
        metrics.open_requests.set(self.load.open_requests)
        metrics.queue_depth.set(stats.queue_depth)
        metrics.cache_hits.follow(stats.cache_hits)
        metrics.cache_misses.follow(stats.cache_misses)
        metrics.lost_rows.follow(parts.log.lost)
        metrics.policy_error.set(self.policy_error is not None)
        metrics.redis_away.set(isinstance(parts.store, RedisStore) and parts.store.away)
        for name in parts.upstreams.configs:
            metrics.resting.labels(name).set(name in resting)
        if self._drift.update(parts.guard.policy.limits.drift_share):
            self._report_drift()
        metrics.abstention_share.set(self._drift.share)
        metrics.drift.set(self._drift.drifting)

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """Watches the policy while the server runs, and flushes and closes everything when it has stopped."""
        chores = asyncio.create_task(self._do_chores())
        try:
            yield
        finally:
            chores.cancel()
            await asyncio.gather(chores, *self._charges, return_exceptions=True)
            await self._live.aclose()
            if self.tracing:
                await asyncio.to_thread(self.tracing.close)

    @property
    def _pinned(self) -> Parts:
        visit = current_visit.get()
        return visit.parts if visit and visit.parts else self._live.parts

    async def _do_chores(self) -> None:
        while True:
            self.sample()
            await asyncio.sleep(_TICK_SECONDS)
            await self._live.refresh()

    def _report_drift(self) -> None:
        share = f"a rule was unsure in {self._drift.share:.0%} of recent decisions"
        if self._drift.drifting:
            logger.warning("%s: the traffic may have drifted from the calibration. Label some, and recalibrate", share)
        else:
            logger.info("%s, which is usual again", share)


def _tracing(environ: Mapping[str, str]) -> "Tracing | None":
    endpoint = environ.get("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT") or environ.get("OTEL_EXPORTER_OTLP_ENDPOINT")
    if not endpoint or environ.get("OTEL_SDK_DISABLED", "").lower() == "true":
        return None
    try:
        from guard_proxy.server.tracing import Tracing
    except ImportError:
        # Clusters set these variables for every pod, so this is no reason not to start.
        logger.warning(needs_extra("an OTLP endpoint is set, but sending spans", "otel"))
        return None
    return Tracing()
