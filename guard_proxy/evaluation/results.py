"""The figures that an evaluation gathers."""

import itertools
import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from guard_proxy.calibration.budget import errors_allowed
from guard_proxy.calibration.metrics import ece_score
from guard_proxy.policy.expression import FALSE, TRUE, UNSURE, Truth
from guard_proxy.questions.types import Question

VERSION = 1

Claim = tuple[float, bool]
"""A confidence, and whether it was borne out."""


def claim_of(probabilities: Sequence[float], allowed: Sequence[bool]) -> Claim:
    """A label that allows several options settles only whether the answer is among them, so that is the claim."""
    if sum(allowed) > 1:
        p = min(1.0, sum(itertools.compress(probabilities, allowed)))
        return max(p, 1 - p), p > 0.5
    return min(1.0, surest := max(probabilities)), allowed[probabilities.index(surest)]


def ece_of(claims: Sequence[Claim]) -> float:
    return ece_score([confidence for confidence, _ in claims], [right for _, right in claims])


@dataclass(frozen=True, slots=True)
class Rate:
    count: int
    of: int

    @property
    def share(self) -> float | None:
        return self.count / self.of if self.of else None

    @property
    def percent(self) -> str:
        share = self.share
        return "-" if share is None else f"{share:.2%}" if 0 < share < 0.01 else f"{share:.1%}"

    def to_json(self) -> dict[str, Any]:
        return {"count": self.count, "of": self.of, "share": self.share}


class Confusion(Counter[tuple[Any, Any]]):
    """Rows by (expected, got)."""

    def rate(self, expected: Truth, got: Truth) -> Rate:
        return Rate(self[expected, got], sum(count for (wanted, _), count in self.items() if wanted is expected))

    @property
    def false_alarms(self) -> Rate:
        return self.rate(FALSE, TRUE)

    @property
    def misses(self) -> Rate:
        return self.rate(TRUE, FALSE)


@dataclass(slots=True)
class QuestionResult:
    question: Question
    confidences: list[float] = field(default_factory=list)
    right: list[bool] = field(default_factory=list)
    """Of the likeliest answer, sure or not."""
    claims: list[Claim] = field(default_factory=list)
    accepted: int = 0
    accepted_wrong: int = 0
    truths: Confusion = field(default_factory=Confusion)
    """For a noul."""

    @property
    def rows(self) -> int:
        return len(self.right)

    @property
    def ece(self) -> float:
        return ece_of(self.claims)

    @property
    def rates(self) -> dict[str, Rate]:
        return {
            "errors": Rate(self.right.count(False), self.rows),
            "abstentions": Rate(self.rows - self.accepted, self.rows),
            "errors_when_sure": Rate(self.accepted_wrong, self.accepted),
            "false_alarms": self.truths.false_alarms,
            "misses": self.truths.misses,
        }


@dataclass(slots=True)
class RuleResult:
    name: str
    action: str
    truths: Confusion = field(default_factory=Confusion)
    """Of every row that the rule reads. Expected is UNSURE where the row does not tell."""
    claims: list[Claim] = field(default_factory=list)
    """Of the rule's likelier outcome, on the rows that tell."""

    @property
    def rows(self) -> int:
        return self.truths.total()

    @property
    def judged(self) -> int:
        return self.truths.false_alarms.of + self.truths.misses.of

    @property
    def ece(self) -> float:
        return ece_of(self.claims)

    @property
    def rates(self) -> dict[str, Rate]:
        def outcomes(truth: Truth) -> Rate:
            return Rate(sum(count for (_, got), count in self.truths.items() if got is truth), self.rows)

        false_alarms, misses = self.truths.false_alarms, self.truths.misses
        return {
            "matches": outcomes(TRUE),
            "abstentions": outcomes(UNSURE),
            "errors": Rate(false_alarms.count + misses.count, self.judged),
            "false_alarms": false_alarms,
            "misses": misses,
        }


@dataclass(frozen=True, slots=True)
class BudgetResult:
    test: str
    kind: str
    """`max_false_alarm` or `max_miss`."""
    budget: float
    seen: Rate
    """On randomly sampled rows alone."""

    @property
    def verdict(self) -> str:
        if self.seen.share is None:
            return "no sampled rows"
        if self.seen.count <= errors_allowed(self.seen.of, self.budget):
            return "holds"
        return "over" if self.seen.share > self.budget else "within, unproven"


@dataclass(frozen=True, slots=True)
class Mistake:
    place: str
    role: str
    excerpt: str
    about: str
    expected: str
    got: str
    confidence: float | None = None


@dataclass(frozen=True, slots=True)
class Evaluation:
    policy: str
    model: str
    rows: int
    picked: int
    """Rows that were not randomly sampled."""
    questions: list[QuestionResult]
    rules: list[RuleResult]
    budgets: list[BudgetResult]
    actions: Confusion
    """Expected is None for a row that names no action."""
    wrong_decisions: list[Mistake]
    wrong_answers: list[Mistake]
    notes: list[str]

    @property
    def wrong_actions(self) -> Rate:
        told = {pair: count for pair, count in self.actions.items() if pair[0] is not None}
        return Rate(sum(count for (expected, got), count in told.items() if expected != got), sum(told.values()))

    def given(self, *actions: str) -> Rate:
        return Rate(sum(count for (_, got), count in self.actions.items() if got in actions), self.rows)

    def to_json(self) -> dict[str, Any]:
        """The figures alone: no text from the rows."""

        def figures(result: QuestionResult | RuleResult) -> dict[str, Any]:
            rates = {name: rate.to_json() for name, rate in result.rates.items()}
            return {"rows": result.rows, "ece": None if math.isnan(result.ece) else result.ece} | rates

        return {
            "version": VERSION,
            "policy": self.policy,
            "model": self.model,
            "rows": self.rows,
            "not_sampled": self.picked,
            "questions": {result.question.id: figures(result) for result in self.questions},
            "rules": {result.name: figures(result) for result in self.rules},
            "budgets": [
                {"test": each.test, each.kind: each.budget, "seen": each.seen.to_json(), "verdict": each.verdict}
                for each in self.budgets
            ],
            "actions": [{"expected": want, "got": got, "rows": count} for (want, got), count in self.actions.items()],
            "wrong_actions": self.wrong_actions.to_json(),
            "notes": self.notes,
        }
