"""One logged decision under a new policy. Decisions that differ in nothing the policy reads are evaluated once."""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, get_args

import numpy as np
import orjson

from guard_proxy.calibration.metrics import Floats
from guard_proxy.entities.finding import Finding
from guard_proxy.guard import Guard
from guard_proxy.log.entry import Detail, LoggedPart
from guard_proxy.log.replay.answers import outcomes, restated
from guard_proxy.log.replay.worlds import Result, Unsearched, judge, question_of, tests_on, with_check
from guard_proxy.log.setup import Setup, check_name, checks_of, own_calibration
from guard_proxy.models import conversation
from guard_proxy.models.assemble import comparers
from guard_proxy.models.similar import Similar
from guard_proxy.policy.evaluate import Case
from guard_proxy.policy.evidence import Evidence
from guard_proxy.policy.expression import Has, HasResponse, Is, Matches, Measured, Named, SimilarTo, Test
from guard_proxy.policy.judge import request_truth
from guard_proxy.policy.parts import Part
from guard_proxy.policy.rules import SENSITIVE_DATA
from guard_proxy.questions.reading import Reading
from guard_proxy.questions.types import Answer
from guard_proxy.text.language import language_of
from guard_proxy.text.script import detect_script
from guard_proxy.text.segment import Role, Segment, Stage, Submission

_MOST_REMEMBERED = 100_000
_NO_EVIDENCE = Evidence()
_SUBJECT = "subject"

_Truths = dict[str, list[bytes]]
"""How each block fares in the tests that are read of a role, or of the message that traits are read from."""


class Stored(NamedTuple):
    detail: bytes
    answers: bytes
    stage: Stage
    tokens: int
    text: str | None


_Seen = tuple[tuple[bool | None, ...], frozenset[tuple[str, str]] | None, tuple[tuple[str, str], ...]]
"""What a part's stored text adds: how each of the new policy's checks came out, findings, and facts."""
_NOTHING: _Seen = ((), None, ())


