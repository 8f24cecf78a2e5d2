"""Guard: segments in, decision out. The proxy, the sidecar, the library and the command line all take this path."""

import asyncio
import os
import threading
import time
from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path
from typing import NamedTuple, TypeVar

from guard_proxy.entities.finders import Finders
from guard_proxy.entities.vault import Vault, redaction_key
from guard_proxy.errors import InputError, ModelUnavailable, Overloaded
from guard_proxy.gather import Gatherer, Job, Remembered
from guard_proxy.inputs import Input, read_input
from guard_proxy.models.assemble import builtin_model, calibrated, comparers
from guard_proxy.models.cache import Cache
from guard_proxy.models.conversation import conversation_risk
from guard_proxy.models.escalation import Escalating
from guard_proxy.models.panel import build_panel
from guard_proxy.models.protocol import Model
from guard_proxy.models.queue import SHORT_CHARS, Queue
from guard_proxy.policy.decision import Decision
from guard_proxy.policy.evaluate import Case, evaluate
from guard_proxy.policy.evidence import Evidence
from guard_proxy.policy.load import load_policy
from guard_proxy.policy.policy import Policy
from guard_proxy.policy.repeated import with_repeats
from guard_proxy.policy.rules import ERROR
from guard_proxy.policy.thresholds import Thresholds
from guard_proxy.policy.verdict import Fired, Verdict
from guard_proxy.text.language import language_of
from guard_proxy.text.segment import Edit, Role, Stage, Submission

T = TypeVar("T")

_BATCH = 64
# Hashing this much takes about a quarter of a millisecond, which is as long as the event loop should wait.
_INLINE_CHARS = 500_000
_INLINE_SEGMENTS = 1_000
_INLINE_FINDINGS = 200


class Stats(NamedTuple):
    queue_depth: int
    cache_hits: int
    """Segments that were not read again, since the process began."""
    cache_misses: int
    cache_entries: int


@dataclass(slots=True)
class _Tally:
    hits: int = 0
    misses: int = 0
    lock: threading.Lock = field(default_factory=threading.Lock)


