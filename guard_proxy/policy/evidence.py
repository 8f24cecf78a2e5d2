"""What was found out about one text: all that evaluation needs, and none of the text."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from guard_proxy.entities.finding import Finding
from guard_proxy.questions.reading import Reading
from guard_proxy.questions.types import Answer, Question
from guard_proxy.text.segment import Span


@dataclass(slots=True)
class Evidence:
    """A test of something that is missing here is unsure."""

    reading: Reading | None = None
    findings: tuple[Finding, ...] | None = None
    matches: Mapping[str, tuple[Span, ...]] = field(default_factory=dict)
    """By pattern."""
    similar: Mapping[Path, bool] = field(default_factory=dict)
    facts: Mapping[str, str] = field(default_factory=dict)
    """`language` and `script`."""
    memo: tuple[Hashable, Any] | None = field(default=None, init=False, compare=False, repr=False)
    """The last evaluation on this evidence, so that a turn which is sent again costs nothing."""

    def answer(self, question: Question) -> Answer | None:
        return self.reading.answers.get(question.id) if self.reading else None
