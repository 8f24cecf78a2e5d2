"""`guard-proxy test`: run the tests that policies hold."""

import argparse
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

from guard_proxy.cli import ERROR, FAILED
from guard_proxy.cli.show import excerpt
from guard_proxy.errors import GuardProxyError, InputError
from guard_proxy.guard import Guard
from guard_proxy.policy.decision import Decision
from guard_proxy.policy.lint import warnings_of
from guard_proxy.policy.load import load_policy
from guard_proxy.policy.schema import CaseConfig


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "Exit status: 0 if all pass, 1 if a test fails, 2 if a policy does not load."
    parser.add_argument(
        "policies", nargs="*", metavar="FILE", help="policies, or folders of them (default: policy.yaml if it is here)"
    )
    parser.add_argument("--policy", action="append", default=[], metavar="FILE", help="the same, as an option")
    parser.add_argument("--strict", action="store_true", help="fail on warnings too")


def run(args: argparse.Namespace) -> int:
    named = [file for given in (*args.policies, *args.policy) for file in _files(Path(given))]
    here = Path("policy.yaml")
    files: Sequence[Path | None] = named or ([here] if here.exists() else [None])
    return max(_test(file, args.strict) for file in files)


def _files(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    if files := sorted(file for file in path.iterdir() if file.suffix.lower() in (".yaml", ".yml")):
        return files
    raise InputError(f"{path} holds no .yaml file")


def _test(file: Path | None, strict: bool) -> int:
    try:
        policy = load_policy(file)
        warnings = [f"{policy.locate(each.where)}: warning: {each}" for each in warnings_of(policy)]
        failures = list(failures_of(Guard(policy)))
    except GuardProxyError as error:
        print(error, file=sys.stderr)
        return ERROR
    for line in (*warnings, *failures):
        print(line)
    counts = f"{len(policy.config.tests) - len(failures)} passed, {len(failures)} failed"
    print(f"{policy.source}: {counts}" + (f", {len(warnings)} to look at" if warnings else ""))
    return FAILED if failures or (strict and warnings) else 0


def failures_of(guard: Guard) -> Iterator[str]:
    """A message for each of the policy's tests that fails."""
    for index, case in enumerate(guard.policy.config.tests):
        title = f'{guard.policy.locate(("tests", index))}: FAIL "{excerpt(case.name or case.text or "messages", 60)}"'
        try:
            given = case.text if case.text is not None else case.messages or []
            decision = guard.check(given, role=case.role, stage=case.stage, model=case.model, key=case.key)
        except InputError as error:
            yield f"{title}: {error}"
            continue
        if differences := list(_differences(case, decision)):
            fired = ", ".join(f"{rule.name} ({rule.action}, {rule.outcome})" for rule in decision.rules)
            yield f"{title}: {'; '.join(differences)}\n    rules that fired: {fired or 'none'}"


def _differences(case: CaseConfig, decision: Decision) -> Iterator[str]:
    if decision.error:
        yield decision.error
    for what, expected, got in (
        ("action", case.action, decision.action),
        ("upstream", case.upstream, decision.upstream),
    ):
        if expected not in (None, got):
            yield f"expected the {what} {expected}, got {got}"
    fired = {rule.name for rule in decision.rules}
    yield from (f"expected the rule {name} to fire" for name in case.rules or () if name not in fired)
