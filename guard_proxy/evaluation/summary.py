"""What a fresh calibration changes, and whether its rows can vouch for the budgets asked of it."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from guard_proxy.calibration.budget import TooFewRows
from guard_proxy.calibration.profile import MIN_ERRORS, MIN_TEMPERATURE_ROWS, Calibration, split_by_truth
from guard_proxy.calibration.thresholds import MIN_THRESHOLD_ROWS
from guard_proxy.evaluation.fitting import Answers
from guard_proxy.evaluation.measure import budgeted_tests
from guard_proxy.evaluation.results import Rate
from guard_proxy.evaluation.tables import Cell, Table
from guard_proxy.policy.expression import Is
from guard_proxy.policy.policy import Policy
from guard_proxy.policy.thresholds import Thresholds
from guard_proxy.questions.types import Question


class Budget(NamedTuple):
    name: str
    test: Is
    max_false_alarm: float | None
    max_miss: float | None


@dataclass(slots=True)
class Summary:
    tables: list[Table] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    shortfalls: list[str] = field(default_factory=list)
    """One for each budget that has too few rows."""


def budgets_asked(
    policy: Policy, answers: Answers, max_false_alarm: float | None, max_miss: float | None
) -> list[Budget]:
    """The policy's, and then the given one on each labelled noul."""
    own = policy.config.thresholds.by_question
    budgets = [
        Budget(name, test, own[test.question.id].max_false_alarm, own[test.question.id].max_miss)
        for name, test in budgeted_tests(policy).items()
    ]
    nouls = [question for question in answers.samples if question.type == "noul" and (max_false_alarm or max_miss)]
    return budgets + [Budget(question.id, Is(question, (1,)), max_false_alarm, max_miss) for question in nouls]


def summarise(policy: Policy, answers: Answers, fitted: Calibration, budgets: list[Budget], binning: bool) -> Summary:
    summary, served = Summary(), fitted.over(answers.model.calibration)
    summary.tables.append(
        Table(
            "Questions",
            "A temperature over 1 makes answers less sure. ECE after is measured on rows kept out of the fit.",
            ["question", "rows", "sampled", "temperature", "ECE before", "ECE after", "threshold", "unsure"],
            [_question_row(question, answers, served, binning) for question in answers.samples],
        )
    )
    bands = []
    for budget in budgets:
        # A policy's budget may rest on the model's own rows. One asked of this command is asked of the rows given.
        given = served if budget.test.question not in answers.samples or _in_policy(policy, budget) else fitted
        try:
            bands.append(_budget_row(budget, given))
        except TooFewRows as error:
            summary.shortfalls.append(f"{error}.")
    if bands:
        explanation = "A test is false below its band and true above it. Each bound holds at 95% on like traffic."
        columns = ["test", "max_false_alarm", "max_miss", "band", "unsure", "rows"]
        summary.tables.append(Table("Error budgets", explanation, columns, bands))
    summary.notes = _notes(policy, answers, served, binning)
    return summary


def _in_policy(policy: Policy, budget: Budget) -> bool:
    own = policy.config.thresholds.by_question.get(budget.test.question.id)
    return own is not None and (own.max_false_alarm, own.max_miss) == (budget.max_false_alarm, budget.max_miss)


def _question_row(question: Question, answers: Answers, served: Calibration, binning: bool) -> list[Cell]:
    fit, probabilities = served.fits[question.id], answers.samples[question][0]
    threshold = served.min_confidence(question)
    unsure = int((fit.scaling.corrected_rows(question, probabilities).max(1) < threshold).sum())
    return [
        *(question.id, f"{len(probabilities):,}", f"{answers.sampled[question].sum():,}"),
        f"{fit.scaling.temperature_of(question):.2f}",
        *(f"{ece:.3f}" for ece in answers.ece(question, binning=binning)),
        f"{threshold:.3f}" + (" (kept)" if fit.min_confidence is None else ""),
        Rate(unsure, len(probabilities)),
    ]


def _budget_row(budget: Budget, calibration: Calibration) -> list[Cell]:
    name, test, *limits = budget.name, budget.test, budget.max_false_alarm, budget.max_miss
    low, high = calibration.band(test.question, test.options, *limits)
    p = np.concatenate(split_by_truth(test.question, test.options, calibration.scores(test.question)))
    fit = calibration.fits.get(test.question.id)
    return [
        name,
        *("-" if limit is None else f"{limit * 100:g}%" for limit in limits),
        f"{low:.4f} to {high:.4f}",
        Rate(int(((low <= p) & (p <= high)).sum()), len(p)),
        f"{len(p):,} " + ("of yours" if fit and fit.scores and len(fit.scores[0]) else "of the model's own"),
    ]


def _notes(policy: Policy, answers: Answers, served: Calibration, binning: bool) -> list[str]:
    fits = {question: served.fits[question.id] for question in answers.samples}
    in_force = Thresholds(policy.without_calibration(), served).min_confidence
    cases = {
        f"A temperature takes {MIN_TEMPERATURE_ROWS} rows, and a threshold {MIN_THRESHOLD_ROWS} sampled rows, "
        f"with more than one answer among them and {MIN_ERRORS} errors. The threshold was kept for": [
            question for question, fit in fits.items() if fit.min_confidence is None
        ],
        "There were too few rows to bin": [q for q, fit in fits.items() if binning and not fit.scaling.binning_map],
        "The policy sets its own `min_confidence`, which overrides the one fitted here, for": [
            q for q, fit in fits.items() if fit.min_confidence not in (None, in_force(q))
        ],
        "Picked rows shape the temperature alone, and make a model less sure if they were picked for being wrong. "
        "Run `guard-proxy replay` before you enforce this. They are among the rows of": [
            question for question, sampled in answers.sampled.items() if not sampled.all()
        ],
    }
    notes = [f"{text}: {', '.join(q.id for q in questions)}." for text, questions in cases.items() if questions]
    if answers.unfamiliar:
        notes.append(f"Answers left out because the text is unfamiliar, and so always unsure: {answers.unfamiliar:,}.")
    return notes
