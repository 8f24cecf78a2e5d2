"""Answers that the policy gives itself: a choice question, with a text for its options."""

from collections.abc import Mapping
from dataclasses import dataclass

from guard_proxy.questions.types import Answer, Question


@dataclass(frozen=True)
class Faq:
    question: Question
    responses: Mapping[str, str]
    """By option. An option may have none."""

    def pick(self, answer: Answer | None, min_confidence: float) -> str | None:
        """The text to respond with, or None where the request should go upstream."""
        if answer is None or answer.unfamiliar or answer.answer_confidence < min_confidence:
            return None
        return self.responses.get(answer.best)
