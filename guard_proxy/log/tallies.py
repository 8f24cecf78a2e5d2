"""Counts by the minute, hour and half day, kept as rows are written, so that an overview never reads the rows."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

from guard_proxy.log.database import Database
from guard_proxy.log.entry import SECOND, Summary

MINUTE, HOUR = 60, 3600
GRAINS = (MINUTE, HOUR, 12 * HOUR)
MINUTES_KEPT = 6 * HOUR
_STEPS_PER_DOUBLING = 4
_ADD = """INSERT INTO guard_tallies VALUES (?, ?, ?, ?, ?)
    ON CONFLICT (grain, start, kind, name) DO UPDATE SET count = guard_tallies.count + excluded.count"""

Counts = Counter[tuple[int, str, str]]
"""By minute, kind and name."""


def count(summaries: Iterable[Summary]) -> Counts:
    return Counter((row.at // (MINUTE * SECOND), kind, name) for row in summaries for kind, name in _marks(row))


def _marks(row: Summary) -> Iterator[tuple[str, str]]:
    yield "action", row.action
    yield "guard_ms", _step(row.guard_ms)
    if row.unsure:
        yield "unsure", ""
    if row.shadow:
        yield "shadow", ""
    if row.upstream:
        yield "upstream", row.upstream
    if row.upstream_ms is not None:
        yield "upstream_ms", _step(row.upstream_ms)
    if row.client_key:
        yield "key", row.client_key
    for name in row.rule_names:
        yield "rule", name


def _step(milliseconds: float) -> str:
    return str(round(math.log2(max(milliseconds, 0.01)) * _STEPS_PER_DOUBLING))


def add(database: Database, counts: Counts) -> None:
    totals: Counter[tuple[int, int, str, str]] = Counter()
    for (minute, kind, name), number in counts.items():
        for grain in GRAINS:
            totals[grain, minute * MINUTE // grain * grain, kind, name] += number
    # Every worker takes its locks in the same order.
    database.each(_ADD, [(*key, number) for key, number in sorted(totals.items())])


def percentile(steps: Mapping[str, int], share: float) -> float | None:
    """In milliseconds, to within 9%."""
    rank = share * sum(steps.values())
    for step in sorted(steps, key=int):
        rank -= steps[step]
        if rank <= 0:
            return float(2 ** (int(step) / _STEPS_PER_DOUBLING))
    return None


@dataclass(frozen=True)
class Timeline:
    """Counts in equal bins of time, the last of which holds the present."""

    start: int
    width: int
    bins: list[defaultdict[str, Counter[str]]]
    """Each by kind, and then by name."""

    @classmethod
    def read(cls, database: Database, now: float, width: int, length: int) -> "Timeline":
        start = (int(now) // width + 1 - length) * width
        timeline = cls(start, width, [defaultdict(Counter) for _ in range(length)])
        statement = "SELECT start, kind, name, count FROM guard_tallies WHERE grain = ? AND start >= ? AND start < ?"
        grain = max(grain for grain in GRAINS if width % grain == 0)
        for moment, kind, name, number in database.rows(statement, [grain, start, start + width * length]):
            timeline.bins[(moment - start) // width][kind][name] += number
        return timeline

    def total(self, kind: str) -> Counter[str]:
        total: Counter[str] = Counter()
        for counts in self.bins:
            total.update(counts[kind])
        return total

    def sums(self, kind: str) -> list[int]:
        return [counts[kind].total() for counts in self.bins]
