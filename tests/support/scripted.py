"""A model whose answers a test dictates, for testing what is done with answers."""

from guard_proxy.calibration.profile import Calibration
from guard_proxy.questions.reading import Reading
from guard_proxy.questions.types import Answer


class ScriptedModel:
    """`ScriptedModel({"evil": {"jailbreak": 0.99, "domain": "code"}})` answers so for any text that holds "evil".

    A value is P(yes), the certain option or level, or every probability. The rest is certainly the first option.
    """

    name = "scripted"

    def __init__(self, script=None):
        self.script = script or {}
        self.calibration = Calibration(model=self.name)
        self.seen = []

    def read(self, segments, questions):
        self.seen += [segment.text for segment in segments]
        return [Reading({q.id: self._answer(q, segment.text) for q in questions}) for segment in segments]

    def _answer(self, question, text):
        given = (answers[question.id] for cue, answers in self.script.items() if cue in text and question.id in answers)
        value = next(given, question.options[0])
        if isinstance(value, float):
            value = (1 - value, value)
        elif isinstance(value, str | int):
            value = tuple(float(option == str(value)) for option in question.options)
        return Answer(question, tuple(value), self.name)
