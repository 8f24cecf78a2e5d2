"""How well the confidence of answers matches how often they are right."""

import math

import numpy as np
from numpy.typing import ArrayLike, NDArray

from guard_proxy.calibration.checks import check_count

Floats = NDArray[np.float64]
Flags = NDArray[np.bool_]


def reliability(conf: ArrayLike, correct: ArrayLike, bins: int = 15) -> tuple[Floats, Floats, Floats]:
    """Mean confidence, accuracy and share of all answers, for each equal-width bin that holds any."""
    check_count("bins", bins)
    confidences, hits = np.asarray(conf), np.asarray(correct, dtype=float)
    inside = (confidences >= 0) & (confidences <= 1)
    index = np.searchsorted(np.linspace(0, 1, bins + 1)[1:-1], confidences[inside])
    counts = np.bincount(index)
    used = counts > 0
    mean_confidence = np.bincount(index, confidences[inside])[used] / counts[used]
    return mean_confidence, np.bincount(index, hits[inside])[used] / counts[used], counts[used] / confidences.size


def ece_score(conf: ArrayLike, correct: ArrayLike, bins: int = 15) -> float:
    """Expected calibration error: the mean gap between confidence and accuracy. NaN for no answers."""
    confidence, accuracy, share = reliability(conf, correct, bins)
    return float(share @ np.abs(confidence - accuracy)) if np.size(conf) else math.nan


def risk_coverage(conf: ArrayLike, correct: ArrayLike) -> tuple[Floats, Floats, Floats]:
    """Each distinct confidence, highest first, with the counts of answers and of errors that a gate there accepts."""
    negated, index = np.unique(-np.asarray(conf, dtype=float), return_inverse=True)
    errors = np.bincount(index, 1 - np.asarray(correct, dtype=float))
    return -negated, np.cumsum(np.bincount(index), dtype=float), np.cumsum(errors, dtype=float)
