"""What the overview shows."""

from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from guard_proxy.log.database import Database
from guard_proxy.log.entry import SECOND
from guard_proxy.log.tallies import HOUR, MINUTE, Timeline, percentile
from guard_proxy.policy.rules import STRENGTH
from guard_proxy.server.console import charts
from guard_proxy.server.drift import Drift

ACTIONS = tuple(sorted(STRENGTH, key=STRENGTH.__getitem__, reverse=True))
_MOST_UPSTREAMS = 4
_RECENT = 500


class Period(NamedTuple):
    name: str
    width: int
    length: int


PERIODS = {
    "1h": Period("last hour", MINUTE, 60),
    "6h": Period("last 6 hours", 5 * MINUTE, 72),
    "24h": Period("last 24 hours", HOUR, 24),
    "7d": Period("last 7 days", 3 * HOUR, 56),
    "30d": Period("last 30 days", 12 * HOUR, 60),
}


def fitting_period(database: Database, now: float) -> str:
    """A day, unless the log is younger than that or has been quiet for longer."""
    first, last = (database.value(f"SELECT {end}(at) FROM guard_decisions") for end in ("min", "max"))
    age = max(min(now - first / SECOND, 23 * HOUR), now - last / SECOND) if first else 0
    return next((key for key, period in PERIODS.items() if age <= period.width * (period.length - 1)), "30d")


def drift(database: Database, now: float, limit: float) -> float | None:
    """The share of recent decisions that were unsure, over all workers, if it is a sign of drift."""
    recent = Drift()
    statement = "SELECT unsure FROM guard_decisions WHERE at > ? ORDER BY at DESC LIMIT ?"
    for (unsure,) in database.rows(statement, [int(now - 24 * HOUR) * SECOND, _RECENT]):
        recent.observe(bool(unsure))
    return recent.share if recent.update(limit) else None


@dataclass(frozen=True)
class Overview:
    timeline: Timeline
    drift_share: float

    @cached_property
    def actions(self) -> Counter[str]:
        return self.timeline.total("action")

    @property
    def total(self) -> int:
        return self.actions.total()

    @cached_property
    def volumes(self) -> list[int]:
        return self.timeline.sums("action")

    @cached_property
    def unsure_shares(self) -> list[float | None]:
        counts = zip(self.timeline.sums("unsure"), self.volumes, strict=True)
        return [unsure / total if total else None for unsure, total in counts]

    @cached_property
    def upstreams(self) -> list[tuple[str, int]]:
        return self.timeline.total("upstream").most_common()

    def latency(self, kind: str, share: float) -> float | None:
        return percentile(self.timeline.total(kind), share)

    def latencies(self, share: float) -> list[float | None]:
        return [percentile(counts["guard_ms"], share) for counts in self.timeline.bins]

    @property
    def actions_chart(self) -> charts.Chart:
        return charts.stacked({name: [counts["action"][name] for counts in self.timeline.bins] for name in ACTIONS})

    @property
    def unsure_chart(self) -> charts.Chart:
        return charts.lines({"flag": self.unsure_shares}, min(1, 1.2 * self.drift_share))

    @property
    def latency_chart(self) -> charts.Chart:
        return charts.lines({"c1": self.latencies(0.99), "c0": self.latencies(0.5)}, 1)

    @property
    def routes_chart(self) -> charts.Chart:
        """Past the busiest few, the upstreams are one series."""
        names = [name for name, _ in self.upstreams]
        groups = [*([name] for name in names[:_MOST_UPSTREAMS]), names[_MOST_UPSTREAMS:]]
        return charts.stacked(
            {
                f"c{number}": [sum(counts["upstream"][name] for name in group) for counts in self.timeline.bins]
                for number, group in enumerate(groups)
            }
        )
