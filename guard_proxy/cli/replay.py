"""`guard-proxy replay`: what a new policy would change in the decision log."""

import argparse
import re
import time
from pathlib import Path
from typing import Any

import orjson
from pydantic import SecretStr
from rich.console import Console
from rich.table import Table
from rich.text import Text

from guard_proxy.cli import FAILED
from guard_proxy.cli.labelled import progress
from guard_proxy.cli.show import excerpt
from guard_proxy.errors import InputError
from guard_proxy.guard import Guard
from guard_proxy.log.entry import SECOND
from guard_proxy.log.logged import Logged, load
from guard_proxy.log.replay.report import Change, Report, replay
from guard_proxy.log.schema import open_log
from guard_proxy.policy.load import load_policy
from guard_proxy.policy.logging import LogConfig

_UNITS = {"m": 60, "h": 3600, "d": 86400}
_MOST_EXAMPLES = 1000


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("policy", type=Path, help="the new policy")
    parser.add_argument("--log", help="a SQLite file or a postgresql:// URL (default: the log that the policy names)")
    parser.add_argument("--since", type=_age, metavar="AGE", help="only recent decisions: 90m, 24h, 7d")
    parser.add_argument("--examples", type=int, default=3, metavar="N", help="decisions shown for each kind of change")
    parser.add_argument("--reread", action="store_true", help="ask the model again, where text was kept (slow)")
    parser.add_argument("--json", action="store_true", help="print JSON")
    parser.add_argument("--fail-on-change", action="store_true", help="exit with 1 unless all is sure to stay the same")


def run(args: argparse.Namespace) -> int:
    policy = load_policy(args.policy)
    config = _log_named(args.log) if args.log else policy.log
    if not config.url and not config.file.is_file():
        raise InputError(
            f"{config.file}: there is no decision log here. Serve some traffic first, or name it with --log"
        )
    since = max(0, int((time.time() - args.since) * SECOND)) if args.since else 0
    with open_log(config) as database:
        guard, most = Guard(policy), min(max(args.examples, 0), _MOST_EXAMPLES)
        with progress(database.value("SELECT count(*) FROM guard_decisions WHERE at >= ?", [since])) as bar:
            report = replay(database, guard, since, args.reread, most, bar.update)
        examples = {change: load(database, keys[::-1]) for change, keys in report.examples.items()}
    if args.json:
        print(orjson.dumps(_as_json(report, examples), option=orjson.OPT_INDENT_2).decode())
    else:
        _show(Console(highlight=False, markup=False, emoji=False, soft_wrap=True), report, examples)
    return FAILED if args.fail_on_change and (report.changed or report.untold) else 0


def _age(text: str) -> float:
    if not (match := re.fullmatch(r"(\d{1,9}(?:\.\d+)?) ?([mhd])", text.strip().lower())):
        raise argparse.ArgumentTypeError("give minutes, hours or days, such as 90m, 24h or 7d")
    return float(match[1]) * _UNITS[match[2]]


def _log_named(name: str) -> LogConfig:
    if name.startswith(("postgresql://", "postgres://")):
        return LogConfig(url=SecretStr(name))
    if "://" in name:
        raise InputError("--log takes a SQLite file's name or a postgresql:// URL")
    return LogConfig(path=Path(name).expanduser().absolute())


def _as_json(report: Report, examples: dict[Change, list[Logged]]) -> dict[str, Any]:
    return {
        "decisions": report.total,
        "changed": report.changed,
        "cannot_tell": report.untold,
        "changes": [
            change._asdict() | {"count": count, "examples": [logged.summary.id for logged in examples[change]]}
            for change, count in report.changes.most_common()
        ],
        "unknown": dict(report.unknown.most_common()),
        "rules": {name: {"before": before, "after": after} for name, before, after in _rules(report)},
        "labelled": {
            verdict: {fate: report.labelled[verdict, fate] for fate in ("changed", "same", "untold")}
            for verdict in ("wrong", "right")
        },
        "notes": [f"{count} {note}" for note, count in report.notes.items()],
    }


def _rules(report: Report) -> list[tuple[str, int, int]]:
    names = sorted(report.fired_before + report.fired_after)
    return [(name, report.fired_before[name], report.fired_after[name]) for name in names]


def _show(console: Console, report: Report, examples: dict[Change, list[Logged]]) -> None:
    if not report.total:
        return console.print("The log has no decisions to replay.")
    same = report.total - report.changed - report.untold
    headline = f"{report.changed:,} would change, {same:,} stay the same, {report.untold:,} cannot be told"
    console.print(Text.assemble(f"{report.total:,} decisions replayed: ", (headline, "bold")))
    for change, count in report.changes.most_common():
        subject = "upstream " if change.what == "upstream" else ""
        console.print(
            f"\n{subject}{change.before} -> {change.after}: {count:,} ({count / report.total:.1%})", style="bold"
        )
        for logged in examples[change]:
            verdict = f" [labelled {logged.label.verdict}]" if logged.label else ""
            console.print(f"  {logged.summary.id}{verdict}  {excerpt(logged.text_of(logged.focus) or '', 70)}".rstrip())
    if report.untold:
        console.print(f"\ncannot tell without the text: {report.untold:,}", style="bold")
        for name, count in report.unknown.most_common():
            console.print(f"  {count:,} need {name}")
        console.print("  `log: {text: redacted}` keeps text, other than system prompts. --reread asks new questions.")
    if rules := _rules(report):
        table = Table("rule", box=None, header_style="dim", pad_edge=False)
        for heading in ("fired", "would fire"):
            table.add_column(heading, justify="right")
        for name, before, after in rules:
            table.add_row(Text(name), f"{before:,}", f"{after:,}", style="" if before == after else "bold")
        console.print("", table, sep="\n", soft_wrap=False)
    for verdict in ("wrong", "right"):
        if total := sum(count for (given, _), count in report.labelled.items() if given == verdict):
            console.print(f"Labelled {verdict}: {report.labelled[verdict, 'changed']:,} of {total:,} would change.")
    for note, count in report.notes.items():
        console.print(f"Note: {count:,} {note}.", style="yellow")
    return None
