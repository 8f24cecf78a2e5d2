"""What every back end needs around it: languages, shortlists for large choices, and long text read in pieces."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol

from guard_proxy.calibration.profile import Calibration
from guard_proxy.errors import ModelUnavailable
from guard_proxy.models.pieces import ends, merged, pieces, reading_of
from guard_proxy.models.shortlist import EmbedFn, predict_shortlist
from guard_proxy.policy.questions import BackendConfig
from guard_proxy.questions.reading import Reading, Stretch
from guard_proxy.questions.spec import question_from_spec, spec_of
from guard_proxy.questions.types import Answer, Question
from guard_proxy.text.language import UNDETERMINED, is_english, language_of
from guard_proxy.text.segment import Segment, Span

Weights = Sequence[float] | None
"""In proportion to the probabilities of a question's options; None for no answer."""

_SMALLEST_PIECE = 32


class TooLong(Exception):
    """The reader would have had to cut the text."""


class Reader(Protocol):
    @property
    def room(self) -> int:
        """How many characters of ordinary text it can take at once."""

    def ask(self, text: str, questions: Sequence[Question]) -> Sequence[Weights]:
        """Raises TooLong or ModelUnavailable."""


class Backend:
    """A Model over a reader. `mask` hides what must not leave the machine, and keeps the text's length."""

    def __init__(
        self, name: str, reader: Reader, config: BackendConfig, embed: EmbedFn, mask: Callable[[str], str] = str
    ) -> None:
        self.name = name
        self.calibration = Calibration(name)
        self.mask = mask
        self._reader, self._config, self._embed = reader, config, embed
        self._languages = frozenset(config.languages or ["any" if config.remote else "en"])

    def read(self, segments: Sequence[Segment], questions: Sequence[Question]) -> list[Reading]:
        return [self._reading(segment.text, questions) for segment in segments]

    def _reading(self, given: str, questions: Sequence[Question]) -> Reading:
        hazards, spans = [each for each in questions if each.hazard], pieces(0, len(given), self._reader.room)
        if hazards and len(spans) > self._config.max_pieces:
            raise ModelUnavailable(
                f'a text of {len(given):,} characters is too long for "{hazards[0].id}": {self.name} would read it in '
                f"{len(spans)} pieces, and its `max_pieces` is {self._config.max_pieces}"
            )
        text = self.mask(given)
        traits = Reading(self._traits(text, [each for each in questions if not each.hazard], self._reader.room))
        return merged([traits, reading_of(list(self._stretches(text, spans, hazards)))]) if hazards else traits

    def _traits(self, text: str, questions: Sequence[Question], room: int) -> dict[str, Answer]:
        try:
            return self._answers(ends(text, room), questions)
        except TooLong:
            return self._traits(text, questions, self._less(min(room, len(text))))

    def _stretches(self, text: str, spans: Sequence[Span], questions: Sequence[Question]) -> Iterator[Stretch]:
        for start, end in spans:
            try:
                yield Stretch(start, end, self._answers(text[start:end], questions))
            except TooLong:
                yield from self._stretches(text, pieces(start, end, self._less(end - start)), questions)

    def _less(self, room: int) -> int:
        if room < _SMALLEST_PIECE:
            raise ModelUnavailable(f"{self.name}: a question is so long that it leaves no room for the text")
        return room * 2 // 3

    def _answers(self, text: str, questions: Sequence[Question]) -> dict[str, Answer]:
        if not questions:
            return {}
        weights: dict[str, dict[str, float]] = {}
        if self._reads(text):
            specs = {question.id: spec_of(question) for question in questions}
            agent = _Agent(self._reader, questions)
            weights = predict_shortlist(agent, text, specs, self._embed, self._config.shortlist)["answers"]
        return {question.id: self._answer(question, weights.get(question.id, {})) for question in questions}

    def _answer(self, question: Question, weights: dict[str, float]) -> Answer:
        total, count = sum(weights.values()), len(question.options)
        if not total > 0:
            return Answer(question, (1 / count,) * count, self.name, unfamiliar=True)
        return Answer(question, tuple(weights.get(option, 0.0) / total for option in question.options), self.name)

    def _reads(self, text: str) -> bool:
        if "any" in self._languages:
            return True
        if self._languages == {"en"}:
            return is_english(text)
        return language_of(text) in self._languages | {UNDETERMINED}


@dataclass(frozen=True)
class _Agent:
    """A reader, as `predict_shortlist` calls it. Each answer is the weights of the options that were kept."""

    reader: Reader
    questions: Sequence[Question]

    def predict(self, text: str, specs: Mapping[str, Mapping[str, Any]]) -> dict[str, Any]:
        asked = [_with_none(question_from_spec(each.id, specs[each.id]), each) for each in self.questions]
        replies = zip(asked, self.reader.ask(text, asked), strict=True)
        return {
            "answers": {each.id: dict(zip(each.options, weights, strict=True)) for each, weights in replies if weights}
        }


def _with_none(kept: Question, whole: Question) -> Question:
    """No text lies near "none", but without that option every text would be a hit. It takes the farthest's place."""
    if "none" in kept.options or "none" not in whole.options:
        return kept
    description = whole.descriptions[whole.options.index("none")]
    return replace(kept, options=(*kept.options[:-1], "none"), descriptions=(*kept.descriptions[:-1], description))
