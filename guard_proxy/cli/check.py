"""`guard-proxy check`: screen a text, or a JSON Lines file of them."""

import argparse
import sys
from collections import Counter
from collections.abc import Iterator
from contextlib import nullcontext
from pathlib import Path
from typing import Any, BinaryIO, cast, get_args

import orjson
from rich.console import Console
from tqdm import tqdm

from guard_proxy.cli import ERROR, FAILED
from guard_proxy.cli.show import show_decision
from guard_proxy.errors import InputError
from guard_proxy.guard import Guard
from guard_proxy.policy.decision import Decision
from guard_proxy.policy.load import load_policy
from guard_proxy.policy.rules import STRENGTH
from guard_proxy.text.segment import Role, Stage

_STOPPED = ("block", "drop")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "Exit status: 0 if nothing was blocked or dropped, 1 if something was, 2 on an error."
    given = parser.add_mutually_exclusive_group(required=True)
    given.add_argument("text", nargs="?", metavar="TEXT", help='the text; "-" reads standard input')
    given.add_argument(
        "--file",
        "--jsonl",
        metavar="FILE",
        help='JSON Lines, each with "text" or "messages"; "-" reads standard input. Prints one decision a line',
    )
    parser.add_argument("--policy", metavar="FILE", help="the policy (default: the packaged one)")
    parser.add_argument("--json", action="store_true", help="print the decision as JSON")
    parser.add_argument("--role", choices=get_args(Role), help="who wrote the text (default: user)")
    parser.add_argument("--stage", choices=get_args(Stage), default="input", help="a request, or a reply")


def run(args: argparse.Namespace) -> int:
    policy = load_policy(args.policy)
    if args.file is not None:
        with nullcontext(sys.stdin.buffer) if args.file == "-" else Path(args.file).open("rb") as lines:
            return _check_lines(Guard(policy), lines, args)
    text = _standard_input() if args.text == "-" else args.text
    if text.endswith(".jsonl") and len(text) < 256 and Path(text).is_file():
        raise InputError(f"to screen the rows in {text}, and not its name, write: guard-proxy check --file {text}")
    decision = Guard(policy).check(text, role=args.role, stage=args.stage, all_answers=True)
    if args.json:
        _print(decision.to_json())
    else:
        show_decision(Console(), decision)
    return FAILED if decision.action in _STOPPED else 0


def _standard_input() -> str:
    try:
        return sys.stdin.buffer.read().decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError(f"standard input is not UTF-8 text (at byte {error.start})") from None


def _print(body: dict[str, Any]) -> None:
    sys.stdout.buffer.write(orjson.dumps(body, option=orjson.OPT_APPEND_NEWLINE))
    sys.stdout.buffer.flush()


def _check_lines(guard: Guard, lines: BinaryIO, args: argparse.Namespace) -> int:
    """A bad line is reported in its place, and the rest go on."""
    name = "standard input" if args.file == "-" else args.file
    counts: Counter[str] = Counter()
    for number, line in _numbered(lines, None if args.file == "-" else Path(args.file).stat().st_size):
        try:
            row = _row(line)
            decision = _check_row(guard, row, args)
        except InputError as error:
            counts["error"] += 1
            tqdm.write(f"guard-proxy: {name}:{number}: {error}", file=sys.stderr)
            _print({"line": number, "error": str(error)})
        else:
            counts[decision.action] += 1
            _print({"line": number, **({"row_id": row["id"]} if "id" in row else {}), **decision.to_json()})
    summary = ", ".join(f"{counts[kind]:,} {kind}" for kind in (*STRENGTH, "error") if counts[kind])
    print(f"{counts.total():,} row{'s' * (counts.total() != 1)}" + (f": {summary}" if summary else ""), file=sys.stderr)
    return ERROR if counts["error"] else FAILED if any(counts[action] for action in _STOPPED) else 0


def _numbered(lines: BinaryIO, size: int | None) -> Iterator[tuple[int, bytes]]:
    # Decisions that scroll by on the same terminal are progress enough.
    with tqdm(total=size, unit="B", unit_scale=True, delay=1, leave=False, disable=sys.stdout.isatty() or None) as bar:
        for number, line in enumerate(lines, 1):
            if line.strip():
                yield number, line
            bar.update(len(line))


def _row(line: bytes) -> dict[str, Any]:
    try:
        row = orjson.loads(line.decode("utf-8-sig"))
    except UnicodeDecodeError:
        raise InputError("not UTF-8 text; save the file as UTF-8, and unpack it if it is compressed") from None
    except orjson.JSONDecodeError as error:
        raise InputError(f"not a line of JSON: {error.msg} at column {error.colno}") from None
    if isinstance(row, str):
        return {"text": row}
    if not isinstance(row, dict) or (row.get("text") is None) == (row.get("messages") is None):
        raise InputError('a row needs either "text" or "messages"')
    if not isinstance(row.get("text"), str) and not isinstance(row.get("messages"), list):
        raise InputError('"text" must be a string, and "messages" a list')
    return row


def _check_row(guard: Guard, row: dict[str, Any], args: argparse.Namespace) -> Decision:
    role = str(row.get("role") or "").strip().lower() or args.role
    stage = cast(Stage, str(row.get("stage") or "").strip().lower() or args.stage)
    if row.get("text") is None:
        return guard.check(row["messages"], stage=stage, all_answers=True)
    return guard.check(row["text"], role=cast(Role | None, role), stage=stage, all_answers=True)
