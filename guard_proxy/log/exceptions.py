"""The files of exceptions that rules name with `not similar_to("file")`."""

import os
from pathlib import Path
from typing import Any

import orjson

from guard_proxy.errors import InputError
from guard_proxy.policy.expression import SimilarTo, tests_in
from guard_proxy.policy.policy import Policy
from guard_proxy.rows import read_rows


def exceptions_file(policy: Policy, rule_name: str) -> Path | None:
    """The JSON Lines file whose rows this rule spares."""
    tests = (each for rule in policy.rules if rule.name == rule_name for each in tests_in(rule.when))
    spared = (test.path for test, positive in tests if isinstance(test, SimilarTo) and not positive)
    return next((path for path in spared if path.suffix.lower() == ".jsonl"), None)


def is_excepted(path: Path, text: str) -> bool:
    return path.exists() and any(row.text == text for row in read_rows(path))


def add_exception(path: Path, row: dict[str, Any]) -> None:
    """In one appending write, so that two workers lose nothing of each other's. Raises InputError."""
    if is_excepted(path, row["text"]):
        return
    try:
        with open(path, "a+b", buffering=0, opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            size = file.seek(0, os.SEEK_END)
            file.seek(max(0, size - 1))
            line = (b"" if file.read(1) in b"\n" else b"\n") + orjson.dumps(row) + b"\n"
            if file.write(line) < len(line):
                file.truncate(size)  # Half a row would keep the policy from loading.
                raise InputError(f"cannot add to {path}: the disk is full")
    except OSError as error:
        raise InputError(f"cannot add to {path}: {error.strerror}") from None
