"""What must be found out about a text before a policy can judge it, and nothing more."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import get_args

from guard_proxy.policy.expression import Has, HasResponse, Is, Matches, Measured, Named, SimilarTo, Test
from guard_proxy.policy.rules import OUTSIDERS, SENSITIVE_DATA, Route, Rule, tests_of
from guard_proxy.questions.types import Question
from guard_proxy.text.segment import Role, Stage


@dataclass(frozen=True, eq=False)
class RoleNeeds:
    """For every segment of one role."""

    rules: tuple[Rule, ...]
    """The rules that are evaluated on it."""
    questions: tuple[Question, ...]
    patterns: tuple[Matches, ...]
    findings: bool
    screened: bool
    """Something other than redaction reads it."""


@dataclass(frozen=True, eq=False)
class Needs:
    """For one stage."""

    rules: tuple[Rule, ...]
    routes: tuple[Route, ...]
    by_role: Mapping[Role, RoleNeeds]
    request_tests: tuple[Test, ...]
    """The rules' tests that are read once for the request."""
    traits: tuple[Question, ...]
    facts: frozenset[str]
    compares: bool
    """Some condition calls `similar_to`."""

    @classmethod
    def of(cls, stage: Stage, rules: Sequence[Rule], routes: Sequence[Route]) -> "Needs":
        rules = tuple(rule for rule in rules if rule.applies_at(stage))
        routes = tuple(routes) if stage == "input" else ()
        tests = tests_of(rules, routes)
        return cls(
            rules=rules,
            routes=routes,
            by_role={role: _role_needs(role, rules, routes) for role in get_args(Role)},
            request_tests=tuple(test for rule in rules for test in rule.tests if not test.per_segment),
            traits=_questions(test for test in tests if not test.per_segment),
            facts=frozenset(test.fact for test in tests if isinstance(test, Named | Measured)),
            compares=any(isinstance(test, SimilarTo) for test in tests),
        )


def _role_needs(role: Role, rules: Sequence[Rule], routes: Sequence[Route]) -> RoleNeeds:
    readers = [rule for rule in rules if role in rule.roles]
    routed = [test for route in routes for test in route.hazards if role in OUTSIDERS]
    tests = [*routed, *(test for rule in readers for test in rule.tests if test.per_segment)]
    questions = _questions(tests)
    return RoleNeeds(
        rules=tuple(rule for rule in readers if rule.per_segment),
        questions=questions,
        patterns=tuple({test.pattern: test for test in tests if isinstance(test, Matches)}.values()),
        findings=any(isinstance(test, Has) for test in tests)
        or any(question.id == SENSITIVE_DATA for question in questions)
        or any(rule.may_redact for rule in readers),
        screened=bool(routed) or any(rule.config.action != "redact" for rule in readers),
    )


def _questions(tests: Iterable[Test]) -> tuple[Question, ...]:
    asked = (t.question if isinstance(t, Is) else t.faq.question for t in tests if isinstance(t, Is | HasResponse))
    return tuple({question.id: question for question in asked}.values())
