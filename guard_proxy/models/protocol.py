"""The one protocol behind which every source of answers stands."""

from collections.abc import Sequence
from typing import Protocol

from guard_proxy.calibration.profile import Calibration
from guard_proxy.questions.reading import Reading
from guard_proxy.questions.types import Question
from guard_proxy.text.segment import Segment


class Model(Protocol):
    @property
    def name(self) -> str:
        """Names the model and its version: it changes whenever the answers would."""

    @property
    def calibration(self) -> Calibration:
        """The default abstention thresholds, and the scores that error budgets are taken from."""

    def read(self, segments: Sequence[Segment], questions: Sequence[Question]) -> list[Reading]:
        """One reading a segment, with calibrated answers to at least these questions.

        Blocks, is safe across threads, and raises ModelUnavailable.
        """
