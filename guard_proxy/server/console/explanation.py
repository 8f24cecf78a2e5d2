"""Why a decision came out as it did, in the terms that its page shows. Pure."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from guard_proxy.log.entry import LoggedRule
from guard_proxy.log.logged import Logged
from guard_proxy.log.setup import Clause, Gate
from guard_proxy.policy.expression import FALSE
from guard_proxy.policy.stretches import merged
from guard_proxy.questions.types import Question

_MASK = re.compile(r"(<[A-Z][A-Z_]+>)")
_SNIPPET, _LEAD = 160, 30
_MOST_OPTIONS = 3


class Gauge(NamedTuple):
    test: str
    gate: Gate
    p: float
    truth: str
    unfamiliar: bool


class Reason(NamedTuple):
    clause: Clause | None
    fired: LoggedRule | None
    gauges: list[Gauge]


class Piece(NamedTuple):
    text: str
    fired: bool
    mask: bool


class Said(NamedTuple):
    """One answer: its likeliest options, or for a noul the probability of yes."""

    question: Question
    options: list[tuple[str, float]]
    alarming: bool
    unfamiliar: bool
    model: str | None


def fired_reasons(logged: Logged) -> list[Reason]:
    ordered = sorted(logged.detail.rules, key=lambda rule: rule is not logged.deciding)
    return [
        Reason(clause := logged.clause(rule), rule, _gauges(logged, clause, [rule.part]) if not rule.reply else [])
        for rule in ordered
    ]


def quiet_reasons(logged: Logged) -> list[Reason]:
    """The rules that read some part and did not fire, each where it came nearest."""
    fired, parts = {rule.name for rule in logged.detail.rules}, logged.detail.parts
    reasons = []
    for clause in logged.setup.rules:
        read: list[int | None] = [
            index for index, part in enumerate(parts) if part.shape.role in clause.roles and not part.shape.history
        ]
        if clause.name not in fired and read and logged.summary.stage in clause.stages:
            reasons.append(Reason(clause, None, _gauges(logged, clause, read)))
    return sorted(reasons, key=lambda reason: -max((each.p for each in reason.gauges if each.gate.decisive), default=0))


def route_reasons(logged: Logged) -> list[Reason]:
    routes = logged.setup.routes if logged.summary.stage == "input" else ()
    return [Reason(clause, None, _gauges(logged, clause, [*range(len(logged.detail.parts))])) for clause in routes]


def _gauges(logged: Logged, clause: Clause | None, parts: list[int | None]) -> list[Gauge]:
    gauges = []
    for gate in clause.gates if clause else ():
        weighed = [(weight, part) for part in parts if (weight := logged.weigh(gate, part))]
        if weighed:
            (p, truth), part = max(weighed, key=lambda each: each[0][::-1])
            question = logged.setup.known[gate.question]
            unfamiliar = logged.is_unfamiliar(part if question.hazard else logged.detail.subject, question.id)
            gauges.append(Gauge(_worded(question, gate.indexes), gate, p, truth.name.lower(), unfamiliar))
    return gauges


def _worded(question: Question, indexes: tuple[int, ...]) -> str:
    id, options = question.id, question.options
    if question.type == "noul":
        return id if indexes == (1,) else f"not {id}"
    if question.type == "score" and indexes and indexes == tuple(range(indexes[0], len(options))):
        return f"{id} ≥ {indexes[0]}"
    others = [option for index, option in enumerate(options) if index not in indexes]
    if len(others) == 1:
        return f"{id} ≠ {others[0]}"
    return f"{id} = {' | '.join(options[index] for index in indexes)}"


def pieces(logged: Logged, part: int) -> Iterator[Piece]:
    """A part's text, cut where a rule's mark or a mask begins and ends."""
    kept, text = logged.detail.parts[part].kept, logged.text
    if not kept or not text:
        return
    done = kept.start
    marks = merged((rule.mark[0], rule.mark[1]) for rule in logged.detail.rules if rule.part == part and rule.mark)
    for start, end in (*marks, (kept.end, kept.end)):
        for stretch, fired in ((text[done:start], False), (text[start:end], True)):
            for index, piece in enumerate(_MASK.split(stretch) if kept.masked else [stretch]):
                if piece:
                    yield Piece(piece, fired, mask=index % 2 == 1)
        done = end


def snippet(logged: Logged) -> str | None:
    """A line of the text, from just before where the deciding rule fired."""
    if (text := logged.text_of(logged.focus)) is None or not (kept := logged.detail.parts[logged.focus].kept):
        return None
    mark = logged.deciding and logged.deciding.mark
    start = mark[0] - kept.start - _LEAD if mark and mark[0] - kept.start > 2 * _LEAD else 0
    return ("… " if start or kept.cut_before else "") + text[start : start + _SNIPPET]


def answers(logged: Logged) -> Iterator[Said]:
    """Hazards for the part in focus, and traits for the message that they are read from."""
    for question in logged.setup.questions:
        part = logged.focus if question.hazard or logged.detail.subject is None else logged.detail.subject
        if (probabilities := logged.probabilities(part, question.id)) is None:
            continue
        ranked = sorted(zip(question.options, probabilities, strict=True), key=lambda each: -each[1])
        options = [("yes", probabilities[1])] if question.type == "noul" else ranked[:_MOST_OPTIONS]
        gates = (gate for clause in logged.setup.rules for gate in clause.gates if gate.question == question.id)
        alarming = (
            question.hazard
            and ranked[0][0] != question.options[0]
            and any((weight := logged.weigh(gate, part)) and weight[1] is not FALSE for gate in gates)
        )
        model = logged.detail.parts[part].models.get(question.id)
        yield Said(question, options, alarming, logged.is_unfamiliar(part, question.id), model)


def option_name(question: Question, option: str) -> str:
    """`yes` for `true`, and `2 serious` for a level that is described as `serious: ...`."""
    if question.type == "noul":
        return {"true": "yes", "false": "no"}.get(option, option)
    name, colon, _ = question.descriptions[question.options.index(option)].partition(":")
    return f"{option} {name}" if question.type == "score" and colon and len(name) < 16 else option


def best_option(logged: Logged, part: int, question: Question) -> str:
    """What the form of answers starts from: the label so far, or else the model's own answer."""
    if logged.label and logged.label.part == part and (options := logged.label.answers.get(question.id)):
        return options[0]
    probabilities = list(logged.probabilities(part, question.id) or [1])
    return question.options[probabilities.index(max(probabilities))]