class Replayer:
    """For the decisions of one setup. With `reread`, the model reads again each text that was kept as it was."""

    def __init__(self, guard: Guard, setup: Setup, reread: bool = False) -> None:
        self._guard, self._policy, self._setup, self._reread = guard, guard.policy, setup, reread
        self.new = Setup.of(guard.policy, guard.thresholds, guard.model.name)
        self._own = own_calibration(guard.policy, guard.model.name)
        self._tests = [test for test in self._policy.tests if isinstance(test, Is | HasResponse)]
        self._questions = {question.id: question for question in map(question_of, self._tests)}
        self._read_by = {_SUBJECT: [test for test in self._tests if not test.per_segment]} | {
            role: [test for test in self._tests if role in self._readers(test)] for role in get_args(Role)
        }
        self._facts = frozenset(fact for needs in self._policy.needs.values() for fact in needs.facts)
        if "conversation_risk" in self._facts:
            self._questions |= {question.id: question for question in conversation.QUESTIONS}
        self._fact_tests = [t for t in self._policy.tests if isinstance(t, Named | Measured) and not t.per_segment]
        places = {name: place for place, name in enumerate(setup.checks)}
        self._checks = [(test, places.get(check_name(test)), self._readers(test)) for test in checks_of(self._policy)]
        self._searched = {
            role for each in self._policy.needs.values() for role, on in each.by_role.items() if on.findings
        }
        self._tellers = [
            each for each in (("language", language_of), ("script", detect_script)) if each[0] in self._facts
        ]
        self._same_finders = setup.finders == self.new.finders and all(
            place is not None for test, place, _ in self._checks if isinstance(test, Has)
        )
        self._results: dict[Hashable, Result] = {}

    def _readers(self, test: Test) -> set[str]:
        stages = self._policy.needs.items()
        return {
            role for stage, needs in stages for role in needs.by_role if test in tests_on(self._policy, stage, role)
        }

    @cached_property
    def _similar(self) -> dict[Path, Similar]:
        return comparers(self._policy, self._guard.finders)

    def replay(self, rows: Sequence[Stored]) -> Iterator[tuple[Detail, Result]]:
        """Each one's detail is only half decoded: its parts and rules are still plain lists."""
        width = self._setup.width
        blocks = np.frombuffer(b"".join([row.answers for row in rows])).reshape(-1, width)
        answers = {
            id: restated(self._setup, blocks, question, self.new.model, self._own)
            for id, question in self._questions.items()
        }
        thresholds = self._guard.thresholds
        truths = {name: outcomes(tests, answers, thresholds, len(blocks)) for name, tests in self._read_by.items()}
        first = 0
        for row in rows:
            detail = Detail._make(orjson.loads(row.detail))
            yield detail, self._one(row, detail, answers, truths, first)
            first += len(row.answers) // (8 * width)

    def _one(self, row: Stored, detail: Any, answers: dict[str, Floats], truths: _Truths, first: int) -> Result:
        def case(seen: Sequence[_Seen] = ()) -> Case:
            return self._case(row, Detail.load(row.detail), answers, first, seen)

        if self._reread and row.text:
            return self._judge(self._read_again(row, case(self._seen(row, detail))))
        facts = detail.facts
        facts["tokens"] = row.tokens
        if "conversation_risk" in self._facts and not self._keeps_risk(detail):
            facts = case().facts
        marks = [
            (*shape, not place, block is not None and truths[shape[0]][first + block])
            for shape, block, place, _, _, _, _ in detail.parts
        ]
        subjects = (detail.subject, detail.route_subject)
        setting = (
            row.stage,
            detail.kind,
            *detail.unreadable,
            *[_traits(detail.parts[index], truths, first) for index in subjects if index is not None],
            *[request_truth(test, _NO_EVIDENCE, facts, self._guard.thresholds) for test in self._fact_tests],
        )
        if (result := self._results.get(key := (setting, frozenset(marks)))) is None:
            result = self._remember(key, case())
        if result.certain or not row.text:
            return result
        seen = self._seen(row, detail)
        told = [seen[index] for index in subjects if index is not None]
        fuller = (setting, frozenset(zip(marks, seen, strict=True)), tuple(told))
        return self._results.get(fuller) or self._remember(fuller, case(seen))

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
        text, subjects, seen = row.text or "", (detail.subject, detail.route_subject), []
        for index, (shape, *_, kept) in enumerate(detail.parts):
            if kept is None:
                seen.append(_NOTHING)
                continue
            start, end, cut_before, cut_after, masked = kept
            role, *_, kinds, logged, _, _ = shape
            own, whole = text[start:end], not (cut_before or cut_after)
            checks = [
                self._check(test, own, whole, masked) if role in roles and _logged(logged, place) is None else None
                for test, place, roles in self._checks
            ]
            # What was masked can be told only from the kinds that were logged.
            searches = whole and (not masked if kinds is None else not self._same_finders) and role in self._searched
            facts = [(name, tell(own)) for name, tell in self._tellers] if self._tellers and index in subjects else ()
            seen.append((tuple(checks), self._found(own) if searches else None, tuple(facts)))
        return seen

    def _found(self, text: str) -> frozenset[tuple[str, str]]:
        named = {value for test, *_ in self._checks if isinstance(test, Has) for value in test.values or ()}
        found = self._guard.finders.find(text)
        return frozenset((each.kind, each.value if each.value.casefold() in named else "") for each in found)

    def _check(self, test: Test, text: str, whole: bool, masked: bool) -> bool | None:
        if isinstance(test, Matches):
            # What was cut or masked may have matched.
            return True if test.regex.search(text) else False if whole and not masked else None
        return self._similar[test.path].matches(text) if isinstance(test, SimilarTo) and whole else None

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
        return Case(
            Submission(tuple(segments), row.stage, detail.kind, tuple(detail.unreadable)),
            [Part(segment, index) for index, segment in enumerate(segments)],
            evidence[: len(segments)],
            Evidence() if detail.subject is None else evidence[detail.subject],
            facts,
            None if detail.route_subject is None else evidence[detail.route_subject],
        )

    def _evidence(self, part: LoggedPart, answers: dict[str, Floats], first: int, seen: _Seen) -> Evidence:
        shape, given, (checks, findings, told) = part.shape, {}, seen
        for id, question in self._questions.items() if part.answers is not None else ():
            if not np.isnan((probabilities := answers[id][first + (part.answers or 0)])[0]):
                given[id] = Answer(question, tuple(probabilities.tolist()), "", id in shape.unfamiliar.split(","))
        found = {(kind, "") for kind in (shape.kinds or "").split(",") if kind}
        if findings is not None:
            found = {*findings, *(found if part.kept and part.kept.masked else ())}
        if SENSITIVE_DATA in self._questions and any(kind in self._policy.sensitive_kinds for kind, _ in found):
            given[SENSITIVE_DATA] = Answer(self._questions[SENSITIVE_DATA], (0.0, 1.0), "")
        searched = findings is not None or (shape.kinds is not None and self._same_finders)
        facts = {name: fact for name, fact in (("language", shape.language), ("script", shape.script)) if fact}
        evidence = (Evidence if searched else Unsearched)(
            Reading(given) if given else None,
            tuple(Finding(kind, 0, 1, value, 1.0, "") for kind, value in sorted(found)),
            facts=dict(told) | facts,
        )
        for number, (test, place, _) in enumerate(self._checks):
            holds = checks[number] if checks and checks[number] is not None else _logged(shape.checks, place)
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


def _traits(part: Any, truths: _Truths, first: int) -> Hashable:
    shape, block, *_ = part
    return *shape, block is not None and truths[_SUBJECT][first + block]


def _logged(checks: str, place: int | None) -> bool | None:
    return None if place is None or checks[place] == "?" else checks[place] == "1"


def _has_risks(read: Sequence[tuple[Segment, Reading]]) -> bool:
    outside = [reading for segment, reading in read if segment.role in ("user", "tool")]
    return bool(outside) and all(question.id in each.answers for each in outside for question in conversation.QUESTIONS)
