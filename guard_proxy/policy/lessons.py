"""What a question is taught from: examples, keywords and patterns, gathered from the policy and its files."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError

from guard_proxy.entities.config import Patterns
from guard_proxy.errors import InputError
from guard_proxy.policy.expression import starts_harmless
from guard_proxy.policy.mistakes import Mistake, Where, unknown
from guard_proxy.policy.questions import QuestionConfig
from guard_proxy.questions.presets import email_questions, triage_questions
from guard_proxy.questions.spec import question_from_spec
from guard_proxy.questions.types import Question
from guard_proxy.rows import Row, fold_name, read_rows
from guard_proxy.text.email_text import email_text

MAX_EXAMPLES = 100_000
MAX_OPTIONS = 2_000
_PATTERNS: TypeAdapter[tuple[str, ...]] = TypeAdapter(Patterns)
_PRESETS = {"triage": triage_questions, "email": email_questions}

Labelled = tuple[str, int]
"""A text, and the index of its option."""


@dataclass(frozen=True)
class Lesson:
    question: Question
    examples: tuple[Labelled, ...] = ()
    keywords: tuple[Labelled, ...] = ()
    patterns: tuple[Labelled, ...] = ()
    otherwise: int | None = None
    likeness: float | None = None


def question_of(id: str, config: QuestionConfig, rows: Sequence[Row]) -> Question:
    """What the policy leaves out comes from the preset, or else from the labels of the examples."""
    where = ("questions", id)
    spec: dict[str, Any] = {}
    if config.preset:
        preset = _PRESETS[config.preset]()
        if id not in preset:
            raise Mistake(unknown(f"{config.preset} question", id, preset), (*where, "preset"))
        spec = preset[id]
    spec |= config.model_dump(include={"type", "instructions", "criteria"}, exclude_none=True)
    if "type" not in spec:
        raise Mistake("needs a `type`: noul, choice or score", where)
    if config.files and not any(_labels(id, rows)):
        raise Mistake(f'no row of {", ".join(config.files)} has a label for "{id}"', (*where, "examples"))
    if spec["type"] == "choice" and "criteria" not in spec:
        named = [*config.examples, *config.keywords, *config.patterns, *_labels(id, rows), config.otherwise]
        if config.hazard and any(name and fold_name(name) == "none" for name in named):
            named.insert(0, "none")
        spellings = {fold_name(name): name for name in reversed(named) if name}
        spec["criteria"] = list(dict.fromkeys(spellings[fold_name(name)] for name in named if name))
    try:
        question = question_from_spec(id, spec, config.hazard)
    except InputError as error:
        raise Mistake(str(error).removeprefix(f'question "{id}": '), where) from None
    if not 2 <= len(question.options) <= MAX_OPTIONS:
        raise Mistake(f"needs from 2 to {MAX_OPTIONS:,} options", where)
    if question.hazard and not starts_harmless(question):
        raise Mistake('the first option of a hazard is its absence: name that one "none"', where)
    return question


def lesson_of(question: Question, config: QuestionConfig, rows: Sequence[Row]) -> Lesson:
    where = ("questions", question.id)
    examples = tuple(
        dict.fromkeys([*_inline(question, config.examples, (*where, "examples")), *_filed(question, rows)])
    )
    if config.clean:
        examples = tuple((email_text(text), option) for text, option in examples)
    if len(examples) > MAX_EXAMPLES:
        raise Mistake(f"has more than {MAX_EXAMPLES:,} examples", where)
    patterns = tuple(_inline(question, config.patterns, (*where, "patterns")))
    try:
        _PATTERNS.validate_python([pattern for pattern, _ in patterns])
    except ValidationError as error:
        raise Mistake(error.errors()[0]["msg"].removeprefix("Value error, "), (*where, "patterns")) from None
    keywords = tuple(_inline(question, config.keywords, (*where, "keywords")))
    otherwise = None if config.otherwise is None else _index(question, config.otherwise, (*where, "otherwise"))
    lesson = Lesson(question, examples, keywords, patterns, otherwise, config.likeness)
    if not examples:
        # With keywords alone, to find none of a noul's is to answer no.
        return replace(lesson, otherwise=0) if question.type == "noul" and otherwise is None else lesson
    shown = {option for _, option in (*examples, *keywords, *patterns)} | {otherwise}
    for index, option in enumerate(question.options):
        if index not in shown and not (question.type == "choice" and question.descriptions[index]):
            hint = f"give some, or say `otherwise: {option}` to answer so for text that is unlike the others"
            raise Mistake(f'has no examples of "{option}"; {hint}', (*where, "examples"))
    return lesson


def rows_of(id: str, files: Sequence[Path]) -> list[Row]:
    try:
        return [_labelled(id, row) for file in files for row in read_rows(file) if row.text.strip()]
    except InputError as error:
        raise Mistake(str(error), ("questions", id, "examples")) from None


def _labelled(id: str, row: Row) -> Row:
    """A file that serves one question may call its label `label`."""
    label = row.label(id)
    return replace(row, labels={id: row.label("label") if label is None else label})


def _labels(id: str, rows: Sequence[Row]) -> Iterator[str]:
    for row in rows:
        label = row.labels[id]
        yield from (str(each).strip() for each in (label if isinstance(label, list) else [label]) if each is not None)


def _index(question: Question, option: str, where: Where) -> int:
    try:
        allowed = Row("", labels={question.id: option}).allowed(question) or ()
        return allowed.index(True)
    except ValueError:
        raise Mistake(unknown("option", option, question.options), where) from None


def _inline(question: Question, texts: Mapping[str, Sequence[str]], where: Where) -> Iterator[Labelled]:
    for option, some in texts.items():
        index = _index(question, option, (*where, option))
        yield from ((text, index) for text in some)


def _filed(question: Question, rows: Sequence[Row]) -> Iterator[Labelled]:
    """A row whose label allows several options is an example of each."""
    for row in rows:
        try:
            allowed = row.allowed(question) or ()
        except InputError as error:
            raise Mistake(str(error), ("questions", question.id, "examples")) from None
        yield from ((row.text, index) for index, fits in enumerate(allowed) if fits)
