"""Error budgets: cuts on a probability whose error rates are bounded, however few the rows.

Cut at the (k+1)th highest of n clean rows' scores, and the true share of clean text above the cut exceeds a budget b
with probability at most P(Binomial(n, b) <= k). So the largest k that keeps this under 5% gives the loosest cut whose
Clopper-Pearson bound is within the budget. Misses are the mirror image.
"""

import math

import numpy as np
from numpy.typing import NDArray

from guard_proxy.errors import InputError

CONFIDENCE = 0.95
# Scores are stored as float32, so a live score that ties with a stored one may lie a rounding error beyond it.
_ROUNDING = 1e-6


class TooFewRows(InputError):
    """The rows cannot vouch for the budget that was asked."""


def rows_needed(budget: float) -> int:
    """The fewest rows that can vouch for a budget, which is when none of them is an error."""
    if not 0 < budget < 1:
        raise InputError(f"an error budget must lie between 0 and 1, such as 0.01 for 1%, not {budget}")
    return math.ceil(math.log(1 - CONFIDENCE) / math.log1p(-budget))


def errors_allowed(rows: int, budget: float) -> int:
    """The most errors among these rows that still vouch for the budget, or -1."""
    k = np.arange(rows)
    steps = np.log((rows - k) / (k + 1)) + math.log(budget) - math.log1p(-budget)
    log_mass = rows * math.log1p(-budget) + np.concatenate([[0.0], np.cumsum(steps)])
    return int(np.count_nonzero(np.cumsum(np.exp(log_mass)) <= 1 - CONFIDENCE)) - 1


def budget_band(
    negatives: NDArray[np.float64],
    positives: NDArray[np.float64],
    max_false_alarm: float | None,
    max_miss: float | None,
) -> tuple[float, float]:
    """(low, high): a test is true above high, false below low, and unsure from one to the other, ends included.

    Takes the test's probability on rows where it is really false, and really true. An end with no budget is 0.5.
    """
    low = high = 0.5
    if max_false_alarm is not None:
        spare = _spare(len(negatives), max_false_alarm, "max_false_alarm", "false")
        high = min(1.0, float(np.sort(negatives)[-1 - spare]) * (1 + _ROUNDING))
    if max_miss is not None:
        spare = _spare(len(positives), max_miss, "max_miss", "true")
        low = float(np.sort(positives)[spare]) * (1 - _ROUNDING)
    if low > high:
        # Any one cut between the two meets both budgets, so nothing need be unsure.
        low = high = min(max(0.5, high), low)
    return low, high


def _spare(rows: int, budget: float, name: str, truth: str) -> int:
    if rows < (needed := rows_needed(budget)):
        supported = 1 - (1 - CONFIDENCE) ** (1 / max(rows, 1))
        advice = f", or allow {math.ceil(supported * 1e4) / 1e4:g}" if rows else ""
        raise TooFewRows(
            f"{name} {budget:g} needs {needed:,} randomly sampled rows where the test is {truth}, "
            f"and there are {rows:,}. Calibrate on {needed - rows:,} more{advice}"
        )
    return errors_allowed(rows, budget)
