"""The pages and forms through which people say whether decisions were right."""

from typing import Any

import orjson
from starlette.responses import Response

from guard_proxy.errors import InputError
from guard_proxy.log import labels
from guard_proxy.log.csv_export import labels_csv
from guard_proxy.log.database import Database
from guard_proxy.log.exceptions import add_exception
from guard_proxy.log.logged import load
from guard_proxy.log.search import Filter, search
from guard_proxy.server.console.browsing import named_decision, remedy_for, saved_as
from guard_proxy.server.console.visit import ROOT, Visit

_QUEUE = 12
_DRAWN_AT_ONCE = 50


async def review(visit: Visit) -> Response:
    def read(database: Database) -> dict[str, Any]:
        keys = search(database, Filter(outcome="guessed", label="none"), most=_QUEUE, seconds=0.08).keys
        for action in ("block", "drop", "flag"):
            if len(keys) < _QUEUE:
                wanted = Filter(action=action, outcome="fired", label="none")
                keys += search(database, wanted, most=_QUEUE - len(keys), seconds=0.04).keys
        return {"queue": load(database, keys), "totals": labels.totals(database)}

    return await visit.page("review", **await visit.with_log(read))


async def sample(visit: Visit) -> Response:
    def read(database: Database) -> dict[str, Any]:
        return {"logged": labels.next_drawn(database), "totals": labels.totals(database)}

    return await visit.page("sample", drawn_at_once=_DRAWN_AT_ONCE, **await visit.with_log(read))


async def draw(visit: Visit) -> Response:
    if not await visit.with_log(lambda database: labels.draw(database, _DRAWN_AT_ONCE)):
        raise InputError(
            "No decision with text is left to draw. Text is kept where the policy has `log: {text: redacted}`."
        )
    return visit.back(f"{ROOT}/sample")


async def label(visit: Visit) -> Response:
    def write(database: Database) -> str:
        logged = named_decision(visit, database)
        match visit.form.get("verdict"):
            case "right" | "wrong" as verdict:
                labels.save(database, logged, labels.implied(logged, verdict))
            case "answers":
                given = {name.removeprefix("answer."): value for name, value in visit.form.items()}
                labels.save(database, logged, labels.stated(logged, given))
            case "clear":
                labels.save(database, logged, None)
            case _:
                raise InputError("verdict must be right, wrong, answers or clear")
        return logged.summary.id

    return visit.back(f"{ROOT}/decisions/{await visit.with_log(write)}")


async def exception(visit: Visit) -> Response:
    def write(database: Database) -> str:
        logged = named_decision(visit, database)
        remedy, wrong = remedy_for(logged, visit.context.guard.policy), labels.implied(logged, "wrong")
        if not (remedy and remedy.file and remedy.text and (row := labels.row_of(logged, wrong))):
            raise InputError(
                'An exception takes the whole text, and a rule with `and not similar_to("exceptions.jsonl")`.'
            )
        add_exception(remedy.file, row)
        if not (logged.label and logged.label.explicit):
            labels.save(database, logged, wrong)
        return logged.summary.id

    return visit.back(f"{ROOT}/decisions/{await visit.with_log(write)}")


async def labels_as_json_lines(visit: Visit) -> Response:
    def read(database: Database) -> bytes:
        return b"".join(orjson.dumps(row) + b"\n" for row in labels.labelled_rows(database))

    return Response(await visit.with_log(read), media_type="application/jsonl", headers=saved_as("labels.jsonl"))


async def labels_as_csv(visit: Visit) -> Response:
    table = await visit.with_log(lambda database: labels_csv(list(labels.labelled_rows(database))))
    return Response(table, media_type="text/csv", headers=saved_as("labels.csv"))
