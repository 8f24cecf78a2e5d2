"""A parsed `when` expression, and Kleene's three-valued logic over it."""

import operator
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from enum import IntEnum
from pathlib import Path
from typing import Any

from guard_proxy.entities.finding import Finding
from guard_proxy.policy.faq import Faq
from guard_proxy.questions.types import Question


class Truth(IntEnum):
    """Ordered, so that `and` is the minimum and `or` the maximum."""

    FALSE = 0
    UNSURE = 1
    TRUE = 2


FALSE, UNSURE, TRUE = Truth
_OPPOSITE = (TRUE, UNSURE, FALSE)

COMPARISONS: Mapping[str, Callable[[float, float], bool]] = {
    "==": operator.eq,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}


def certain(holds: bool) -> Truth:
    return TRUE if holds else FALSE


def starts_harmless(question: Question) -> bool:
    """Whether the question's first option says that the thing asked about is absent."""
    return question.type == "noul" or (question.hazard and (question.type == "score" or question.options[0] == "none"))


class Test:
    """A leaf of an expression. Tests compare by identity, which makes them cheap keys."""

    __test__ = False

    @property
    def per_segment(self) -> bool:
        """Read from each segment (a hazard), and not once for the request."""
        return True

    def truth(self, judge: "Judge") -> Truth:
        return judge(self)


Judge = Callable[[Test], Truth]


@dataclass(frozen=True, eq=False)
class Is(Test):
    """The answer to a question is one of these options, given by their indexes."""

    question: Question
    indexes: tuple[int, ...]

    @property
    def per_segment(self) -> bool:
        return self.question.hazard

    @property
    def options(self) -> frozenset[str]:
        return frozenset(self.question.options[index] for index in self.indexes)


@dataclass(frozen=True, eq=False)
class Matches(Test):
    pattern: str
    regex: Any = field(repr=False)


@dataclass(frozen=True, eq=False)
class Has(Test):
    """Something of one of these kinds was found; with `values`, something with one of those (case-folded) values."""

    kinds: frozenset[str]
    values: frozenset[str] | None = None

    def accepts(self, finding: Finding) -> bool:
        return finding.kind in self.kinds and (self.values is None or finding.value.casefold() in self.values)


@dataclass(frozen=True, eq=False)
class SimilarTo(Test):
    path: Path


@dataclass(frozen=True, eq=False)
class Named(Test):
    """A fact such as `model` or `language` is one of these names; if `excluded`, it is known and none of them."""

    fact: str
    names: frozenset[str]
    excluded: bool = False

    @property
    def per_segment(self) -> bool:
        return self.fact == "tool"


@dataclass(frozen=True, eq=False)
class Measured(Test):
    """A number such as `tokens` compares so with a bound."""

    fact: str
    comparison: str
    bound: float

    @property
    def per_segment(self) -> bool:
        return False


@dataclass(frozen=True, eq=False)
class HasResponse(Test):
    """The FAQ is sure of its answer to the latest message."""

    faq: Faq

    @property
    def per_segment(self) -> bool:
        return False


@dataclass(frozen=True, slots=True)
class Not:
    operand: "Expression"

    def truth(self, judge: Judge) -> Truth:
        return _OPPOSITE[self.operand.truth(judge)]


@dataclass(frozen=True, slots=True)
class And:
    operands: tuple["Expression", ...]

    def truth(self, judge: Judge) -> Truth:
        lowest = TRUE
        for operand in self.operands:
            lowest = min(lowest, operand.truth(judge))
            if lowest is FALSE:
                break
        return lowest


@dataclass(frozen=True, slots=True)
class Or:
    operands: tuple["Expression", ...]

    def truth(self, judge: Judge) -> Truth:
        highest = FALSE
        for operand in self.operands:
            highest = max(highest, operand.truth(judge))
            if highest is TRUE:
                break
        return highest


Expression = Test | Not | And | Or


def tests_in(expression: Expression, positive: bool = True) -> Iterator[tuple[Test, bool]]:
    """Every test, and whether its being true makes the expression truer (it stands under no `not`, or two)."""
    if isinstance(expression, Test):
        yield expression, positive
    elif isinstance(expression, Not):
        yield from tests_in(expression.operand, not positive)
    else:
        for operand in expression.operands:
            yield from tests_in(operand, positive)
