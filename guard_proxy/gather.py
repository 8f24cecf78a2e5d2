"""Gathering the evidence that a policy needs: from the cache where it can, else from the model and the finders."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from guard_proxy.entities.finders import Finders
from guard_proxy.entities.finding import Finding
from guard_proxy.errors import ModelUnavailable
from guard_proxy.models import conversation
from guard_proxy.models.cache import Cache, key_of, packed
from guard_proxy.models.protocol import Model
from guard_proxy.models.similar import Similar
from guard_proxy.policy.evidence import Evidence
from guard_proxy.policy.expression import UNSURE, Has, Named, SimilarTo, starts_harmless
from guard_proxy.policy.judge import hazard_truth
from guard_proxy.policy.needs import Needs
from guard_proxy.policy.parts import Part, parts_of, subject_of
from guard_proxy.policy.policy import Policy
from guard_proxy.policy.rules import OUTSIDERS, SENSITIVE_DATA
from guard_proxy.policy.stretches import MAX_MATCHES
from guard_proxy.policy.thresholds import Thresholds
from guard_proxy.questions.reading import Reading
from guard_proxy.questions.types import Answer, Question
from guard_proxy.text.language import language_of
from guard_proxy.text.script import detect_script
from guard_proxy.text.segment import Role, Segment, Submission

# What is wanted of a text beyond what every text of its role gets.
_TRAITS, _EVERYTHING = 1, 2
_TEXT_FACTS = {"language": language_of, "script": detect_script}
_LEAST_COST = 100
_FINDERS = "finders"


class Remembered(NamedTuple):
    evidence: Evidence
    extras: int
    gatherer: object
    """Stands for the policy that the evidence was gathered for. Under another, only the reading is of use."""
    model: str


@dataclass(slots=True)
class _Want:
    segment: Segment
    key: bytes
    extras: int
    questions: tuple[Question, ...]
    reading: Reading | None
    places: list[int]


@dataclass(slots=True)
class Job:
    """One submission, with the evidence so far."""

    submission: Submission
    needs: Needs
    parts: list[Part]
    evidence: list[Evidence]
    """One for each part, and then one for the submission's `route_by` if that is read."""
    subject: int | None
    wants: list[_Want]
    model_seconds: float = 0.0
    error: ModelUnavailable | None = None

    @property
    def asks_model(self) -> bool:
        return any(want.questions and want.reading is None for want in self.wants)

    @property
    def cost(self) -> int:
        """What is left to do, in characters. The least text costs a pass of the model."""
        return sum(max(len(want.segment.text), _LEAST_COST) for want in self.wants)


