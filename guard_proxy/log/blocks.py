"""A part's answers as one block of numbers, in the order of the policy's questions."""

import math
from array import array
from collections.abc import Callable, Mapping
from operator import itemgetter
from typing import Any, NamedTuple

from guard_proxy.models.cache import Packed
from guard_proxy.questions.types import Answer, Question

_MOST_PLANS = 256
_NAN = array("d", [math.nan])


class Notes(NamedTuple):
    unfamiliar: str
    models: dict[str, str]


class _Plan(NamedTuple):
    layout: object
    """Held, so that its id is not given to another."""
    pick: Callable[[Any], Any] | None
    notes: Notes


class Blocks:
    def __init__(self, questions: Mapping[str, Question]) -> None:
        self._blanks = {id: (math.nan,) * len(question.options) for id, question in questions.items()}
        self._plans: dict[int, _Plan] = {}

    def of(self, answers: Mapping[str, Answer]) -> tuple["array[float]", Notes]:
        if not isinstance(answers, Packed):
            return self._gathered(answers)
        # A long conversation's turns come from the cache, and are copied without an Answer being made of each.
        plan = self._plans.get(id(answers.layout)) or self._plan(answers)
        return array("d", plan.pick(answers.numbers + _NAN)) if plan.pick else answers.numbers, plan.notes

    def _gathered(self, answers: Mapping[str, Answer]) -> tuple["array[float]", Notes]:
        numbers: list[float] = []
        unfamiliar, models, usual = [], {}, None
        for id, blank in self._blanks.items():
            if (answer := answers.get(id)) is None:
                numbers += blank
                continue
            numbers += answer.probabilities
            if answer.unfamiliar:
                unfamiliar.append(id)
            if answer.model != (usual := usual or answer.model):
                models[id] = answer.model
        return array("d", numbers), Notes(",".join(unfamiliar), models)

    def _plan(self, answers: Packed) -> _Plan:
        held = range(len(answers.numbers))
        places = [
            place
            for name, blank in self._blanks.items()
            for place in (held[answers.layout[name][-1]] if name in answers else [-1] * len(blank))
        ]
        if len(self._plans) >= _MOST_PLANS:
            self._plans.clear()
        pick = None if places == list(held) else itemgetter(*places)
        plan = self._plans[id(answers.layout)] = _Plan(answers.layout, pick, self._gathered(answers)[1])
        return plan
