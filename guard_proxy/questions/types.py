"""A question with a typed answer, and the probabilities that a model gives for it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

QuestionType = Literal["noul", "choice", "score"]


@dataclass(frozen=True, slots=True)
class Question:
    """`options` are ("false", "true") for a noul, the labels of a choice, or "0", "1", ... for a score."""

    id: str
    type: QuestionType
    instructions: str
    options: tuple[str, ...]
    descriptions: tuple[str, ...]
    hazard: bool = False
    """A hazard is asked of every segment; a trait, of the latest message that a person wrote."""


@dataclass(frozen=True, slots=True)
class Answer:
    question: Question
    probabilities: tuple[float, ...]
    """One for each of the question's options, in their order."""
    model: str
    unfamiliar: bool = False
    """The model has no footing on this text, so every test of the answer is unsure."""

    @property
    def answer_confidence(self) -> float:
        return max(self.probabilities)

    @property
    def best(self) -> str:
        return self.question.options[self.probabilities.index(self.answer_confidence)]

    def to_json(self) -> dict[str, Any]:
        """The answer in Laya's shape, before any gate."""
        question, probabilities = self.question, self.probabilities
        surest = answer_confidence(probabilities, len(probabilities))
        body: dict[str, Any] = {"type": question.type}
        if question.type == "noul":
            body["noul"] = probabilities[1]
            confidence = surest
        else:
            if question.type == "choice":
                body["choice"] = self.best
            else:
                body["score"] = sum(level * p for level, p in enumerate(probabilities))
                body["legend"] = dict(zip(question.options, question.descriptions, strict=True))
            body["probabilities"] = dict(zip(question.options, probabilities, strict=True))
            confidence = confidence_from_probs(probabilities, len(probabilities))
        return body | {"answer_confidence": surest, "confidence": confidence, "model": self.model}


def answer_confidence(p: Sequence[float], k: int) -> float:
    """The probability of the likeliest of the first k options. This is what is calibrated and gated."""
    return min(1.0, max(0.0, float(max(p[:k])))) if k >= 1 else 1.0


def confidence_from_probs(p: Sequence[float], k: int) -> float:
    """1 - H(p) / log k over the first k options: 1 for a certain answer, 0 for an even spread. Not a probability."""
    if k < 2:
        return 1.0
    entropy = -sum(float(share) * math.log(share) for share in p[:k] if share > 0)
    return min(1.0, max(0.0, 1 - entropy / math.log(k)))
