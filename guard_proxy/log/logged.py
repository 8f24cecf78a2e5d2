"""A decision as it is read back from the log."""

import math
from array import array
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple

import orjson

from guard_proxy.log.database import Database
from guard_proxy.log.draft import Entry
from guard_proxy.log.entry import Detail, LoggedRule, Summary
from guard_proxy.log.setup import Clause, Gate, Setup, Setups
from guard_proxy.policy.expression import FALSE, TRUE, UNSURE, Truth
from guard_proxy.policy.rules import STRENGTH
from guard_proxy.policy.schema import Action

Verdict = Literal["right", "wrong"]


class Label(NamedTuple):
    verdict: Verdict
    part: int
    """The part that the rest is about."""
    answers: dict[str, list[str]]
    """By question, the options that may be the true one."""
    action: Action | None
    """What the policy should do with that part, where the verdict settles it."""
    explicit: bool
    """A person gave the answers one by one. Otherwise they are what the verdict implies."""


@dataclass(frozen=True)
class Logged:
    summary: Summary
    detail: Detail
    numbers: Sequence[float]
    text: str | None
    setup: Setup
    label: Label | None = None
    drawn: bool = False
    """It is in the random sample."""

    @classmethod
    def of(cls, entry: Entry, label: Label | None = None, drawn: bool = False) -> "Logged":
        return cls(
            entry.summary, Detail.load(entry.detail), array("d", entry.answers), entry.text, entry.setup, label, drawn
        )

    @cached_property
    def deciding(self) -> LoggedRule | None:
        """The rule that a label is about: one that stopped new text, else one that was unsure, else the strongest."""
        parts = self.detail.parts
        return max(
            (rule for rule in self.detail.rules if not rule.reply and rule.action != "allow"),
            key=lambda rule: (
                rule.part is None or not parts[rule.part].shape.history,
                max(STRENGTH[rule.action], STRENGTH["redact"]),
                STRENGTH[rule.action] <= STRENGTH["redact"] and rule.outcome == "abstained",
                STRENGTH[rule.action],
                rule.outcome == "matched",
            ),
            default=None,
        )

    @cached_property
    def newest(self) -> int:
        """The part that the request was sent for: the last of its current turn."""
        parts = self.detail.parts
        ranks = [(bool(p.place), p.shape.role != "system", not p.shape.history, p.chars > 0) for p in parts]
        return max(range(len(parts)), key=lambda index: (ranks[index], index), default=0)

    @property
    def focus(self) -> int:
        """The part that best explains the decision."""
        return self.newest if self.deciding is None or self.deciding.part is None else self.deciding.part

    def clause(self, rule: LoggedRule) -> Clause | None:
        return next((clause for clause in self.setup.rules if clause.name == rule.name), None)

    def text_of(self, part: int) -> str | None:
        kept = self.detail.parts[part].kept if part < len(self.detail.parts) else None
        return self.text[kept.start : kept.end] if kept and self.text else None

    def probabilities(self, part: int | None, question: str) -> Sequence[float] | None:
        block = self.detail.parts[part].answers if part is not None and part < len(self.detail.parts) else None
        if block is None or question not in self.setup.columns:
            return None
        start = block * self.setup.width
        found = self.numbers[start : start + self.setup.width][self.setup.columns[question]]
        return None if math.isnan(found[0]) else found

    def is_unfamiliar(self, part: int | None, question: str) -> bool:
        return part is not None and question in self.detail.parts[part].shape.unfamiliar.split(",")

    def weigh(self, gate: Gate, part: int | None) -> tuple[float, Truth] | None:
        """The probability of a test, and how it came out. A trait is read from its own message, whatever `part` is."""
        if not self.setup.known[gate.question].hazard:
            part = self.detail.subject
        if (probabilities := self.probabilities(part, gate.question)) is None:
            return None
        p = sum(probabilities[index] for index in gate.indexes)
        unsure = gate.low <= p <= gate.high or self.is_unfamiliar(part, gate.question)
        return p, UNSURE if unsure else TRUE if p > gate.high else FALSE


def load(database: Database, keys: Sequence[int], setups: Setups | None = None) -> list[Logged]:
    """In the order given, less those that have expired."""
    if not keys:
        return []
    setups = Setups(database) if setups is None else setups
    statement = f"""SELECT d.*, e.detail, e.answers, t.text, s.turn, l.verdict, l.part, l.answers, l.action, l.explicit
        FROM guard_decisions d JOIN guard_details e ON e.at = d.at LEFT JOIN guard_texts t ON t.at = d.at
        LEFT JOIN guard_labels l ON l.at = d.at LEFT JOIN guard_sample s ON s.at = d.at
        WHERE d.at IN ({", ".join("?" * len(keys))})"""
    found = {}
    for *columns, detail, answers, text, turn, verdict, part, given, action, explicit in database.rows(statement, keys):
        summary = Summary._make(columns)
        label = Label(verdict, part, orjson.loads(given), action, bool(explicit)) if verdict else None
        entry = Entry(summary, detail, answers, text, setups[summary.setup])
        found[summary.at] = Logged.of(entry, label, turn is not None)
    return [found[key] for key in keys if key in found]


def find(database: Database, id: str) -> Logged | None:
    keys = database.rows("SELECT at FROM guard_decisions WHERE id = ? LIMIT 1", [id]) if id.isprintable() else []
    return next(iter(load(database, [key for (key,) in keys])), None)
