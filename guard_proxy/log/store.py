"""Writing entries, and deleting old ones."""

import random
from collections import Counter
from collections.abc import Sequence

from guard_proxy.log import tallies
from guard_proxy.log.database import Conflict, Database
from guard_proxy.log.draft import Entry
from guard_proxy.log.entry import SECOND
from guard_proxy.log.schema import DECISION_TABLES

DAY = 24 * tallies.HOUR
_EXPIRED_AT_ONCE = 2000
_SPREAD = SECOND // 100


def write(database: Database, entries: Sequence[Entry], lost: int = 0, now: float = 0, again: bool = False) -> None:
    """All of them or none, with a count of rows that were lost. `again`: an attempt may have worked unbeknown."""
    if again and entries:
        first = entries[0].summary
        found = "SELECT 1 FROM guard_decisions WHERE id = ? AND at BETWEEN ? AND ?"
        if database.value(found, [first.id, first.at, first.at + 2 * _SPREAD]):
            return
    try:
        _insert(database, entries, lost, now)
    except Conflict:
        # A coarse clock gives many decisions the same instant. They move apart in order, and away from other writers'.
        moved = [
            entry._replace(summary=entry.summary._replace(at=entry.summary.at + shift))
            for shift, entry in enumerate(entries, random.randrange(_SPREAD))
        ]
        _insert(database, moved, lost, now)


def _insert(database: Database, entries: Sequence[Entry], lost: int, now: float) -> None:
    summaries = [entry.summary for entry in entries]
    setups = {entry.setup.id: entry.setup for entry in entries}
    counts = tallies.count(summaries) + Counter({(int(now) // tallies.MINUTE, "lost", ""): lost})
    with database.transaction():
        for id, setup in sorted(setups.items()):
            if not database.value("SELECT 1 FROM guard_setups WHERE id = ?", [id]):
                statement = "INSERT INTO guard_setups VALUES (?, ?, ?, ?) ON CONFLICT DO NOTHING"
                database.rows(statement, [id, setup.policy, setup.model, setup.body])
        database.insert("guard_decisions", summaries)
        database.insert("guard_details", [(entry.summary.at, entry.detail, entry.answers) for entry in entries])
        database.insert("guard_texts", [(entry.summary.at, entry.text) for entry in entries if entry.text])
        tallies.add(database, counts)


def expire(database: Database, now: float, keep_days: float) -> bool:
    """Delete a few of the oldest, so that no writer waits long. True if there are more to delete."""
    cutoff = max(0, int((now - keep_days * DAY) * SECOND))
    oldest = "SELECT at FROM guard_decisions WHERE at < ? ORDER BY at LIMIT 1 OFFSET ?"
    any_due = database.value(oldest, [cutoff, 0])
    until = database.value(oldest, [cutoff, _EXPIRED_AT_ONCE])
    with database.transaction():
        for table in DECISION_TABLES:
            database.rows(f"DELETE FROM {table} WHERE at < ?", [until or cutoff])
        for grain in tallies.GRAINS:
            before = max(cutoff // SECOND, int(now) - tallies.MINUTES_KEPT if grain == tallies.MINUTE else 0)
            database.rows("DELETE FROM guard_tallies WHERE grain = ? AND start <= ?", [grain, before - grain])
    if any_due and not until:
        database.scrub()
    return until is not None
