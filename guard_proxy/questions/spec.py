"""Questions in Laya's shape, `{type, instructions, criteria}`, and back."""

import json
from collections.abc import Mapping
from typing import Any

from guard_proxy.errors import InputError
from guard_proxy.questions.types import Question

NOUL_OPTIONS = ("false", "true")
_NOUL_MEANINGS = {"false": "the answer is no", "true": "the answer is yes"}


def question_from_spec(id: str, spec: Mapping[str, Any], hazard: bool = False) -> Question:
    """Check a question and put it in the form that models take. Raises InputError."""
    if not isinstance(spec, Mapping):
        raise InputError(f'question "{id}" must be a mapping of type, instructions and criteria')
    kind = spec.get("type")
    if kind not in ("noul", "choice", "score"):
        raise InputError(f'question "{id}": type must be noul, choice or score, not {kind!r}')
    try:
        described = {"noul": _noul, "choice": _choice, "score": _score}[kind](spec.get("criteria"))
    except InputError as error:
        raise InputError(f'question "{id}": {error}') from None
    descriptions = tuple(as_text(description) for description in described.values())
    return Question(id, kind, as_text(spec.get("instructions")), tuple(described), descriptions, hazard)


def spec_of(question: Question) -> dict[str, Any]:
    spec: dict[str, Any] = {"type": question.type, "instructions": question.instructions}
    if question.type == "score":
        spec["criteria"] = list(question.descriptions)
    elif question.type == "choice" or any(question.descriptions):
        spec["criteria"] = dict(zip(question.options, question.descriptions, strict=True))
    return spec


def render_options(q: Question | Mapping[str, Any]) -> list[str]:
    """One line for each option, as a model that reads words is shown them.

    Takes a Question, a spec, or Laya's short form `{"t": type, "crit": criteria}`.
    """
    if not isinstance(q, Question):
        q = question_from_spec("q", {"type": q["t"], "criteria": q.get("crit")} if "t" in q else q)
    described = list(zip(q.options, q.descriptions, strict=True))
    if q.type == "noul":
        return [f"{option}: {text or _NOUL_MEANINGS[option]}" for option, text in described]
    if q.type == "score":
        return [f"level {option}: {text}" for option, text in described]
    return [f"{option}: {text}" if text else option for option, text in described]


def as_text(value: Any) -> str:
    """A state, instructions or a description, any of which may be any JSON value."""
    if value is None:
        return ""
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)


def _noul(criteria: Any) -> dict[str, Any]:
    if criteria is None:
        return dict.fromkeys(NOUL_OPTIONS)
    given = {str(key).lower(): value for key, value in criteria.items()} if isinstance(criteria, Mapping) else None
    if given is None or not given.keys() <= set(NOUL_OPTIONS):
        raise InputError('the criteria of a noul may describe only "true" and "false"')
    return {option: given.get(option) for option in NOUL_OPTIONS}


def _choice(criteria: Any) -> dict[str, Any]:
    if not isinstance(criteria, Mapping | list | tuple) or not criteria:
        raise InputError("a choice needs criteria: a list of labels, or a mapping from label to description")
    pairs = criteria.items() if isinstance(criteria, Mapping) else ((label, None) for label in criteria)
    described = {str(label): description for label, description in pairs}
    if len(described) < len(criteria):
        raise InputError("two options have the same label")
    return described


def _score(criteria: Any) -> dict[str, Any]:
    if not isinstance(criteria, list | tuple) or not criteria:
        raise InputError("a score needs criteria: a list that describes each level, lowest first")
    return {str(level): description for level, description in enumerate(criteria)}
