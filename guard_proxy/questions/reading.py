"""What a model makes of one text."""

from collections.abc import Mapping
from dataclasses import dataclass

from guard_proxy.questions.types import Answer


@dataclass(frozen=True, slots=True)
class Stretch:
    """The hazards' answers for `text[start:end]` alone."""

    start: int
    end: int
    answers: Mapping[str, Answer]


@dataclass(frozen=True, slots=True)
class Reading:
    answers: Mapping[str, Answer]
    """By question id, for the whole text. A hazard's answer is that of its worst stretch."""
    stretches: tuple[Stretch, ...] = ()
    """The parts of a long text that were read closely. They may overlap. Empty for text read in one piece."""
