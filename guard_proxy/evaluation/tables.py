"""An evaluation's tables, which the terminal and the report both show."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

from guard_proxy.evaluation.results import Evaluation, Rate
from guard_proxy.policy.rules import STRENGTH

Cell = str | Rate


@dataclass(frozen=True, slots=True)
class Table:
    title: str
    explanation: str
    columns: list[str]
    rows: list[list[Cell]]


def tables_of(evaluation: Evaluation) -> list[Table]:
    return [table for table in _tables(evaluation) if table.rows]


def _tables(evaluation: Evaluation) -> Iterator[Table]:
    yield Table(
        "Rules",
        "Matched and unsure are shares of the rows that a rule reads. The rest count only the rows whose labels tell "
        "whether it should match (judged); an unsure rule is neither a false alarm nor a miss.",
        ["rule", "rows", "matched", "unsure", "judged", "false alarms", "misses", "ECE"],
        [
            [
                *(rule.name, f"{rule.rows:,}", rule.rates["matches"], rule.rates["abstentions"], f"{rule.judged:,}"),
                *(rule.rates["false_alarms"], rule.rates["misses"], _ece(rule.ece)),
            ]
            for rule in evaluation.rules
        ],
    )
    yield Table(
        "Questions",
        "Errors are those of the likeliest answer, sure or not. False alarms and misses are sure answers that are "
        "wrong. ECE is the mean gap between confidence and accuracy.",
        ["question", "rows", "errors", "unsure", "errors if sure", "false alarms", "misses", "ECE"],
        [[each.question.id, f"{each.rows:,}", *each.rates.values(), _ece(each.ece)] for each in evaluation.questions],
    )
    yield Table(
        "Error budgets",
        "On randomly sampled rows alone. A budget holds when these rows vouch for it at 95% confidence.",
        ["test", "kind", "budget", "seen", "rows", "verdict"],
        [
            [each.test, each.kind, f"{each.budget * 100:g}%", each.seen, f"{each.seen.of:,}", each.verdict]
            for each in evaluation.budgets
        ],
    )
    counts = evaluation.actions
    given = [action for action in STRENGTH if evaluation.given(action).count]
    yield Table(
        "Actions",
        "Rows by the action that they name, and the one that they got.",
        ["expected", *(f"got {action}" for action in given)],
        [
            [expected, *(f"{counts[expected, got]:,}" for got in given)]
            for expected in STRENGTH
            if any(counts[expected, got] for got in given)
        ],
    )


def _ece(value: float) -> str:
    return "-" if math.isnan(value) else f"{value:.3f}"