class Guard:
    """Safe to share between threads and event loops.

    `model` takes the place of the built-in one. Raises PolicyError or ModelUnavailable.
    """

    def __init__(self, policy: Policy, model: Model | None = None, *, before: "Guard | None" = None) -> None:
        config = policy.config
        self.policy = policy
        self._given = model
        self.panel = build_panel(policy, model or builtin_model(config.model))
        self.model = calibrated(policy, self.panel)
        self.thresholds = Thresholds(policy, self.model.calibration)
        if self.panel.seconds:
            self.model = Escalating(self.model, self.panel.seconds, self.thresholds.unsure)
        if any("language" in needs.facts for needs in policy.needs.values()):
            language_of("The identifier loads now, and not under the first request.")
        self.finders: Finders = (
            before.finders if before and before.policy.entities == policy.entities else Finders(policy.entities)
        )
        self._key = redaction_key(policy.entities) if any(rule.may_redact for rule in policy.rules) else b""
        keeps_cache = before and before._cache.size == config.cache_size
        self._cache: Cache[Remembered] = before._cache if before and keeps_cache else Cache(config.cache_size)
        self._queue: Queue = before._queue if before and before._queue.config == config.queue else Queue(config.queue)
        self._tally: _Tally = before._tally if before else _Tally()
        self._scans_fast = not (policy.entities.ner or policy.entities.examples)
        similar = comparers(policy, self.finders)
        self._gatherer = Gatherer(policy, self.thresholds, self.model, self.finders, similar, self._cache)

    @classmethod
    def from_policy(cls, path: Path | str | None = None, model: Model | None = None) -> "Guard":
        """With no path, the default policy."""
        return cls(load_policy(path), model)

    def with_policy(self, policy: Policy) -> "Guard":
        """A guard for another policy, which keeps what it can: the models, the cached answers and the queue."""
        return Guard(policy, self._given, before=self)

    @property
    def stats(self) -> Stats:
        return Stats(self._queue.pending, self._tally.hits, self._tally.misses, len(self._cache))

    def check(
        self,
        given: Input,
        *,
        role: Role | None = None,
        stage: Stage = "input",
        model: str | None = None,
        key: str | None = None,
        all_answers: bool = False,
    ) -> Decision:
        """Decide on a text or on messages, and set `decision.text` or `.messages` as they would be forwarded.

        `model` and `key` are what `when` reads by those names. Only the questions that the policy needs are sure to
        be answered, unless `all_answers`. Raises InputError, and ModelUnavailable unless the policy allows on error.
        """
        submission, forwarded = read_input(given, role, stage, model, key)
        return forwarded(self.decide(submission, all_answers))

    async def acheck(
        self,
        given: Input,
        *,
        role: Role | None = None,
        stage: Stage = "input",
        model: str | None = None,
        key: str | None = None,
        all_answers: bool = False,
    ) -> Decision:
        """As `check`, without blocking the event loop. Also raises Overloaded."""
        submission, forwarded = read_input(given, role, stage, model, key)
        return forwarded(await self.adecide(submission, all_answers))

    def check_batch(
        self, inputs: Iterable[Input], *, role: Role | None = None, stage: Stage = "input", all_answers: bool = False
    ) -> list[Decision]:
        """As `check` for each, in order. The model gets many texts at a time."""
        if isinstance(inputs, str):
            raise InputError("check_batch takes a list of texts or of conversations; for one text, use check")
        decisions: list[Decision] = []
        rest = iter(inputs)
        while batch := [read_input(given, role, stage) for given in islice(rest, _BATCH)]:
            decided = self.decide_batch([submission for submission, _ in batch], all_answers)
            decisions += [forwarded(decision) for (_, forwarded), decision in zip(batch, decided, strict=True)]
        return decisions

    def decide(self, submission: Submission, all_answers: bool = False) -> Decision:
        """Blocks. Raises ModelUnavailable, unless the policy allows on error or is in shadow."""
        return self.decide_batch([submission], all_answers)[0]

    def decide_batch(self, submissions: Sequence[Submission], all_answers: bool = False) -> list[Decision]:
        started = time.perf_counter()
        return self._complete([self._gatherer.start(each, all_answers) for each in submissions], started)

    async def adecide(self, submission: Submission, all_answers: bool = False) -> Decision:
        """As `decide`, with anything slow done behind the bounded queue. Also raises Overloaded."""
        return (await self.adecide_batch([submission], all_answers))[0]

    async def adecide_batch(self, submissions: Sequence[Submission], all_answers: bool = False) -> list[Decision]:
        started = time.perf_counter()
        sizes = [len(segment.text) for submission in submissions for segment in submission.segments]

        def begin() -> list[Job]:
            return [self._gatherer.start(each, all_answers) for each in submissions]

        large = sum(sizes) > _INLINE_CHARS or len(sizes) > _INLINE_SEGMENTS
        jobs = await asyncio.to_thread(begin) if large else begin()
        chars, asks = sum(job.cost for job in jobs), any(job.asks_model for job in jobs)
        if not asks and not large and self._is_light(jobs, chars):
            return self._complete(jobs, started)
        # What is cached still has to be walked and edited, at about a hundredth of the cost.
        chars += sum(sizes) // 100
        try:
            return await self.queued(lambda: self._complete(jobs, started), chars, asks and self.panel.remote)
        except Overloaded as error:
            self._tolerate(error)
            return await asyncio.to_thread(self._complete, jobs, started, error)

    async def queued(self, work: Callable[[], T], chars: int, remote: bool = False) -> T:
        """Run other blocking work on `chars` of text behind the same bounded queue. Raises Overloaded."""
        return await self._queue.lane(chars, remote).run(work)

    def _is_light(self, jobs: Sequence[Job], new_chars: int) -> bool:
        """Whether the rest costs less than handing it to a thread would."""
        if new_chars > SHORT_CHARS or (new_chars and (not self._scans_fast or any(job.needs.compares for job in jobs))):
            return False
        return sum(len(each.findings or ()) for job in jobs for each in job.evidence) <= _INLINE_FINDINGS

    def _tolerate(self, error: ModelUnavailable) -> None:
        if self.policy.on_error != "allow" and self.policy.mode != "shadow":
            raise error

    def _complete(self, jobs: Sequence[Job], started: float, error: ModelUnavailable | None = None) -> list[Decision]:
        if error is None:
            try:
                self._gatherer.ask(jobs)
            except ModelUnavailable as failure:
                self._tolerate(failure)
                error = failure
        for job in jobs:
            job.error = error if job.asks_model else None
            try:
                self._gatherer.finish(job)
            except ModelUnavailable as failure:
                # The finders and `similar_to` have models too. After an error they do without them.
                self._tolerate(failure)
                job.error = failure
                self._gatherer.finish(job)
            with self._tally.lock:
                self._tally.misses += len(job.wants)
                self._tally.hits += len(job.evidence) - len(job.wants)
        return [self._decision(job, started) for job in jobs]

    def _case(self, job: Job) -> Case:
        submission, count = job.submission, len(job.parts)
        facts: dict[str, str | float | None] = {
            "model": submission.model,
            "key": submission.key,
            "endpoint": submission.kind,
        }
        if "tokens" in job.needs.facts:
            facts["tokens"] = submission.tokens
        if "conversation_risk" in job.needs.facts and job.error is None:
            turns = sorted(zip(job.parts, job.evidence, strict=False), key=lambda turn: turn[0].source)
            read = [(part.segment, each.reading) for part, each in turns if each.reading]
            facts["conversation_risk"] = conversation_risk(read)
        subject = Evidence() if job.subject is None else job.evidence[job.subject]
        return Case(submission, job.parts, job.evidence[:count], subject, facts, *job.evidence[count:])

    def _decision(self, job: Job, started: float) -> Decision:
        policy, case = self.policy, self._case(job)
        verdict = evaluate(policy, self.thresholds, case, only_sure=job.error is not None)
        if job.error and policy.on_error != "allow":
            # Only shadow mode gets here, and it reports what enforcing would have done.
            verdict = replace(verdict, action="block", rules=(*verdict.rules, Fired(ERROR, "block", "matched", True)))
        vault, enforced = Vault(self._key), policy.mode == "enforce"
        return Decision(
            id=os.urandom(12).hex(),
            action=verdict.action,
            rules=verdict.rules,
            upstream=verdict.upstream,
            route_on_hazard=verdict.route_on_hazard,
            edits=(*verdict.drops, *_redactions(policy, verdict, case, vault)) if enforced else (),
            response=verdict.response if enforced else None,
            error=str(job.error) if job.error else None,
            vault=vault,
            case=case,
            policy=policy,
            thresholds=self.thresholds,
            model_version=self.model.name,
            time=time.time(),
            seconds=time.perf_counter() - started,
            model_seconds=job.model_seconds,
        )


def _redactions(policy: Policy, verdict: Verdict, case: Case, vault: Vault) -> Iterator[Edit]:
    dropped = sorted((drop.segment, drop.start, drop.end) for drop in verdict.drops)
    for index, finding in with_repeats(policy, verdict, case) if verdict.redactions else ():
        part = case.parts[index]
        for start, end in part.original(finding.start, finding.end):
            # A value that is dropped with its passage never reaches the upstream, so no reply may call it back.
            after = bisect_left(dropped, (part.source, start + 1))
            if not (after and dropped[after - 1][0] == part.source and dropped[after - 1][2] >= end):
                yield Edit(part.source, start, end, vault.hide(part.segment.text, finding), "redact")
