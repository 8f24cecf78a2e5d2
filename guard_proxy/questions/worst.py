"""The gravest of a hazard's answers."""

from collections.abc import Sequence

from guard_proxy.questions.types import Answer


def worst(answers: Sequence[Answer]) -> Answer:
    """A hazard's first option is the harmless one. A hit outranks doubt, and doubt outranks a pass."""

    def gravity(answer: Answer) -> tuple[int, float]:
        harmless, *others = answer.probabilities
        standing = 1 if answer.unfamiliar else 2 if harmless < 0.5 else 0
        levels = sum(level * p for level, p in enumerate(others, 1))
        return standing, levels if answer.question.type == "score" else 1 - harmless

    return max(answers, key=gravity)
