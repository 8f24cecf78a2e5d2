"""CSV that a spreadsheet shows as text, whatever people wrote."""

import csv
import io
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import UTC, datetime
from typing import Any

from guard_proxy.log.entry import SECOND
from guard_proxy.log.logged import Logged

_FORMULA = re.compile(r"[\t\r\n]|[\s\ufeff\u200b]*[=+\-@＝＋－＠]")
# The text comes first: there its quotation marks hold even in a spreadsheet that expects another separator.
_DECISION_COLUMNS = (
    *("text", "id", "time", "action", "mode", "rules", "unsure", "label", "key", "upstream", "status", "tokens"),
    *("guard_ms", "upstream_ms", "policy", "model"),
)


def decisions_csv(batches: Iterable[Sequence[Logged]]) -> Iterator[str]:
    yield "\ufeff" + _lines([_DECISION_COLUMNS])
    for batch in batches:
        yield _lines(map(_decision_cells, batch))


def labels_csv(rows: Sequence[Mapping[str, Any]]) -> str:
    questions = sorted({id for row in rows for id in row["labels"]})
    fields = ("text", "role", "action", "sampled", "group")
    cells = ([*map(row.get, fields), *map(row["labels"].get, questions)] for row in rows)
    return "\ufeff" + _lines([[*fields, *questions], *cells])


def _decision_cells(logged: Logged) -> Sequence[object]:
    row = logged.summary
    return (
        *(logged.text_of(logged.focus), row.id),
        datetime.fromtimestamp(row.at / SECOND, UTC).isoformat(timespec="milliseconds"),
        *(row.action, "shadow" if row.shadow else "enforce", row.rule_names, bool(row.unsure)),
        *(logged.label and logged.label.verdict, row.client_key, row.upstream, row.status, row.tokens),
        *(
            round(row.guard_ms, 2),
            row.upstream_ms and round(row.upstream_ms, 1),
            logged.setup.policy,
            logged.setup.model,
        ),
    )


def _lines(rows: Iterable[Sequence[object]]) -> str:
    lines = io.StringIO()
    csv.writer(lines, quoting=csv.QUOTE_ALL).writerows(map(_cell, row) for row in rows)
    return lines.getvalue()


def _cell(value: object) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    text = "" if value is None else "|".join(map(str, value)) if isinstance(value, list) else str(value)
    return f"'{text}" if _FORMULA.match(text) else text
