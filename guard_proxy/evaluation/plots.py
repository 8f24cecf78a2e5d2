"""The geometry of the report's plots. The template draws them."""

import math
from dataclasses import dataclass

import numpy as np

from guard_proxy.calibration.metrics import reliability, risk_coverage
from guard_proxy.evaluation.results import QuestionResult

LEFT, RIGHT, TOP, BOTTOM = 44, 244, 10, 170
_CURVE_POINTS = 120
_STEADY_ROWS = 10
"""A bin with fewer is mostly noise, so the line passes it by."""
_CEILINGS = (0.01, 0.02, 0.04, 0.1, 0.2, 0.4, 0.6, 1.0)


@dataclass(frozen=True, slots=True)
class Dot:
    x: float
    y: float
    radius: float
    title: str


@dataclass(frozen=True, slots=True)
class Plot:
    title: str
    x_label: str
    y_label: str
    top: float
    """The y axis runs from 0 to this, and the x axis from 0 to 1."""
    guide: str
    line: str
    dots: list[Dot]


def reliability_plot(result: QuestionResult) -> Plot:
    """How often answers of each confidence are right. The guide is perfect calibration."""
    confidences, borne_out = zip(*result.claims, strict=True)
    bins = list(zip(*reliability(confidences, borne_out), strict=True))
    dots = [
        Dot(
            *_at(sure, right),
            round(2 + 7 * math.sqrt(share), 1),
            f"{share * result.rows:,.0f} rows: {sure:.0%} sure, {right:.0%} right",
        )
        for sure, right, share in bins
    ]
    line = _points([_at(sure, right) for sure, right, share in bins if share * result.rows >= _STEADY_ROWS])
    return Plot("Reliability", "confidence", "right", 1.0, _points([_at(0, 0), _at(1, 1)]), line, dots)


def risk_plot(result: QuestionResult) -> Plot:
    """Errors among accepted answers, as the threshold falls. The dot is where the policy stands."""
    _, accepted, errors = risk_coverage(result.confidences, result.right)
    # The first few answers make a noisy rate, and a long curve needs few of its points.
    shown = np.unique(np.searchsorted(accepted, np.linspace(0.02, 1, _CURVE_POINTS) * result.rows))
    coverage, risk = accepted[shown] / result.rows, errors[shown] / accepted[shown]
    now = result.rates["errors_when_sure"]
    top = next(ceiling for ceiling in _CEILINGS if ceiling >= max(risk.max(), now.share or 0))
    title = f"now: {now.of / result.rows:.0%} accepted, {now.percent} of them wrong"
    dots = [] if now.share is None else [Dot(*_at(now.of / result.rows, now.share / top), 4.5, title)]
    guide = _points([_at(0, risk[-1] / top), _at(1, risk[-1] / top)])
    line = _points([_at(x, y / top) for x, y in zip(coverage, risk, strict=True)])
    return Plot("Risk and coverage", "answers accepted", "wrong", top, guide, line, dots)


def _at(x: float, y: float) -> tuple[float, float]:
    return round(LEFT + float(x) * (RIGHT - LEFT), 1), round(BOTTOM - float(y) * (BOTTOM - TOP), 1)


def _points(points: list[tuple[float, float]]) -> str:
    return " ".join(f"{x},{y}" for x, y in points)
