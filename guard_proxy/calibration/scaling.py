"""Temperatures and binning together: all that stands between a model's own probabilities and the served ones."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from guard_proxy.calibration.binning import MIN_BINNING_ROWS, BinningMap, apply_binning_map, fit_binning_map
from guard_proxy.calibration.metrics import Floats
from guard_proxy.calibration.records import Record
from guard_proxy.calibration.temperature import HIGHEST, LOWEST
from guard_proxy.errors import InputError
from guard_proxy.questions.kinds import QTYPES, bucket_of
from guard_proxy.questions.types import Question

SMALLEST = 1e-30
# A bin with no error in it must leave the other options something, or their order is lost.
_SUREST = 0.999


@dataclass(slots=True)
class Scaling:
    """The fields are what `fit_temperature_map` and `fit_binning_map` give."""

    temperature: Sequence[float] = (1.0,) * len(QTYPES)
    temperature_by_options: Mapping[str, float] = field(default_factory=dict)
    binning_map: BinningMap = field(default_factory=dict)

    def __post_init__(self) -> None:
        temperatures = [*self.temperature, *self.temperature_by_options.values()]
        if len(self.temperature) != len(QTYPES) or not all(LOWEST <= value <= HIGHEST for value in temperatures):
            raise ValueError(f"there must be a temperature for each type, from {LOWEST} to {HIGHEST}")
        if any(len(entry["values"]) != entry["bins"] for entry in self.binning_map.values()):
            raise ValueError("binning must have one value for each bin")

    def temperature_of(self, question: Question) -> float:
        return self.temperature_by_options.get(_bucket(question), self.temperature[QTYPES[question.type]])

    def corrected(self, question: Question, probabilities: tuple[float, ...]) -> tuple[float, ...]:
        if (temperature := self.temperature_of(question)) != 1:
            weights = [p ** (1 / temperature) for p in probabilities]
            total = sum(weights)
            probabilities = tuple(weight / total for weight in weights)
        if not self.binning_map or _bucket(question) not in self.binning_map or len(probabilities) < 2:
            return probabilities
        top = probabilities.index(max(probabilities))
        binned = min(_SUREST, apply_binning_map(probabilities[top], _bucket(question), self.binning_map))
        others = [0.0 if index == top else max(p, SMALLEST) for index, p in enumerate(probabilities)]
        share = (1 - binned) / sum(others)
        return tuple(binned if index == top else p * share for index, p in enumerate(others))

    def corrected_rows(self, question: Question, probabilities: Floats) -> Floats:
        rows = [self.corrected(question, tuple(row)) for row in probabilities.tolist()]
        return np.array(rows).reshape(probabilities.shape)


def fit_binning(
    model: Any, records: Iterable[Record], min_bucket_n: int = MIN_BINNING_ROWS
) -> dict[str, dict[str, Any]]:
    """Fit a binning map on top of the model's temperatures, store it there, and return it.

    Takes a Scaling, a Laya agent, or a Calibrated model, where it covers the questions that have no fit of their own.
    """
    scaling = getattr(model, "scaling", model)
    if not hasattr(scaling, "temperature"):
        raise InputError(f"{type(model).__name__} would not apply a binning map; wrap it as Calibrated(model)")
    fitted = fit_binning_map(records, scaling.temperature, scaling.temperature_by_options, min_bucket_n=min_bucket_n)
    scaling.binning_map = fitted
    return fitted


def _bucket(question: Question) -> str:
    return bucket_of(question.type, len(question.options))
