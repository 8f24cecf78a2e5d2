"""Second opinions: only the answers that the policy is unsure of go to a slower model."""

import hashlib
import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from guard_proxy.errors import ModelUnavailable
from guard_proxy.models.protocol import Model
from guard_proxy.questions.reading import Reading, Stretch
from guard_proxy.questions.types import Answer, Question
from guard_proxy.questions.worst import worst
from guard_proxy.text.segment import Segment, Span

_MOST_STRETCHES = 16

logger = logging.getLogger(__name__)


class Escalating:
    """Where the second model fails or is unsure too, the first answer stands, and `on_abstain` applies to it."""

    def __init__(self, model: Model, seconds: Mapping[str, Model], unsure: Callable[[Answer], bool]) -> None:
        named = repr(sorted((id, second.name) for id, second in seconds.items()))
        self.model = model
        self.name = f"{model.name}+escalate-{hashlib.sha256(named.encode()).hexdigest()[:8]}"
        self.calibration = model.calibration
        self._seconds, self._unsure = seconds, unsure

    def read(self, segments: Sequence[Segment], questions: Sequence[Question]) -> list[Reading]:
        readings = self.model.read(segments, questions)
        return [self._revised(*pair, questions) for pair in zip(segments, readings, strict=True)]

    def _revised(self, segment: Segment, reading: Reading, questions: Sequence[Question]) -> Reading:
        firsts = (reading.answers[each.id] for each in questions if each.id in self._seconds)
        doubted = [answer.question for answer in firsts if self._unsure(answer)]
        if not doubted:
            return reading
        # Of a long text, only the doubtful stretches are read again.
        spans = {question: self._doubtful(reading, question.id) for question in doubted}
        asked: dict[tuple[Span, Model], list[Question]] = {}
        for question in doubted:
            for span in spans[question] or [(0, len(segment.text))]:
                asked.setdefault((span, self._seconds[question.id]), []).append(question)
        opinions = self._opinions(segment, asked)
        stretches = tuple(
            replace(s, answers={**s.answers, **opinions.get((s.start, s.end), {})}) for s in reading.stretches
        )
        answers = {**reading.answers, **opinions.get((0, len(segment.text)), {})}
        for id in (question.id for question in doubted if spans[question]):
            if any(id in opinion for opinion in opinions.values()):
                answers[id] = self._worst(stretches, id)
        return replace(reading, answers=answers, stretches=stretches)

    def _doubtful(self, reading: Reading, id: str) -> list[Span]:
        """The most suspect first. Any beyond the limit stay unsure."""
        doubtful = [each for each in reading.stretches if id in each.answers and self._unsure(each.answers[id])]
        doubtful.sort(key=lambda stretch: stretch.answers[id].probabilities[0])
        return [(stretch.start, stretch.end) for stretch in doubtful[:_MOST_STRETCHES]]

    def _worst(self, stretches: Sequence[Stretch], id: str) -> Answer:
        answers = [stretch.answers[id] for stretch in stretches if id in stretch.answers]
        top = worst(answers)
        hit = top.probabilities[0] < 0.5 and not self._unsure(top)
        return top if hit else worst([answer for answer in answers if self._unsure(answer)] or answers)

    def _opinions(
        self, segment: Segment, asked: Mapping[tuple[Span, Model], Sequence[Question]]
    ) -> dict[Span, dict[str, Answer]]:
        opinions: dict[Span, dict[str, Answer]] = {}
        failed = set()
        # Hidden before the text is cut, since half of a private value is no longer recognised.
        texts = {second: getattr(second, "mask", str)(segment.text) for second in {second for _, second in asked}}
        for ((start, end), second), questions in asked.items():
            if second in failed:
                continue
            try:
                (reading,) = second.read([replace(segment, text=texts[second][start:end])], questions)
            except ModelUnavailable as error:
                logger.warning("no second opinion: %s", error)
                failed.add(second)
                continue
            sure = {id: answer for id, answer in reading.answers.items() if not self._unsure(answer)}
            opinions.setdefault((start, end), {}).update(sure)
        return opinions
