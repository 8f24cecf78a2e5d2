"""Any questions about any state, in Laya's shape."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

from guard_proxy.errors import InputError
from guard_proxy.models.protocol import Model
from guard_proxy.questions.spec import as_text, question_from_spec
from guard_proxy.questions.types import Answer, Question
from guard_proxy.text.segment import Segment

MAX_QUESTIONS = 64


@dataclass(frozen=True)
class Inquiry:
    """A caller's questions, sorted by who can answer them."""

    asked: Mapping[str, Question]
    known: Mapping[str, Question]
    """By the caller's id: the built-in or policy's question that it stands for."""

    @classmethod
    def of(cls, specs: Any, known: Mapping[str, Question], general: Model | None) -> "Inquiry":
        """`general` is the back end for the questions that are not known. Raises InputError."""
        if not isinstance(specs, Mapping) or len(specs) > MAX_QUESTIONS:
            raise InputError(f'"questions" must be an object with at most {MAX_QUESTIONS} questions, by id')
        asked = {id: question_from_spec(id, spec) for id, spec in specs.items()}
        matches = {id: match for id, question in asked.items() if (match := _match(question, known))}
        for id in (id for id in asked if id not in matches):
            if general is None:
                raise InputError(
                    f'no model answers question "{id}": it is not a preset or one of the policy\'s own questions '
                    "(with the same type and options), and the policy has no `backends` that answer from words"
                )
            if not asked[id].instructions:
                raise InputError(f'question "{id}" needs "instructions"')
        return cls(asked, matches)

    @property
    def needs_backend(self) -> bool:
        return len(self.known) < len(self.asked)

    def answers(self, state: Any, model: Model, general: Model | None) -> dict[str, Answer]:
        """Blocks. Each answer has its own `question`: ours, where the caller's stands for one."""
        answers = {}
        if self.known:
            text = "\n".join(_texts(state))
            (reading,) = model.read([Segment(text, latest=True)], list(dict.fromkeys(self.known.values())))
            answers = {id: reading.answers[question.id] for id, question in self.known.items()}
        if general is not None and self.needs_backend:
            # The caller may be looking for a hazard, so a noul or a score takes the highest answer of all the pieces.
            rest = [replace(each, hazard=each.type != "choice") for id, each in self.asked.items() if id not in answers]
            answers |= general.read([Segment(as_text(state), latest=True)], rest)[0].answers
        return {id: answers[id] for id in self.asked}


def _match(asked: Question, known: Mapping[str, Question]) -> Question | None:
    """Laya's presets have our ids and options in other words; a caller may also put our words under another id."""
    worded = (each for each in known.values() if asked.instructions and each.instructions == asked.instructions)
    for each in (known.get(asked.id), *worded):
        if each and each.type == asked.type and set(each.options) == set(asked.options):
            return each
    return None


def _texts(state: Any) -> Iterator[str]:
    """Our own models read prose, so they get what the state says without its field names and brackets."""
    pending = [state]
    while pending:
        value = pending.pop()
        if isinstance(value, Mapping):
            for key, inner in reversed(list(value.items())):
                # A key that is more than a name could hide text.
                pending += [inner] if str(key).isidentifier() and len(str(key)) <= 24 else [inner, key]
        elif isinstance(value, list | tuple):
            pending += reversed(value)
        elif value is not None:
            yield as_text(value)
