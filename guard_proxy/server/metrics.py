"""Prometheus metrics. Where PROMETHEUS_MULTIPROC_DIR is set, as it is for several workers, they add up across them."""

import os
from functools import cache, partial

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, generate_latest
from prometheus_client.multiprocess import MultiProcessCollector

from guard_proxy.server.outcome import Outcome

_OUR_SECONDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10)
_THEIR_SECONDS = (0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300)


class Metrics:
    def __init__(self) -> None:
        self._registry = CollectorRegistry()
        counter = partial(Counter, namespace="guard", registry=self._registry)
        histogram = partial(Histogram, namespace="guard", registry=self._registry)
        total = partial(Gauge, namespace="guard", registry=self._registry, multiprocess_mode="livesum")
        worst = partial(Gauge, namespace="guard", registry=self._registry, multiprocess_mode="livemax")

        # Label values come from the policy, never from a client, so there are few of them and they can be cached.
        self._decisions = cache(counter("decisions", "Decisions, by action.", ["action", "mode"]).labels)
        self._rules = cache(counter("rules_fired", "Rules that fired.", ["rule", "outcome", "stage"]).labels)
        self._abstentions = counter("abstentions", "Decisions in which a rule was unsure.")
        self._unscreened = counter("unscreened", "Requests that went on although the model failed.")
        self._replies = cache(counter("upstream_replies", "Replies, by status.", ["upstream", "status"]).labels)
        self._added = histogram("added_seconds", "A request's time with us, less the upstream's.", buckets=_OUR_SECONDS)
        self._upstream = cache(
            histogram("upstream_seconds", "The upstream's time.", ["upstream"], buckets=_THEIR_SECONDS).labels
        )
        self.refusals = counter("refusals", "Requests refused for a reason other than a rule.", ["code"])
        self.upstream_failures = counter("upstream_failures", "Attempts that failed or got 429 or 5xx.", ["upstream"])
        self.reloads = counter("policy_reloads", "Saved policies, taken or refused.", ["result"])
        self.cache_hits = RunningTotal(counter("cache_hits", "Segments answered from the cache."))
        self.cache_misses = RunningTotal(counter("cache_misses", "Segments that the model had to read."))
        self.lost_rows = RunningTotal(counter("log_rows_lost", "Decisions that the decision log could not keep."))
        self.queue_depth = total("queue_depth", "Requests that wait for the model, or are with it.")
        self.open_requests = total("open_requests", "Requests and streams that are open.")
        self.workers = total("workers", "Workers that are serving.")
        self.resting = worst("upstream_resting", "1 while an upstream is being rested.", ["upstream"])
        self.policy_error = worst("policy_error", "1 while the saved policy is broken and an older one is in force.")
        self.redis_away = worst("redis_away", "1 while Redis cannot be reached.")
        self.abstention_share = worst("abstention_share", "The share of recent decisions in which a rule was unsure.")
        self.drift = worst("drift", "1 while that share is clearly above limits.drift_share.")

    def count(self, outcome: Outcome) -> None:
        decision = outcome.decision
        self._decisions(decision.action, decision.policy.mode).inc()
        for stage, rules in ((decision.submission.stage, decision.rules), ("output", outcome.reply_rules)):
            for rule in rules:
                self._rules(rule.name, rule.outcome, stage).inc()
        if outcome.abstained:
            self._abstentions.inc()
        if decision.error:
            self._unscreened.inc()
        self._added.observe(outcome.added_seconds)
        if outcome.upstream and outcome.upstream_seconds is not None:
            self._replies(outcome.upstream, outcome.status or "none").inc()
            self._upstream(outcome.upstream).observe(outcome.upstream_seconds)

    def render(self) -> bytes:
        if "PROMETHEUS_MULTIPROC_DIR" not in os.environ:
            return generate_latest(self._registry)
        registry = CollectorRegistry()
        MultiProcessCollector(registry)  # type: ignore[no-untyped-call]
        return generate_latest(registry)


class RunningTotal:
    """A counter that follows a total kept elsewhere, which starts again from 0 when a reload replaces its keeper."""

    def __init__(self, counter: Counter) -> None:
        self._counter = counter
        self._seen = 0

    def follow(self, total: int) -> None:
        self._counter.inc(total - self._seen if total >= self._seen else total)
        self._seen = total
