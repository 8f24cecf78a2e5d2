"""A model seen through a calibration that was fitted on the user's own rows."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from guard_proxy.calibration.profile import Calibration
from guard_proxy.errors import PolicyError
from guard_proxy.models.protocol import Model
from guard_proxy.questions.reading import Reading
from guard_proxy.questions.types import Answer, Question
from guard_proxy.text.segment import Segment


class Calibrated:
    """Raises PolicyError if the calibration was fitted on another model."""

    def __init__(self, model: Model, calibration: Calibration | None = None) -> None:
        calibration = calibration or Calibration(model.name)
        if calibration.model != model.name:
            raise PolicyError(
                f'the calibration was fitted on "{calibration.model}", but the model is now "{model.name}". '
                "Run `guard-proxy calibrate` again"
            )
        self.model = model
        self.name = f"{model.name}+{calibration.digest}"
        self.calibration = calibration.over(model.calibration)
        self.scaling = calibration.pooled
        """Where `fit_binning` stores its map."""
        self._own = calibration

    def read(self, segments: Sequence[Segment], questions: Sequence[Question]) -> list[Reading]:
        return [self._corrected(reading) for reading in self.model.read(segments, questions)]

    def _corrected(self, reading: Reading) -> Reading:
        stretches = tuple(replace(part, answers=self._applied(part.answers)) for part in reading.stretches)
        return replace(reading, answers=self._applied(reading.answers), stretches=stretches)

    def _applied(self, answers: Mapping[str, Answer]) -> dict[str, Answer]:
        return {id: self._own.apply(answer) for id, answer in answers.items()}
