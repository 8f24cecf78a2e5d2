"""The policy and model behind a decision, stored once: enough to explain and replay it after both have changed."""

import hashlib
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import get_args

import orjson
from pydantic import TypeAdapter

from guard_proxy.calibration.profile import Calibration
from guard_proxy.calibration.scaling import Scaling
from guard_proxy.errors import PolicyError
from guard_proxy.log.database import Database
from guard_proxy.policy.expression import FALSE, TRUE, UNSURE, Has, Is, Matches, SimilarTo, Test
from guard_proxy.policy.policy import Policy
from guard_proxy.policy.rules import Rule
from guard_proxy.policy.schema import Action
from guard_proxy.policy.thresholds import Thresholds
from guard_proxy.questions.types import Question
from guard_proxy.text.segment import Stage


@dataclass(frozen=True)
class Gate:
    """A test of a question: false below `low`, true above `high`."""

    question: str
    indexes: tuple[int, ...]
    low: float
    high: float
    cause: bool = False
    """Its being true makes its rule truer."""
    decisive: bool = False
    """Its being true is enough for its rule, exceptions aside."""


@dataclass(frozen=True)
class Clause:
    """A rule, or a route by the name of its upstream."""

    name: str
    when: str
    gates: tuple[Gate, ...]
    action: Action = "allow"
    roles: tuple[str, ...] = ()
    stages: tuple[str, ...] = ("input",)
    faq: str | None = None
    """The question whose answer picks its response."""


@dataclass(frozen=True)
class Setup:
    policy: str
    model: str
    source: str
    questions: tuple[Question, ...]
    """A block of probabilities has each one's options in this order, and NaN where it was not answered."""
    rules: tuple[Clause, ...]
    routes: tuple[Clause, ...]
    checks: tuple[str, ...]
    finders: str
    retrieved: str
    base_model: str
    """The model under the user's calibration."""
    temperatures: dict[str, float | None]
    """What that calibration did to each question; None where it cannot be undone."""

    @classmethod
    def of(cls, policy: Policy, thresholds: Thresholds, model: str) -> "Setup":
        own = own_calibration(policy, model)
        scalings = {id: scaling_of(own, question) for id, question in policy.known.items()} if own else {}
        written = [route.when or "" for route in policy.config.routes]
        return cls(
            policy=policy.digest,
            model=model,
            source=policy.source,
            questions=tuple(policy.known.values()),
            rules=tuple(_rule(rule, thresholds) for rule in policy.rules),
            routes=tuple(
                Clause(route.upstream, when, _gates(route.tests, thresholds))
                for route, when in zip(policy.routes, written, strict=False)
            ),
            checks=tuple(map(check_name, checks_of(policy))),
            finders=_digest(policy.entities.model_dump_json(exclude={"key"}).encode()),
            retrieved=repr(policy.config.retrieved),
            base_model=own.model if own else model.partition("+escalate")[0],
            temperatures={
                id: None if scaling.binning_map else scaling.temperature_of(policy.known[id])
                for id, scaling in scalings.items()
            },
        )

    @cached_property
    def body(self) -> str:
        return _SETUP.dump_json(self).decode()

    @cached_property
    def id(self) -> str:
        return _digest(self.body.encode())

    @cached_property
    def known(self) -> dict[str, Question]:
        return {question.id: question for question in self.questions}

    @cached_property
    def columns(self) -> dict[str, slice]:
        columns, start = {}, 0
        for question in self.questions:
            columns[question.id] = slice(start, start := start + len(question.options))
        return columns

    @cached_property
    def width(self) -> int:
        return sum(len(question.options) for question in self.questions)


_SETUP = TypeAdapter(Setup)


class Setups(dict[str, Setup]):
    """By id, each read when it is first wanted."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def __missing__(self, id: str) -> Setup:
        self[id] = _SETUP.validate_json(self._database.value("SELECT body FROM guard_setups WHERE id = ?", [id]))
        return self[id]


def checks_of(policy: Policy) -> list[Test]:
    """The tests that take the text itself, whose outcomes are therefore kept."""
    return [test for test in policy.tests if isinstance(test, Matches | SimilarTo) or _has_value(test)]


def check_name(test: Test) -> str:
    """Equal for two checks that agree on every text."""
    if isinstance(test, SimilarTo):
        return f"similar_to {_file_digest(test.path)}"
    if isinstance(test, Has):
        return f"has {_digest(orjson.dumps([sorted(test.kinds), sorted(test.values or ())]))}"
    assert isinstance(test, Matches)
    return f"matches {test.pattern}"


def own_calibration(policy: Policy, model: str) -> Calibration | None:
    """The policy's calibration file, if it is still the one that this model version was made with."""
    if path := policy.config.model.calibration:
        with suppress(PolicyError):
            calibration = Calibration.load(path)
            if calibration.digest in model:
                return calibration
    return None


def scaling_of(calibration: Calibration, question: Question) -> Scaling:
    fit = calibration.fits.get(question.id)
    return fit.scaling if fit and fit.options == question.options else calibration.pooled


def _has_value(test: Test) -> bool:
    return isinstance(test, Has) and test.values is not None


def _rule(rule: Rule, thresholds: Thresholds) -> Clause:
    config, stages = rule.config, tuple(filter(rule.applies_at, get_args(Stage)))
    return Clause(
        rule.name,
        config.when or "",
        _gates(rule.tests, thresholds, rule),
        config.action,
        tuple(sorted(rule.roles)),
        stages,
        rule.faq.question.id if rule.faq else None,
    )


def _gates(tests: Iterable[Test], thresholds: Thresholds, rule: Rule | None = None) -> tuple[Gate, ...]:
    return tuple(
        Gate(
            test.question.id,
            test.indexes,
            *thresholds.bands[test],
            cause=rule is not None and (test in rule.causes or _decides(test, rule)),
            decisive=rule is not None and _decides(test, rule),
        )
        for test in tests
        if isinstance(test, Is)
    )


def _decides(test: Test, rule: Rule) -> bool:
    return (
        rule.when.truth(lambda each: TRUE if each is test else FALSE if isinstance(each, SimilarTo) else UNSURE) is TRUE
    )


def _file_digest(path: Path) -> str:
    files = sorted(path.iterdir()) if path.is_dir() else [path]
    return _digest(b"".join(file.read_bytes() for file in files if file.is_file()))


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:12]
