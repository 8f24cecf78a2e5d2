"""`guard-proxy calibrate`: fit temperatures, thresholds and error budgets to labelled rows."""

import argparse
import json
import os
import sys
from pathlib import Path

from guard_proxy.calibration.profile import Calibration
from guard_proxy.cli import FAILED
from guard_proxy.cli.labelled import add_row_arguments, check_folder, progress, show
from guard_proxy.errors import InputError, PolicyError
from guard_proxy.evaluation.fitting import ask
from guard_proxy.evaluation.labelled import read_labelled
from guard_proxy.evaluation.summary import budgets_asked, summarise
from guard_proxy.guard import Guard
from guard_proxy.policy.load import load_policy
from guard_proxy.policy.policy import Policy


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "Exit status: 0 if the file was written, 1 if there are too few rows for a budget, 2 on an error."
    add_row_arguments(parser)
    parser.add_argument(
        "--output",
        "--out",
        "-o",
        type=Path,
        metavar="FILE",
        help="default: the file that the policy names, or calibration.json",
    )
    for option, default, help in (
        ("--max-false-alarm", None, "check this budget on every labelled yes-or-no question, as well as the policy's"),
        ("--max-miss", None, "likewise"),
        ("--target-error", None, "the error rate to aim at among sure answers (default: half that among all)"),
        ("--max-abstentions", 0.25, "the most rows that a fitted threshold may abstain on (default: %(default)s)"),
    ):
        parser.add_argument(option, type=_share, default=default, metavar="SHARE", help=help)
    parser.add_argument("--binning", action="store_true", help="after the temperature, also fit histogram binning")


def run(args: argparse.Namespace) -> int:
    policy = load_policy(args.policy)
    output = args.output or policy.config.model.calibration or Path("calibration.json")
    _check_output(output)
    dataset = read_labelled(args.rows, policy)
    model = Guard(policy.without_calibration()).panel
    with progress(len(dataset.rows)) as bar:
        answers = ask(model, policy.known, dataset, bar.update)
    options = {"target_error": args.target_error, "max_abstentions": args.max_abstentions, "binning": args.binning}
    calibration = answers.fit(**options)
    budgets = budgets_asked(policy, answers, args.max_false_alarm, args.max_miss)
    summary = summarise(policy, answers, calibration, budgets, args.binning)
    show(summary.tables, [*dataset.notes, *summary.notes])
    if summary.shortfalls:
        print(*summary.shortfalls, "Nothing was written.", sep="\n", file=sys.stderr)
        return FAILED
    calibration.save(output)
    print(f"Wrote {output}, for the model {calibration.model}.", *_next_steps(policy, output, args), sep="\n")
    return 0


def _share(text: str) -> float:
    try:
        share = float(text.removesuffix("%")) / (100 if text.endswith("%") else 1)
    except ValueError:
        share = 0
    if not 0 < share < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a share between 0 and 1, such as 0.01 or 1%")
    return share


def _check_output(path: Path) -> None:
    check_folder(path)
    if path.exists() and path.stat().st_size:
        try:
            Calibration.load(path)
        except PolicyError:
            raise InputError(f"{path} holds something other than a calibration; remove it, or name another") from None


def _next_steps(policy: Policy, output: Path, args: argparse.Namespace) -> list[str]:
    lines, named = [], policy.config.model.calibration
    if named is None or named.resolve() != output.resolve():
        beside = os.path.relpath(output, Path(args.policy or ".").parent)
        where = "your policy" if args.policy else "a policy (`guard-proxy init` writes one)"
        lines += [f"To use it, put this in {where}:", "  model:", f"    calibration: {json.dumps(beside)}"]
    if args.max_false_alarm or args.max_miss:
        lines.append("A budget takes effect once it is in the policy's `thresholds`.")
    return lines
