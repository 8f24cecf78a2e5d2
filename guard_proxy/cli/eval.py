"""`guard-proxy eval`: measure a policy on labelled rows."""

import argparse
import json
from pathlib import Path
from typing import get_args

from guard_proxy.cli import FAILED
from guard_proxy.cli.labelled import add_row_arguments, check_folder, progress, show
from guard_proxy.errors import InputError
from guard_proxy.evaluation.labelled import read_labelled
from guard_proxy.evaluation.measure import measure
from guard_proxy.evaluation.report import render_report
from guard_proxy.evaluation.tables import tables_of
from guard_proxy.guard import Guard
from guard_proxy.policy.load import load_policy
from guard_proxy.text.segment import Stage


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "Exit status: 0 if it was measured, 1 if an error budget was exceeded, 2 on an error."
    add_row_arguments(parser)
    parser.add_argument(
        "--report",
        "-o",
        type=Path,
        default=Path("eval.html"),
        metavar="FILE",
        help="the HTML report (default: %(default)s)",
    )
    parser.add_argument("--json", action="store_true", help="print the figures as JSON")
    parser.add_argument("--stage", choices=get_args(Stage), default="input", help="the rows are requests, or replies")


def run(args: argparse.Namespace) -> int:
    if args.report.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"{args.report}: the report's name must end in .html")
    check_folder(args.report)
    policy = load_policy(args.policy)
    dataset = read_labelled(args.rows, policy, args.stage)
    guard = Guard(policy)
    with progress(len(dataset.rows)) as bar:
        evaluation = measure(guard, dataset, args.stage, bar.update)
    if args.json:
        print(json.dumps(evaluation.to_json(), indent=2))
    else:
        show(tables_of(evaluation), evaluation.notes)
    # It quotes the rows, so it is for the user's eyes until they share it.
    args.report.touch(0o600)
    args.report.write_text(render_report(evaluation), encoding="utf-8")
    if not args.json:
        print(f"Measured {evaluation.rows:,} rows. The plots and the worst mistakes are in {args.report}")
    return FAILED if any(budget.verdict == "over" for budget in evaluation.budgets) else 0
