"""Labels: what a person's "right" or "wrong" says of each question, and the rows that are made of them."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import orjson

from guard_proxy.errors import InputError
from guard_proxy.log.database import Database
from guard_proxy.log.logged import Label, Logged, Verdict, load
from guard_proxy.log.setup import Gate, Setups
from guard_proxy.policy.expression import FALSE
from guard_proxy.policy.rules import SENSITIVE_DATA
from guard_proxy.policy.schema import Action
from guard_proxy.questions.types import Question

_AT_ONCE = 500
_UNANSWERED = """FROM guard_sample s
    WHERE NOT EXISTS (SELECT 1 FROM guard_labels l WHERE l.at = s.at AND l.explicit = 1)"""


def implied(logged: Logged, verdict: Verdict) -> Label:
    """No more than follows from the verdict: a missed attack, for one, does not say which question was wrong."""
    part, rule = logged.focus, logged.deciding
    clause = rule and logged.clause(rule)
    action: Action | None = None
    claims: list[tuple[Gate, bool]] = []
    if rule is None and verdict == "right":
        action, claims = "allow", [(gate, False) for gate in _gates(logged, part) if gate.decisive]
    elif clause and verdict == "right":
        weighed = [(logged.weigh(gate, part), gate) for gate in clause.gates if gate.cause]
        likely = [(weight[0], gate) for weight, gate in weighed if weight and weight[1] is not FALSE]
        claims = [(max(likely, key=lambda each: each[0])[1], True)] if likely else []
        action = clause.action
    elif clause:
        causes = [gate for gate in clause.gates if gate.cause]
        claims = [(gate, False) for gate in causes if gate.decisive or len(causes) == 1]
        action = "allow" if len(logged.detail.rules) == 1 else None
    answers: dict[str, list[str]] = {}
    for gate, holds in claims:
        question = logged.setup.known[gate.question]
        if question.hazard or part == logged.detail.subject:
            fitting = [option for index, option in enumerate(question.options) if (index in gate.indexes) == holds]
            answers[question.id] = [option for option in answers.get(question.id, fitting) if option in fitting]
    return Label(verdict, part, {id: options for id, options in answers.items() if options}, action, False)


def asked_part(logged: Logged) -> int:
    """In the random sample, which part is labelled must not depend on what the model said."""
    return logged.newest if logged.drawn else logged.focus


def asked(logged: Logged) -> list[Question]:
    """The questions that the policy put to that part."""
    ids = dict.fromkeys(gate.question for gate in _gates(logged, asked_part(logged)))
    if asked_part(logged) == logged.detail.subject:
        ids |= {rule.faq: None for rule in logged.setup.rules if rule.faq}
    return [logged.setup.known[id] for id in ids]


def stated(logged: Logged, given: Mapping[str, str]) -> Label:
    """From an answer to each question. The decision was right if every test came out as those answers say."""
    part, answers = asked_part(logged), {}
    for question in asked(logged):
        if (option := given.get(question.id)) not in question.options:
            raise InputError(f"{question.id} must be one of: {', '.join(question.options)}")
        answers[question.id] = [option]
    agreed = (
        (weight[1] is not FALSE)
        == (logged.setup.known[gate.question].options.index(given[gate.question]) in gate.indexes)
        for gate in _gates(logged, part)
        if (weight := logged.weigh(gate, part))
    )
    return Label("right" if all(agreed) else "wrong", part, answers, None, True)


def _gates(logged: Logged, part: int) -> Iterator[Gate]:
    if not logged.detail.parts:
        return
    role, setup = logged.detail.parts[part].shape.role, logged.setup
    for clause in (
        *(rule for rule in setup.rules if role in rule.roles and logged.summary.stage in rule.stages),
        *setup.routes,
    ):
        for gate in clause.gates:
            if setup.known[gate.question].hazard or part == logged.detail.subject:
                yield gate


def save(database: Database, logged: Logged, label: Label | None) -> None:
    with database.transaction():
        if label is None:
            database.rows("DELETE FROM guard_labels WHERE at = ?", [logged.summary.at])
            return
        answers = orjson.dumps(label.answers).decode()
        database.rows(
            """INSERT INTO guard_labels VALUES (?, ?, ?, ?, ?, ?) ON CONFLICT (at) DO UPDATE SET
            verdict = excluded.verdict, part = excluded.part, answers = excluded.answers, action = excluded.action,
            explicit = excluded.explicit""",
            [logged.summary.at, label.verdict, label.part, answers, label.action, int(label.explicit)],
        )


def draw(database: Database, count: int) -> int:
    """Add decisions to the random sample, and say how many. Each that has text is as likely, labelled or not."""
    statement = """SELECT at FROM guard_decisions WHERE has_text = 1 AND at NOT IN (SELECT at FROM guard_sample)
        ORDER BY random() LIMIT ?"""
    keys = database.rows(statement, [count])
    with database.transaction():
        last = database.value("SELECT coalesce(max(turn), 0) FROM guard_sample")
        rows = [(key, turn) for turn, (key,) in enumerate(keys, last + 1)]
        database.each("INSERT INTO guard_sample VALUES (?, ?) ON CONFLICT DO NOTHING", rows)
    return len(keys)


def next_drawn(database: Database) -> Logged | None:
    keys = database.rows(f"SELECT s.at {_UNANSWERED} ORDER BY s.turn LIMIT 1")
    return next(iter(load(database, [key for (key,) in keys])), None)


class Totals(NamedTuple):
    right: int
    wrong: int
    with_text: int
    drawn: int
    waiting: int
    """Drawn, and not yet answered."""


def totals(database: Database) -> Totals:
    verdicts = dict(database.rows("SELECT verdict, count(*) FROM guard_labels GROUP BY verdict"))
    return Totals(
        verdicts.get("right", 0),
        verdicts.get("wrong", 0),
        database.value(
            "SELECT count(*) FROM guard_labels l WHERE (SELECT has_text FROM guard_decisions WHERE at = l.at) = 1"
        ),
        database.value("SELECT count(*) FROM guard_sample"),
        database.value(f"SELECT count(*) {_UNANSWERED}"),
    )


def labelled_rows(database: Database) -> Iterator[dict[str, Any]]:
    """As `calibrate`, `eval` and `train` read them.

    A drawn row counts as sampled only if all that were drawn before it have been answered: a sample with the hard
    cases left out is not random.
    """
    gap = database.value(f"SELECT min(s.turn) {_UNANSWERED}")
    sampled = {key for key, turn in database.rows("SELECT at, turn FROM guard_sample") if gap is None or turn < gap}
    keys, setups = [key for (key,) in database.rows("SELECT at FROM guard_labels ORDER BY at")], Setups(database)
    for start in range(0, len(keys), _AT_ONCE):
        for logged in load(database, keys[start : start + _AT_ONCE], setups):
            if logged.label and (row := row_of(logged, logged.label)):
                yield row | {"sampled": logged.summary.at in sampled and _is_as_sent(logged, logged.label.part)}


def _is_as_sent(logged: Logged, part: int) -> bool:
    """Which part is labelled, and which piece of it was kept, owe nothing to the model."""
    kept = logged.detail.parts[part].kept
    return part == logged.newest and kept is not None and kept.whole


def row_of(logged: Logged, label: Label) -> dict[str, Any] | None:
    """None where the text was not kept."""
    if (text := logged.text_of(label.part)) is None:
        return None
    part = logged.detail.parts[label.part]
    # What made it sensitive is no longer in a masked text.
    masked = bool(part.kept and part.kept.masked)
    labels = {
        id: _value(logged.setup.known[id], options)
        for id, options in label.answers.items()
        if not (masked and id == SENSITIVE_DATA)
    }
    row = {"text": text, "role": part.shape.role, "labels": labels, "sampled": False, "group": logged.summary.id}
    return row | {"action": label.action} if label.action and not (masked and label.action == "redact") else row


def _value(question: Question, options: Iterable[str]) -> Any:
    values = [
        option == "true" if question.type == "noul" else int(option) if question.type == "score" else option
        for option in options
    ]
    return values[0] if len(values) == 1 else values
