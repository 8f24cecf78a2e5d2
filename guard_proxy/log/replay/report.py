"""What a new policy would change, over the whole log."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import groupby
from typing import Any, Literal, NamedTuple

from guard_proxy.guard import Guard
from guard_proxy.log.database import Database
from guard_proxy.log.entry import Detail
from guard_proxy.log.replay.replayer import Replayer, Stored
from guard_proxy.log.replay.worlds import Result
from guard_proxy.log.search import END_OF_TIME
from guard_proxy.log.setup import Setup, Setups

_AT_ONCE = 1000
_UNSENT = ("block", "respond")
_NEXT = """SELECT d.setup, d.at, d.stage, d.tokens, e.detail, e.answers, t.text
    FROM guard_decisions d JOIN guard_details e ON e.at = d.at AND e.at >= ? AND e.at < ?
    LEFT JOIN guard_texts t ON t.at = d.at AND t.at >= ? AND t.at < ? WHERE d.at >= ? AND d.at < ? ORDER BY d.at"""


class Change(NamedTuple):
    what: Literal["action", "upstream"]
    before: str
    after: str


@dataclass
class Report:
    total: int = 0
    changed: int = 0
    untold: int = 0
    """Their outcome depends on something that the log does not hold."""
    changes: Counter[Change] = field(default_factory=Counter)
    unknown: Counter[str] = field(default_factory=Counter)
    """By what was missing."""
    examples: dict[Change, list[int]] = field(default_factory=dict)
    """The keys of the newest decisions."""
    fired_before: Counter[str] = field(default_factory=Counter)
    fired_after: Counter[str] = field(default_factory=Counter)
    labelled: Counter[tuple[str, str]] = field(default_factory=Counter)
    """By verdict, and by whether the decision is `changed`, the `same` or `untold`."""
    notes: Counter[str] = field(default_factory=Counter)
    """Reasons for caution, each with the number of decisions that it concerns."""


def replay(
    database: Database,
    guard: Guard,
    since: int = 0,
    reread: bool = False,
    examples: int = 3,
    progress: Callable[[int], object] = lambda count: None,
) -> Report:
    """Compares what each policy decides, whether or not it is in shadow."""
    report, setups = Report(), Setups(database)
    verdicts = dict(database.rows("SELECT at, verdict FROM guard_labels"))
    replayers: dict[str, Replayer] = {}
    # With no upstreams of its own, a policy is served with --upstream, and says nothing of where requests go.
    routed = bool(guard.policy.upstreams)
    for batch in _batches(database, since):
        for id, group in groupby(sorted(batch, key=lambda row: row[0]), lambda row: row[0]):
            rows = list(group)
            replayer = replayers[id] = replayers.get(id) or Replayer(guard, setups[id], reread)
            results = replayer.replay([Stored(row[4], row[5], row[2], row[3], row[6]) for row in rows])
            for row, (detail, result) in zip(rows, results, strict=True):
                fate = _count(report, row[1], detail, result, routed, examples)
                if verdict := verdicts.get(row[1]):
                    report.labelled[verdict, fate] += 1
            for note in _cautions(setups[id], replayer.new, guard, reread):
                report.notes[note] += len(rows)
        report.total += len(batch)
        progress(len(batch))
    return report


def _batches(database: Database, since: int) -> Iterator[list[tuple[Any, ...]]]:
    # The end is fixed first, since a busy server may write as fast as this reads.
    until = min((database.value("SELECT max(at) FROM guard_decisions") or 0) + 1, END_OF_TIME)
    edge = "SELECT at FROM guard_decisions WHERE at >= ? ORDER BY at LIMIT 1 OFFSET ?"
    while since < until:
        end = min(database.value(edge, [since, _AT_ONCE]) or until, until)
        yield database.rows(_NEXT, [since, end] * 3)
        since = end


def _count(report: Report, key: int, detail: Detail, result: Result, routed: bool, examples: int) -> str:
    for name, _, _, _, reply, *_ in detail.rules:
        report.fired_before[name] += not reply
    for name in result.rules:
        report.fired_after[name] += 1
    if detail.omitted:
        report.notes["had more parts than the log keeps, and were judged without their oldest"] += 1
    change = None
    if len(result.actions) == 1 and detail.action not in result.actions:
        change = Change("action", detail.action, *result.actions)
    elif len(result.actions) > 1 or (len(result.upstreams) > 1 and detail.action not in _UNSENT):
        report.untold += 1
        report.unknown.update(result.unknown)
        return "untold"
    elif routed and detail.route not in result.upstreams and detail.action not in _UNSENT:
        change = Change("upstream", detail.route, *result.upstreams)
    if change is None:
        return "same"
    report.changed += 1
    report.changes[change] += 1
    newest = report.examples.setdefault(change, [])
    newest.append(key)
    del newest[: max(0, len(newest) - examples)]
    return "changed"


def _cautions(old: Setup, new: Setup, guard: Guard, reread: bool) -> Iterator[str]:
    if old.base_model != new.base_model and not reread:
        yield f"were answered by another model ({old.base_model}); --reread asks the new one, where text was kept"
    if old.retrieved != new.retrieved:
        yield "were split by other `retrieved` markers, and were judged as they were split then"
    if guard.policy.needs["output"].rules:
        yield "may have had a reply: the proxy does not log replies, so output rules were not tried on them"
