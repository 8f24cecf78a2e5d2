"""Logged probabilities as a new policy would get them, many parts at a time."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from guard_proxy.calibration.metrics import Floats
from guard_proxy.calibration.profile import Calibration
from guard_proxy.log.setup import Setup, scaling_of
from guard_proxy.policy.expression import HasResponse, Is
from guard_proxy.policy.thresholds import Thresholds
from guard_proxy.questions.types import Question

_NOT_ANSWERED = 3


def restated(setup: Setup, blocks: Floats, question: Question, model: str, own: Calibration | None) -> Floats:
    """One row for each block, through the new calibration in place of the old. NaN where the log has no answer."""
    logged = setup.known.get(question.id)
    blank = np.full((len(blocks), len(question.options)), np.nan)
    if logged is None or (logged.options, logged.instructions) != (question.options, question.instructions):
        return blank
    probabilities = blocks[:, setup.columns[question.id]]
    if setup.model == model:
        return probabilities
    if (before := setup.temperatures.get(question.id, 1.0)) is None:
        return blank
    scaling = own and scaling_of(own, question)
    if scaling and scaling.binning_map:
        probabilities, answered = _sharpened(probabilities, before), ~np.isnan(probabilities[:, 0])
        blank[answered] = scaling.corrected_rows(question, probabilities[answered])
        return blank
    return _sharpened(probabilities, before / (scaling.temperature_of(question) if scaling else 1))


def _sharpened(probabilities: Floats, power: float) -> Floats:
    if power == 1:
        return probabilities
    weights = probabilities**power
    return np.asarray(weights / weights.sum(axis=1, keepdims=True))


def outcomes(
    tests: Sequence[Is | HasResponse], answers: dict[str, Floats], thresholds: Thresholds, count: int
) -> list[bytes]:
    """For each block, a byte for each test. Blocks with equal bytes fare the same under the policy."""
    table = np.zeros((count, len(tests)), np.uint8)
    for column, test in enumerate(tests):
        if isinstance(test, HasResponse):
            table[:, column] = _responds(test, answers[test.faq.question.id], thresholds)
            continue
        p = sum((answers[test.question.id][:, index] for index in test.indexes), np.zeros(count))
        low, high = thresholds.bands[test]
        table[:, column] = np.where(np.isnan(p), _NOT_ANSWERED, (p >= low).astype(np.uint8) + (p > high))
    flat, width = table.tobytes(), len(tests)
    return [flat[start : start + width] for start in range(0, len(flat), width)] if width else [b""] * count


def _responds(test: HasResponse, probabilities: Floats, thresholds: Thresholds) -> NDArray[np.int64]:
    question, surest = test.faq.question, probabilities.max(axis=1)
    answered = np.array([option in test.faq.responses for option in question.options])[probabilities.argmax(axis=1)]
    return np.where(np.isnan(surest), _NOT_ANSWERED, answered & (surest >= thresholds.min_confidence(question)))
