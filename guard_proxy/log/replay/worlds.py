"""What a policy would do on evidence with gaps: the gaps are filled in every way, to see whether it matters."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import islice, product
from typing import Any, NamedTuple

from guard_proxy.entities.finding import Finding
from guard_proxy.policy.evaluate import Case, evaluate
from guard_proxy.policy.evidence import Evidence
from guard_proxy.policy.expression import Has, HasResponse, Is, Matches, Measured, Named, SimilarTo, Test
from guard_proxy.policy.policy import Policy
from guard_proxy.policy.rules import OUTSIDERS
from guard_proxy.policy.schema import Action
from guard_proxy.policy.thresholds import Thresholds
from guard_proxy.questions.reading import Reading
from guard_proxy.questions.types import Answer, Question
from guard_proxy.text.segment import Stage

_MOST_WORLDS = 512
_FINDINGS = "has(...)"


class Result(NamedTuple):
    actions: frozenset[Action]
    """More than one, if the log cannot tell."""
    upstreams: frozenset[str]
    rules: frozenset[str]
    """Those that fire in any case."""
    unknown: tuple[str, ...]
    """What the log does not say, of the things that the policy reads."""

    @property
    def certain(self) -> bool:
        return len(self.actions) == len(self.upstreams) == 1


class Unsearched(Evidence):
    """Its findings are those of other finders than the policy's, so there may be others."""

    __slots__ = ()


class _Gap(NamedTuple):
    fill: Callable[[Evidence, Any], Evidence]
    """Leaves evidence that has no such gap as it is."""
    guesses: Sequence[Any]


def judge(policy: Policy, thresholds: Thresholds, case: Case) -> Result:
    gaps = dict(_gaps(policy, case))
    facts = dict(_missing_facts(policy, case))
    choices = [gap.guesses for gap in gaps.values()] + list(facts.values())
    verdicts = []
    for guesses in islice(product(*choices), _MOST_WORLDS):

        def filled(evidence: Evidence, guesses: Sequence[Any] = guesses) -> Evidence:
            for gap, guess in zip(gaps.values(), guesses, strict=False):
                evidence = gap.fill(evidence, guess)
            return evidence

        world = case._replace(
            evidence=[filled(evidence) for evidence in case.evidence],
            subject=filled(case.subject),
            route_subject=case.route_subject and filled(case.route_subject),
            facts={**case.facts, **dict(zip(facts, guesses[len(gaps) :], strict=True))},
        )
        verdicts.append(evaluate(policy, thresholds, world))
    actions = {verdict.action for verdict in verdicts}
    if math.prod(map(len, choices)) > _MOST_WORLDS:
        actions |= {"allow", *(rule.config.action for rule in policy.rules)}
    return Result(
        frozenset(actions),
        frozenset(verdict.upstream for verdict in verdicts),
        frozenset.intersection(*(frozenset(rule.name for rule in verdict.rules) for verdict in verdicts)),
        (*gaps, *facts),
    )


def question_of(test: Is | HasResponse) -> Question:
    return test.question if isinstance(test, Is) else test.faq.question


def tests_on(policy: Policy, stage: Stage, role: str) -> list[Test]:
    """The tests that are read from each segment of this role."""
    needs = policy.needs[stage]
    routed = [test for route in needs.routes for test in route.hazards if role in OUTSIDERS]
    return [*routed, *(test for rule in needs.rules if role in rule.roles for test in rule.tests if test.per_segment)]


def _gaps(policy: Policy, case: Case) -> Iterator[tuple[str, _Gap]]:
    needs = policy.needs[case.submission.stage]
    read = [
        (tests_on(policy, case.submission.stage, part.segment.role), evidence)
        for part, evidence in zip(case.parts, case.evidence, strict=True)
    ]
    traits: list[Test] = [
        test for test in policy.tests if isinstance(test, Is | HasResponse) and question_of(test) in needs.traits
    ]
    for tests, evidence in [*read, (traits, case.subject), (traits, case.route_subject or case.subject)]:
        for test in tests:
            if isinstance(test, Is | HasResponse) and evidence.answer(question := question_of(test)) is None:
                yield question.id, _Gap(_with_answer, _answers(policy, question))
            elif isinstance(test, Matches) and test.pattern not in evidence.matches:
                yield f'matches("{test.pattern}")', _Gap(partial(with_check, test), (False, True))
            elif isinstance(test, SimilarTo) and test.path not in evidence.similar:
                yield f'similar_to("{test.path.name}")', _Gap(partial(with_check, test), (False, True))
    for part, evidence in zip(case.parts, case.evidence, strict=True):
        if needs.by_role[part.segment.role].findings and isinstance(evidence, Unsearched):
            asked = [test for test in policy.tests if isinstance(test, Has)] or [Has(policy.sensitive_kinds)]
            yield _FINDINGS, _Gap(_with_findings, [(), *((finding_for(test),) for test in asked)])


def _missing_facts(policy: Policy, case: Case) -> Iterator[tuple[str, list[Any]]]:
    known = {*case.facts, *case.subject.facts, "tool"}
    for fact in sorted(policy.needs[case.submission.stage].facts - known):
        tests = [test for test in policy.tests if isinstance(test, Named | Measured) and test.fact == fact]
        names = [name for test in tests if isinstance(test, Named) for name in sorted(test.names)]
        bounds = [test.bound + step for test in tests if isinstance(test, Measured) for step in (-1e-6, 0, 1e-6)]
        yield fact, [None, *dict.fromkeys(names), *bounds]


def _answers(policy: Policy, question: Question) -> list[Answer]:
    """A certain answer for each way in which the policy's tests of this question can come out, and an unsure one."""
    count = len(question.options)
    tests = [each for each in policy.tests if isinstance(each, Is | HasResponse) and question_of(each) == question]
    true_of = [each.options if isinstance(each, Is) else each.faq.responses for each in tests]
    options = {tuple(name in each for each in true_of): index for index, name in enumerate(question.options)}.values()
    certain = [Answer(question, tuple(float(each == index) for each in range(count)), "") for index in options]
    return [*certain, replace(certain[0], unfamiliar=True)]


def _with_answer(evidence: Evidence, answer: Answer) -> Evidence:
    given = evidence.reading.answers if evidence.reading else {}
    return replace(evidence, reading=Reading({answer.question.id: answer, **given}))


def _with_findings(evidence: Evidence, findings: tuple[Finding, ...]) -> Evidence:
    if not isinstance(evidence, Unsearched):
        return evidence
    return replace(evidence, findings=(*(evidence.findings or ()), *findings))


def with_check(test: Test, evidence: Evidence, holds: bool) -> Evidence:
    """With the outcome of a test that reads the text, unless the evidence has it already."""
    if isinstance(test, Matches):
        spans: Mapping[str, Any] = {test.pattern: ((0, 1),) if holds else ()}
        return replace(evidence, matches={**spans, **evidence.matches})
    if isinstance(test, SimilarTo):
        return replace(evidence, similar={test.path: holds, **evidence.similar})
    assert isinstance(test, Has)
    return replace(evidence, findings=(*(evidence.findings or ()), finding_for(test))) if holds else evidence


def finding_for(test: Has) -> Finding:
    return Finding(min(test.kinds), 0, 1, min(test.values or [""]), 1.0, "")
