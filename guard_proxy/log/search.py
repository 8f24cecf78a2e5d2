"""Finding decisions, newest first, in a bounded time however large the log is."""

import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal, NamedTuple

from guard_proxy.log.database import Database
from guard_proxy.log.logged import Logged, load
from guard_proxy.log.setup import Setups

END_OF_TIME = 2**63 - 1
_FIRST_STRETCH = 1000
_EXPORTED_AT_ONCE = 500
_OUTCOMES = {
    "unsure": "d.unsure > 0",
    "guessed": "d.unsure > 0 AND d.unsure = 1",  # SQLite takes the index only if its condition is repeated.
    "fired": "d.action <> 'allow' AND d.unsure <> 1",
}


@dataclass(frozen=True)
class Filter:
    words: str = ""
    """In the text, or in the name of a rule that fired."""
    action: str = ""
    rule: str = ""
    upstream: str = ""
    key: str = ""
    outcome: Literal["", "unsure", "guessed", "fired"] = ""
    label: Literal["", "right", "wrong", "none"] = ""
    since: int = 0

    def conditions(self, database: Database) -> Iterator[tuple[str, list[object]]]:
        for column, wanted in (("action", self.action), ("upstream", self.upstream), ("client_key", self.key)):
            if wanted:
                yield f"d.{column} = ?", [wanted]
        if self.rule:
            yield "replace(d.rules, ?, '') <> d.rules", [f",{self.rule},"]
        if self.outcome:
            yield _OUTCOMES[self.outcome], []
        if self.label == "none":
            yield "NOT EXISTS (SELECT 1 FROM guard_labels l WHERE l.at = d.at)", []
        elif self.label:
            yield "EXISTS (SELECT 1 FROM guard_labels l WHERE l.at = d.at AND l.verdict = ?)", [self.label]
        if self.words:
            in_rules, pattern = database.containing("d.rules", self.words)
            in_text, _ = database.containing("(SELECT t.text FROM guard_texts t WHERE t.at = d.at)", self.words)
            yield f"({in_rules} OR {in_text})", [pattern, pattern]


class Page(NamedTuple):
    keys: list[int]
    resume: int | None
    """What to pass as `before` to go on. None when nothing older is left."""


def search(database: Database, wanted: Filter, before: int = END_OF_TIME, most: int = 50, seconds: float = 0.2) -> Page:
    """Reads back in growing stretches until it has `most`, reaches the start, or has used up its seconds."""
    conditions = list(wanted.conditions(database))
    where = " AND ".join(["d.at < ?", "d.at >= ?", *(condition for condition, _ in conditions)])
    values = [value for _, given in conditions for value in given]
    statement = f"SELECT d.at FROM guard_decisions d WHERE {where} ORDER BY d.at DESC LIMIT ?"
    edge = "SELECT at FROM guard_decisions WHERE at < ? AND at >= ? ORDER BY at DESC LIMIT 1 OFFSET ?"
    keys: list[int] = []
    deadline, stretch = time.monotonic() + seconds, _FIRST_STRETCH
    while True:
        started = time.monotonic()
        floor = database.value(edge, [before, wanted.since, stretch])
        keys += [
            key for (key,) in database.rows(statement, [before, floor or wanted.since, *values, most + 1 - len(keys)])
        ]
        if len(keys) > most:
            return Page(keys[:most], keys[most - 1])
        if floor is None or time.monotonic() >= deadline:
            return Page(keys, floor)
        before = floor
        if time.monotonic() - started < seconds / 10:
            stretch *= 2


def everything(database: Database, wanted: Filter, before: int = END_OF_TIME) -> Iterator[list[Logged]]:
    """All that the filter lets through, a few at a time."""
    setups, page = Setups(database), Page([], before)
    while page.resume is not None:
        page = search(database, wanted, page.resume, _EXPORTED_AT_ONCE)
        yield load(database, page.keys, setups)
