"""How sure an answer is, and how well that sureness matches how often it is right."""

import math
from numbers import Integral

import numpy as np
from numpy.typing import ArrayLike, NDArray

from guard_proxy.errors import InputError
from guard_proxy.questions.types import entropy_confidence

Floats = NDArray[np.float64]
Flags = NDArray[np.bool_]


def answer_confidence(p: ArrayLike, k: int) -> float:
    """The probability of the likeliest of the first k options. This is what is calibrated and gated."""
    return float(np.clip(np.asarray(p)[:k].max(), 0, 1)) if k >= 1 else 1.0


def confidence_from_probs(p: ArrayLike, k: int) -> float:
    """1 - H(p) / log k over the first k options: how peaked the answer is. It is not a probability."""
    return entropy_confidence(np.asarray(p)[: max(k, 0)].tolist())


def reliability(conf: ArrayLike, correct: ArrayLike, bins: int = 15) -> tuple[Floats, Floats, Floats]:
    """Mean confidence, accuracy and share of all answers, for each equal-width bin that holds any."""
    check_bins(bins)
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


def check_bins(bins: object) -> None:
    if isinstance(bins, bool) or not isinstance(bins, Integral) or int(bins) < 1:
        raise InputError(f"bins must be a whole number, 1 or more, not {bins!r}")
