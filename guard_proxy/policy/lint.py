"""What loads, but is probably not what its author meant: routes that are never taken, rules that never fire."""

import math
from collections.abc import Hashable, Iterator, Sequence
from functools import partial
from itertools import product

from guard_proxy.policy.expression import (
    COMPARISONS,
    And,
    Expression,
    Has,
    Is,
    Matches,
    Measured,
    Named,
    Not,
    Test,
    Truth,
    certain,
    tests_in,
)
from guard_proxy.policy.mistakes import Mistake
from guard_proxy.policy.policy import Policy

_MOST_WORLDS = 100_000


def warnings_of(policy: Policy) -> Iterator[Mistake]:
    earlier: list[Expression] = []
    for index, route in enumerate(policy.routes):
        own = [route.when] if route.when else []
        if not _can_hold(And(tuple(own)), any_segment=True):
            yield Mistake(f"route {index + 1} is unreachable: its condition is never true", ("routes", index))
        elif not _can_hold(And((*map(Not, earlier), *own)), any_segment=True):
            yield Mistake(f"route {index + 1} is unreachable: earlier routes take all that it would", ("routes", index))
        earlier += own
    for index, rule in enumerate(policy.rules):
        if not _can_hold(rule.when, any_segment=False):
            yield Mistake(f'the condition of rule "{rule.name}" is never true', ("rules", index, "when"))
        if not _can_hold(Not(rule.when), any_segment=False):
            yield Mistake(f'the condition of rule "{rule.name}" is always true', ("rules", index, "when"))
        if rule.applies_at("output") and "assistant" not in rule.roles:
            yield Mistake(f'rule "{rule.name}" reads no reply: add `assistant` to its roles', ("rules", index, "roles"))
        if rule.config.action == "drop" and not rule.per_segment:
            yield Mistake(
                f'rule "{rule.name}" has no hazard, so no text to drop: it blocks', ("rules", index, "action")
            )
    chosen = {route.upstream for route in policy.routes} or {policy.default_upstream}
    used = chosen.union(
        (fallback for name in chosen & policy.upstreams.keys() for fallback in policy.upstreams[name].fallback),
        (backend.upstream or "" for backend in policy.backends.values()),
    )
    for name in policy.upstreams:
        if name not in used:
            yield Mistake(f'upstream "{name}" is unreachable: no route or fallback leads to it', ("upstreams", name))
    if not policy.config.tests:
        yield Mistake("the policy has no `tests`", ())


def _can_hold(expression: Expression, any_segment: bool) -> bool:
    """Try every combination of sure answers. Where there are too many, give it the benefit of the doubt."""
    groups: dict[Hashable, list[Test]] = {}
    for test, _ in tests_in(expression):
        groups.setdefault(_unknown(test), []).append(test)
    choices = [_outcomes(tests, any_segment) for tests in groups.values()]
    if math.prod(map(len, choices)) > _MOST_WORLDS:
        return True
    return any(expression.truth(partial(_holds, frozenset().union(*world))) for world in product(*choices))


def _holds(true: frozenset[Test], test: Test) -> Truth:
    return certain(test in true)


def _unknown(test: Test) -> Hashable:
    """The same for tests whose truths depend on each other."""
    if isinstance(test, Is):
        return test.question.id
    if isinstance(test, Named | Measured):
        return test.fact
    if isinstance(test, Matches):
        return (test.pattern,)
    return Has if isinstance(test, Has) else test


def _outcomes(tests: Sequence[Test], any_segment: bool) -> set[frozenset[Test]]:
    """Which of these tests can be true together."""
    outcomes = {frozenset(test for test in tests if _true_of(test, value)) for value in _values(tests)}
    if isinstance(tests[0], Has) or (any_segment and tests[0].per_segment):
        for outcome in list(outcomes):
            if len(outcomes) <= _MOST_WORLDS:
                outcomes |= {outcome | other for other in outcomes}
    return outcomes


def _values(tests: Sequence[Test]) -> Iterator[object]:
    for test in tests:
        if isinstance(test, Is):
            yield from range(len(test.question.options))
        elif isinstance(test, Measured):
            yield from (test.bound + step for step in (-1e-6, 0, 1e-6) if test.bound + step >= 0)
        elif isinstance(test, Named):
            yield from (*test.names, "", None)
        elif isinstance(test, Has):
            yield from (*product(test.kinds, test.values or [""]), ("", ""))
        else:
            yield from (True, False)


def _true_of(test: Test, value: object) -> bool:
    if isinstance(test, Is):
        return value in test.indexes
    if isinstance(test, Measured):
        return isinstance(value, float) and COMPARISONS[test.comparison](value, test.bound)
    if isinstance(test, Named):
        return value is not None and (value in test.names) != test.excluded
    if isinstance(test, Has):
        return isinstance(value, tuple) and value[0] in test.kinds and (not test.values or value[1] in test.values)
    return bool(value)