class Gatherer:
    def __init__(
        self,
        policy: Policy,
        thresholds: Thresholds,
        model: Model,
        finders: Finders,
        similar: Mapping[Path, Similar],
        cache: Cache[Remembered],
    ) -> None:
        self._policy, self._thresholds, self._model = policy, thresholds, model
        self._finders, self._similar, self._cache = finders, similar, cache
        self._token = object()
        self._named_values = {value for t in policy.tests if isinstance(t, Has) for value in t.values or ()}
        self._questions = {
            (needs, role, extras): self._asked(needs, role, extras)
            for needs in policy.needs.values()
            for role in needs.by_role
            for extras in range((_TRAITS | _EVERYTHING) + 1)
        }

    def _asked(self, needs: Needs, role: Role, extras: int) -> tuple[Question, ...]:
        if extras & _EVERYTHING:
            return tuple(question for question in self._policy.known.values() if question.hazard or extras & _TRAITS)
        risks = conversation.QUESTIONS if "conversation_risk" in needs.facts and role in ("user", "tool") else ()
        return tuple(dict.fromkeys((*needs.by_role[role].questions, *risks, *(needs.traits if extras else ()))))

    def start(self, submission: Submission, all_answers: bool) -> Job:
        """Takes what the cache has, and lists the rest. Its cost is that of hashing the text."""
        needs = self._policy.needs[submission.stage]
        parts = parts_of(submission, self._policy.config.retrieved)
        segments = [part.segment for part in parts]
        subject = subject_of(parts)
        extras = [_EVERYTHING if all_answers and segment.role != "system" else 0 for segment in segments]
        wants_traits = bool(needs.traits or not needs.facts.isdisjoint(_TEXT_FACTS))
        if submission.route_by and wants_traits:
            asked = Submission((submission.route_by,))
            segments.append(parts_of(asked, self._policy.config.retrieved)[0].segment)
            extras.append(_TRAITS)
            if submission.stage == "output":
                subject = len(parts)
        if subject is not None and (all_answers or wants_traits):
            extras[subject] = _TRAITS | (_EVERYTHING if all_answers else 0)
        job = Job(submission, needs, parts, [], subject, [])
        self._recall(job, segments, extras)
        return job

    def _recall(self, job: Job, segments: Sequence[Segment], extras: Sequence[int]) -> None:
        keys = [key_of(segment) for segment in segments]
        fresh = self._token if job.submission.stage == "input" else None
        wants: dict[tuple[bytes, int], _Want] = {}
        for index, (key, extra, known) in enumerate(zip(keys, extras, self._cache.get_all(keys), strict=True)):
            if known and known.gatherer is fresh and not extra & ~known.extras:
                job.evidence.append(known.evidence)
                continue
            job.evidence.append(Evidence())
            if (key, extra) not in wants:
                questions = self._questions[job.needs, segments[index].role, extra]
                reading = self._still_good(known, questions) if segments[index].text.strip() else _blank(questions)
                wants[key, extra] = _Want(segments[index], key, extra, questions, reading, [])
            wants[key, extra].places.append(index)
        job.wants = list(wants.values())

    def _still_good(self, known: Remembered | None, questions: Sequence[Question]) -> Reading | None:
        if not known or known.model != self._model.name or not (reading := known.evidence.reading):
            return None
        # What the finders or a second opinion overruled depends on the policy, and on what it asked.
        overruled = SENSITIVE_DATA in reading.answers and reading.answers[SENSITIVE_DATA].model == _FINDERS
        if overruled or self._policy.own.escalations:
            return None
        return reading if all(question.id in reading.answers for question in questions) else None

    def ask(self, jobs: Sequence[Job]) -> None:
        """Put the jobs' new texts to the model, together. Raises ModelUnavailable."""
        groups: dict[int, list[_Want]] = {}
        for want in (want for job in jobs for want in job.wants if want.questions and want.reading is None):
            groups.setdefault(id(want.questions), []).append(want)
        started = time.perf_counter()
        for wants in groups.values():
            readings = self._read([want.segment for want in wants], wants[0].questions)
            for want, reading in zip(wants, readings, strict=True):
                want.reading = reading
        for job in jobs:
            job.model_seconds = (time.perf_counter() - started) / len(jobs) if groups else 0.0

    def _read(self, segments: Sequence[Segment], questions: Sequence[Question]) -> list[Reading]:
        try:
            readings = self._model.read(segments, questions)
        except ModelUnavailable:
            raise
        except Exception as error:
            # Whatever went wrong, the policy says what a failure means. The error's own words may quote the prompt.
            raise ModelUnavailable(f"the model failed with {type(error).__name__}") from error
        if len(readings or ()) != len(segments):
            raise ModelUnavailable("the model gave no answer")
        for reading in readings:
            for question in questions:
                answer = reading.answers.get(question.id)
                if answer is None or not 0.9 < sum(answer.probabilities) < 1.1:
                    raise ModelUnavailable(f'the model gave no answer to "{question.id}"')
        return readings

    def finish(self, job: Job) -> None:
        """Scan the new texts, and remember what is complete."""
        for want in job.wants:
            evidence = self._scan(job, want)
            for index in want.places:
                job.evidence[index] = evidence
            # A reply is read in many overlapping pieces, which would crowd out the conversations.
            if job.submission.stage == "input" and job.error is None:
                self._remember(want, evidence)

    def _scan(self, job: Job, want: _Want) -> Evidence:
        text, needs = want.segment.text, job.needs.by_role[want.segment.role]
        evidence = Evidence(want.reading)
        if needs.findings or want.extras & _EVERYTHING:
            evidence.findings = self._finders.find(text, learnt=job.error is None)
            if any(finding.kind in self._policy.sensitive_kinds for finding in evidence.findings):
                evidence.reading = self._with_sensitive_data(want.reading)
        if needs.patterns:
            evidence.matches = {
                test.pattern: tuple(match.span() for match in islice(test.regex.finditer(text), MAX_MATCHES))
                for test in needs.patterns
            }
        if want.extras & _TRAITS:
            evidence.facts = {name: tell(text) for name, tell in _TEXT_FACTS.items() if name in job.needs.facts}
        if job.needs.compares and job.error is None:
            paths = self._worth_comparing(job.needs, want.segment, evidence)
            evidence.similar = {path: self._similar[path].matches(text) for path in paths}
        return evidence

    def _with_sensitive_data(self, reading: Reading | None) -> Reading:
        found = {SENSITIVE_DATA: Answer(self._policy.known[SENSITIVE_DATA], (0.0, 1.0), _FINDERS)}
        return replace(reading, answers={**reading.answers, **found}) if reading else Reading(found)

    def _worth_comparing(self, needs: Needs, segment: Segment, evidence: Evidence) -> set[Path]:
        """Comparing is dear, so it is left out where a rule is false whatever it says."""
        tests = [test for route in needs.routes for test in route.hazards if segment.role in OUTSIDERS]
        for rule in needs.by_role[segment.role].rules:
            if rule.when.truth(
                lambda test: (
                    hazard_truth(test, evidence, None, self._thresholds)
                    if test.per_segment and not isinstance(test, Named)
                    else UNSURE
                )
            ):
                tests += rule.tests
        return {test.path for test in tests if isinstance(test, SimilarTo)}

    def _remember(self, want: _Want, evidence: Evidence) -> None:
        findings = evidence.findings and tuple(self._wordless(want.segment.text, each) for each in evidence.findings)
        kept = replace(evidence, reading=evidence.reading and packed(evidence.reading), findings=findings)
        stretches = len(evidence.reading.stretches) if evidence.reading else 0
        weight = 1 + stretches + (len(findings or ()) + sum(map(len, evidence.matches.values()))) // 4
        self._cache.put(want.key, Remembered(kept, want.extras, self._token, self._model.name), weight)

    def _wordless(self, text: str, finding: Finding) -> Finding:
        """Only the policy's own words are kept: a synonym, or a value that a condition names."""
        written = finding.value == text[finding.start : finding.end]
        return replace(finding, value="") if written and finding.value.casefold() not in self._named_values else finding


def _blank(questions: Sequence[Question]) -> Reading | None:
    """Empty text holds no hazard, and says nothing of anything else."""
    answers = {}
    for question in questions:
        k = len(question.options)
        harmless = question.hazard and starts_harmless(question)
        answers[question.id] = Answer(question, (1.0, *[0.0] * (k - 1)) if harmless else (1 / k,) * k, "blank")
    return Reading(answers) if answers else None
