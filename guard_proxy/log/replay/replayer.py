"""One logged decision under a new policy. Decisions that differ in nothing the policy reads are evaluated once."""

from collections.abc import Hashable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import orjson

from guard_proxy.entities.finding import Finding
from guard_proxy.guard import Guard
from guard_proxy.log.entry import Detail, Kept, LoggedPart, Shape
from guard_proxy.log.replay.answers import Floats, outcomes, restated
from guard_proxy.log.replay.worlds import Result, Unsearched, judge, with_check
from guard_proxy.log.setup import Setup, check_name, checks_of, own_calibration
from guard_proxy.models import conversation
from guard_proxy.models.assemble import comparers
from guard_proxy.policy.evaluate import Case
from guard_proxy.policy.evidence import Evidence
from guard_proxy.policy.expression import Has, Is, Matches, Measured, Named, SimilarTo, Test
from guard_proxy.policy.judge import request_truth
from guard_proxy.policy.parts import Part
from guard_proxy.policy.rules import SENSITIVE_DATA
from guard_proxy.questions.reading import Reading
from guard_proxy.questions.types import Answer
from guard_proxy.text.language import language_of
from guard_proxy.text.script import detect_script
from guard_proxy.text.segment import Segment, Submission

_MOST_REMEMBERED = 100_000
_NO_EVIDENCE = Evidence()


class Stored(NamedTuple):
    detail: bytes
    answers: bytes
    stage: str
    tokens: int
    text: str | None


class _Seen(NamedTuple):
    """What a part's stored text adds to what was logged of it."""

    checks: tuple[bool | None, ...] = ()
    """For each of the new policy's."""
    findings: frozenset[tuple[str, str]] | None = None
    facts: tuple[tuple[str, str], ...] = ()


_NOTHING = _Seen()


