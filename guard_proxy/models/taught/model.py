"""The models that answer taught questions: one for examples, and one for keywords alone."""

import hashlib
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Self

import numpy as np

from guard_proxy.calibration.profile import Calibration
from guard_proxy.calibration.records import softmax
from guard_proxy.models.builtin.embedder import Embedder
from guard_proxy.models.pieces import ends, merged, pieces, reading_of
from guard_proxy.models.shortlist import cached_embed_fn
from guard_proxy.models.taught.fit import TRAIT_CHARS, Embed, Fitted, texts_of
from guard_proxy.models.taught.marks import Marks
from guard_proxy.models.taught.store import fingerprint, head_for
from guard_proxy.policy.lessons import MAX_EXAMPLES, Lesson
from guard_proxy.questions.reading import Reading, Stretch
from guard_proxy.questions.types import Answer, Question
from guard_proxy.text.segment import Segment
from guard_proxy.text.unmask import unmask

_HAZARD_CHARS = 300
_SENTENCE = re.compile(r"\S(?:.{10,300}?(?:[.!?](?!\w)|[。！？]|$)|.{300})", re.MULTILINE)
_BORDER_WIDTH = 0.05
_MOST_STRETCHES = 200


class ExampleModel:
    """All of its questions share one pass of the encoder."""

    def __init__(self, name: str, taught: Iterable[tuple[Lesson, Fitted]], embed: Embed) -> None:
        self.name = name
        self.calibration = Calibration(name)
        self._embed = embed
        self._taught = {lesson.question.id: (lesson, fitted, Marks(lesson)) for lesson, fitted in taught}

    @classmethod
    def load(cls, lessons: Collection[Lesson], embedder: Embedder, trained: Path | None = None) -> Self:
        """From `trained` or the cache folder where they have the heads, and otherwise by fitting them."""
        keys = {lesson.question.id: fingerprint(lesson, embedder.name) for lesson in lessons}
        embed = cached_embed_fn(embedder.embed, MAX_EXAMPLES)
        taught = [(lesson, head_for(lesson, keys[lesson.question.id], embed, trained)) for lesson in lessons]
        return cls(_name("examples", keys), taught, embedder.embed)

    def read(self, segments: Sequence[Segment], questions: Sequence[Question]) -> list[Reading]:
        return [self._reading(segment.text, questions) for segment in segments]

    def _reading(self, text: str, questions: Sequence[Question]) -> Reading:
        embed = cached_embed_fn(self._embed, maxsize=256)
        traits = {each.id: self._answer(each, ends(text, TRAIT_CHARS), embed) for each in questions if not each.hazard}
        if not (hazards := [question for question in questions if question.hazard]):
            return Reading(traits)

        def stretch(start: int, end: int) -> Stretch:
            plain = unmask(text[start:end])
            return Stretch(start, end, {each.id: self._answer(each, plain, embed) for each in hazards})

        stretches = [stretch(*span) for span in pieces(0, len(text), _HAZARD_CHARS)]
        if len(stretches) > 1:
            # One sentence among others barely moves a piece's vector, so each is also read alone. Out of its context
            # it can only add a hit: most sentences are unlike every example, and would always abstain.
            for sentence in (stretch(*match.span()) for match in _SENTENCE.finditer(text)):
                if hits := {id: answer for id, answer in sentence.answers.items() if _is_hit(answer)}:
                    stretches.append(replace(sentence, answers=hits))
        return merged([Reading(traits), reading_of(stretches)])

    def _answer(self, question: Question, text: str, embed: Embed) -> Answer:
        lesson, fitted, marks = self._taught[question.id]
        given = texts_of([text], embed, marks)
        probabilities = softmax(fitted.head.logits(given)[0].astype(float) / fitted.temperature)
        likeness = 1.0 if given.marks.any() else float(fitted.head.likeness(given.vectors)[0])
        if lesson.otherwise is None:
            return Answer(question, tuple(probabilities.tolist()), self.name, unfamiliar=likeness < fitted.border)
        stranger = 1 / (1 + np.exp((likeness - fitted.border) / _BORDER_WIDTH))
        probabilities *= 1 - stranger
        probabilities[lesson.otherwise] += stranger
        return Answer(question, tuple(probabilities.tolist()), self.name)


class KeywordModel:
    """Reads the whole text, and needs no encoder. Options that are all named share the probability by their counts."""

    def __init__(self, lessons: Collection[Lesson]) -> None:
        self.name = _name("keywords", {lesson.question.id: fingerprint(lesson, "") for lesson in lessons})
        self.calibration = Calibration(self.name)
        self._lessons = {lesson.question.id: (lesson, Marks(lesson)) for lesson in lessons}

    def read(self, segments: Sequence[Segment], questions: Sequence[Question]) -> list[Reading]:
        return [merged([self._reading(segment.text, question) for question in questions]) for segment in segments]

    def _reading(self, text: str, question: Question) -> Reading:
        lesson, marks = self._lessons[question.id]
        counts, plain = marks.counts(text), unmask(text) if question.hazard else text
        disguised = plain != text and (marks.counts(plain) > counts).any()
        if disguised:
            counts += marks.counts(plain)
        if not counts.any() and lesson.otherwise is not None:
            counts[lesson.otherwise] = 1
        if question.hazard and counts[1:].any():
            # Harmless words must not outvote a hit.
            counts[0] = 0
        weights = counts.astype(float) if counts.any() else np.ones(len(counts))
        answer = Answer(question, tuple((weights / weights.sum()).tolist()), self.name, unfamiliar=not counts.any())
        # A disguised hit has no known place, so then the whole text offends.
        located = question.hazard and not disguised and 0 < counts[1:].sum() <= _MOST_STRETCHES
        hits = marks.find(text) if located else ()
        answers = {question.id: answer}
        return Reading(answers, tuple(Stretch(start, end, answers) for option, start, end in hits if option))


def _is_hit(answer: Answer) -> bool:
    return not answer.unfamiliar and answer.probabilities[0] < 0.5


def _name(kind: str, fingerprints: Mapping[str, str]) -> str:
    return f"{kind}-{hashlib.sha256(repr(sorted(fingerprints.items())).encode()).hexdigest()[:12]}"
