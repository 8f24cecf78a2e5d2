"""The pages that show the log: the overview, the list of decisions, and one decision."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple, get_args, get_type_hints

from starlette.responses import RedirectResponse, Response, StreamingResponse

from guard_proxy.errors import InputError
from guard_proxy.log.csv_export import decisions_csv
from guard_proxy.log.database import Database
from guard_proxy.log.entry import SECOND
from guard_proxy.log.exceptions import exceptions_file, is_excepted
from guard_proxy.log.logged import Logged, find, load
from guard_proxy.log.search import END_OF_TIME, Filter, everything, search
from guard_proxy.log.tallies import Timeline
from guard_proxy.policy.policy import Policy
from guard_proxy.server.console.overview import PERIODS, Overview, drift, fitting_period
from guard_proxy.server.console.visit import ROOT, Visit
from guard_proxy.server.refusal import Refusal

_CHOICES = {name: get_args(hint) for name, hint in get_type_hints(Filter).items() if get_args(hint)}


class Remedy(NamedTuple):
    """How the deciding rule can be made to spare this text."""

    file: Path | None
    """None while the rule names no file of exceptions."""
    text: str | None
    """None unless all of it was kept."""
    applied: bool


def remedy_for(logged: Logged, policy: Policy) -> Remedy | None:
    rule = logged.deciding
    if rule is None or rule.part is None or rule.action == "redact" or not logged.clause(rule):
        return None
    file, kept = exceptions_file(policy, rule.name), logged.detail.parts[rule.part].kept
    text = logged.text_of(rule.part) if kept and kept.whole else None
    return Remedy(file, text, bool(file and text and is_excepted(file, text)))


async def overview(visit: Visit) -> Response:
    limit = visit.context.guard.policy.limits.drift_share

    def read(database: Database) -> dict[str, Any]:
        key = visit.query("range") if visit.query("range") in PERIODS else fitting_period(database, visit.now)
        timeline = Timeline.read(database, visit.now, PERIODS[key].width, PERIODS[key].length)
        fired = search(database, Filter(outcome="fired", since=timeline.start * SECOND), most=6, seconds=0.03)
        return {
            "period": key,
            "overview": Overview(timeline, limit),
            "drift": drift(database, visit.now, limit),
            "recent": load(database, fired.keys),
            "empty": database.value("SELECT max(at) FROM guard_decisions") is None,
        }

    return await visit.page("overview", **await visit.with_log(read))


def _filter(visit: Visit) -> Filter:
    given: dict[str, Any] = {name: visit.query(name) for name in ("action", "rule", "upstream", "key", *_CHOICES)}
    for name, choices in _CHOICES.items():
        if given[name] not in choices:
            raise InputError(f"{name} must be one of: {', '.join(filter(None, choices))}")
    period = PERIODS.get(visit.query("range"))
    since = int(visit.now - period.width * period.length) * SECOND if period else 0
    return Filter(words=visit.query("q"), since=max(since, visit.number("since", 0)), **given)


async def decisions(visit: Visit) -> Response:
    wanted, before = _filter(visit), visit.number("before", END_OF_TIME)

    def read(database: Database) -> dict[str, Any] | Logged:
        if wanted.words and (exact := find(database, wanted.words)):
            return exact
        page = search(database, wanted, before)
        return {"found": load(database, page.keys), "resume": page.resume}

    read_back = await visit.with_log(read)
    if isinstance(read_back, Logged):
        return RedirectResponse(f"{ROOT}/decisions/{read_back.summary.id}", 303)
    return await visit.page("decisions", wanted=wanted, **read_back)


async def decisions_download(visit: Visit) -> Response:
    wanted, before = _filter(visit), visit.number("before", END_OF_TIME)
    await visit.with_log(lambda database: None)  # So that a dead database is an error, and not an empty file.

    def lines() -> Iterator[str]:
        with visit.connect() as database:
            yield from decisions_csv(everything(database, wanted, before))

    return StreamingResponse(lines(), media_type="text/csv", headers=saved_as("decisions.csv"))


def saved_as(name: str) -> dict[str, str]:
    return {"content-disposition": f'attachment; filename="{name}"'}


def named_decision(visit: Visit, database: Database) -> Logged:
    if (logged := find(database, visit.request.path_params["id"])) is None:
        raise Refusal(404, "unknown_decision", "The log has no such decision. It may have expired, or still be open.")
    return logged


async def decision(visit: Visit) -> Response:
    def read(database: Database) -> dict[str, Any]:
        logged = named_decision(visit, database)
        return {"logged": logged, "remedy": remedy_for(logged, visit.context.guard.policy)}

    return await visit.page("decision", **await visit.with_log(read))