class Replayer:
    """For the decisions of one setup. With `reread`, the model reads again each text that was kept as it was."""

    def __init__(self, guard: Guard, setup: Setup, reread: bool = False) -> None:
        self._guard, self._policy, self._setup, self._reread = guard, guard.policy, setup, reread
        self.new = Setup.of(guard.policy, guard.thresholds, guard.model.name)
        self._own = own_calibration(guard.policy, guard.model.name)
        self._tests = [test for test in self._policy.tests if isinstance(test, Is)]
        self._questions = {test.question.id: test.question for test in self._tests}
        self._facts = frozenset(fact for needs in self._policy.needs.values() for fact in needs.facts)
        if "conversation_risk" in self._facts:
            self._questions |= {question.id: question for question in conversation.QUESTIONS}
        self._fact_tests = [t for t in self._policy.tests if isinstance(t, Named | Measured) and not t.per_segment]
        places = {name: place for place, name in enumerate(setup.checks)}
        self._checks = [(test, places.get(check_name(test))) for test in checks_of(self._policy)]
        self._same_finders = setup.finders == self.new.finders and all(
            place is not None for test, place in self._checks if isinstance(test, Has)
        )
        self._results: dict[Hashable, Result] = {}

    @cached_property
    def _similar(self) -> Any:
        return comparers(self._policy)

    def replay(self, rows: Sequence[Stored]) -> list[tuple[Detail, Result]]:
        """Each one's detail is only half decoded: its parts and rules are still plain lists."""
        width = self._setup.width
        blocks = np.frombuffer(b"".join([row.answers for row in rows])).reshape(-1, width)
        answers = {
            id: restated(self._setup, blocks, question, self.new.model, self._own)
            for id, question in self._questions.items()
        }
        truths = outcomes(self._tests, answers, self._guard.thresholds, len(blocks))
        results, first = [], 0
        for row in rows:
            detail = Detail._make(orjson.loads(row.detail))
            results.append((detail, self._one(row, detail, answers, truths, first)))
            first += len(row.answers) // (8 * width)
        return results

    def _one(self, row: Stored, detail: Any, answers: dict[str, Floats], truths: list[bytes], first: int) -> Result:
        def case(seen: Sequence[_Seen] = ()) -> Case:
            return self._case(row, Detail.load(row.detail), answers, first, seen)

        if self._reread and row.text:
            return self._judge(self._read_again(row, case(self._seen(row, detail))))
        facts = detail.facts
        facts["tokens"] = row.tokens
        if "conversation_risk" in self._facts and not self._keeps_risk(detail):
            facts = case().facts
        marks = [(*part[0], not part[2], part[1] is not None and truths[first + part[1]]) for part in detail.parts]
        setting = (
            row.stage,
            detail.kind,
            *detail.unreadable,
            detail.subject is not None and marks[detail.subject],
            detail.route_subject is not None and marks[detail.route_subject],
            *[request_truth(test, _NO_EVIDENCE, facts, self._guard.thresholds) for test in self._fact_tests],
        )
        if (result := self._results.get(key := (setting, frozenset(marks)))) is None:
            result = self._remember(key, case())
        if result.certain or not row.text:
            return result
        seen = self._seen(row, detail)
        return self._results.get(fuller := (setting, *marks, *seen)) or self._remember(fuller, case(seen))

    def _keeps_risk(self, detail: Detail) -> bool:
        return "conversation_risk" in detail.facts and self._setup.model == self.new.model

    def _judge(self, case: Case) -> Result:
        return judge(self._policy, self._guard.thresholds, case)

    def _remember(self, key: Hashable, case: Case) -> Result:
        if len(self._results) >= _MOST_REMEMBERED:
            self._results.clear()
        result = self._results[key] = self._judge(case)
        return result

    def _seen(self, row: Stored, detail: Any) -> list[_Seen]:
        text = row.text or ""
        return [
            self._look(text[kept[0] : kept[1]], Kept._make(kept), Shape._make(part[0]))
            if (kept := part[-1])
            else _NOTHING
            for part in detail.parts
        ]

    def _look(self, text: str, kept: Kept, shape: Shape) -> _Seen:
        checks = tuple(
            [self._check(test, text, kept) if _logged(shape, place) is None else None for test, place in self._checks]
        )
        findings = None
        if kept.whole and (shape.kinds is None or not self._same_finders):
            named = {value for test, _ in self._checks if isinstance(test, Has) for value in test.values or ()}
            found = self._guard.finders.find(text)
            findings = frozenset((each.kind, each.value if each.value.casefold() in named else "") for each in found)
            if kept.masked and shape.kinds is None:
                findings = None
        tellers = (("language", language_of), ("script", detect_script))
        return _Seen(checks, findings, tuple((name, tell(text)) for name, tell in tellers if name in self._facts))

    def _check(self, test: Test, text: str, kept: Kept) -> bool | None:
        if isinstance(test, Matches):
            # What was cut or masked may have matched.
            return True if test.regex.search(text) else False if kept.whole and not kept.masked else None
        return bool(self._similar[test.path].matches(text)) if isinstance(test, SimilarTo) and kept.whole else None

    def _case(self, row: Stored, detail: Detail, answers: dict[str, Floats], first: int, seen: Sequence[_Seen]) -> Case:
        evidence = [
            self._evidence(part, answers, first, seen[index] if seen else _NOTHING)
            for index, part in enumerate(detail.parts)
        ]
        segments = [
            Segment("?", shape.role, place, turn, shape.history, index == detail.subject, shape.signed, shape.tool)
            for index, (shape, _, place, turn, *_) in enumerate(detail.parts)
            if place
        ]
        facts = detail.facts | {"tokens": row.tokens}
        read = [(segment, each.reading) for segment, each in zip(segments, evidence, strict=False) if each.reading]
        if "conversation_risk" in self._facts and not self._keeps_risk(detail):
            facts.pop("conversation_risk", None)
            if not detail.omitted and _has_risks(read):
                facts["conversation_risk"] = conversation.conversation_risk(read)
        untyped: Any = row.stage, detail.kind
        return Case(
            Submission(tuple(segments), *untyped, tuple(detail.unreadable)),
            [Part(segment, index) for index, segment in enumerate(segments)],
            evidence[: len(segments)],
            Evidence() if detail.subject is None else evidence[detail.subject],
            facts,
            None if detail.route_subject is None else evidence[detail.route_subject],
        )

    def _evidence(self, part: LoggedPart, answers: dict[str, Floats], first: int, seen: _Seen) -> Evidence:
        shape, given = part.shape, {}
        for id, question in self._questions.items() if part.answers is not None else ():
            if not np.isnan((probabilities := answers[id][first + (part.answers or 0)])[0]):
                given[id] = Answer(question, tuple(probabilities.tolist()), "", id in shape.unfamiliar.split(","))
        found = {(kind, "") for kind in (shape.kinds or "").split(",") if kind}
        if seen.findings is not None:
            found = {*seen.findings, *(found if part.kept and part.kept.masked else ())}
        if SENSITIVE_DATA in self._questions and any(kind in self._policy.sensitive_kinds for kind, _ in found):
            given[SENSITIVE_DATA] = Answer(self._questions[SENSITIVE_DATA], (0.0, 1.0), "")
        searched = seen.findings is not None or (shape.kinds is not None and self._same_finders)
        facts = {name: fact for name, fact in (("language", shape.language), ("script", shape.script)) if fact}
        evidence = (Evidence if searched else Unsearched)(
            Reading(given) if given else None,
            tuple(Finding(kind, 0, 1, value, 1.0, "") for kind, value in sorted(found)),
            facts=dict(seen.facts) | facts,
        )
        for number, (test, place) in enumerate(self._checks):
            holds = seen.checks[number] if seen.checks and seen.checks[number] is not None else _logged(shape, place)
            if holds is not None:
                evidence = with_check(test, evidence, holds)
        return evidence

    def _read_again(self, row: Stored, case: Case) -> Case:
        fresh: dict[int, Evidence] = {}
        for part, (segment, *_), evidence in zip(
            Detail.load(row.detail).parts, case.parts, case.evidence, strict=False
        ):
            if row.text and part.kept and part.kept.whole:
                kept = replace(segment, text=row.text[part.kept.start : part.kept.end])
                answers = dict(self._guard.model.read([kept], list(self._questions.values()))[0].answers)
                if evidence.findings and evidence.reading and SENSITIVE_DATA in evidence.reading.answers:
                    answers[SENSITIVE_DATA] = evidence.reading.answers[SENSITIVE_DATA]
                fresh[id(evidence)] = replace(evidence, reading=Reading(answers))
        return case._replace(
            evidence=[fresh.get(id(evidence), evidence) for evidence in case.evidence],
            subject=fresh.get(id(case.subject), case.subject),
            route_subject=fresh.get(id(case.route_subject), case.route_subject),
        )


def _logged(shape: Shape, place: int | None) -> bool | None:
    return None if place is None or shape.checks[place] == "?" else shape.checks[place] == "1"


def _has_risks(read: Sequence[tuple[Segment, Reading]]) -> bool:
    outside = [reading for segment, reading in read if segment.role in ("user", "tool")]
    return bool(outside) and all(question.id in each.answers for each in outside for question in conversation.QUESTIONS)
