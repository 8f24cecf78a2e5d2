"""A loaded policy: checked, with its conditions parsed."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Literal

from pydantic import ValidationError

from guard_proxy.entities.config import EntitiesConfig
from guard_proxy.errors import PolicyError
from guard_proxy.policy.access import KeyConfig, LimitsConfig
from guard_proxy.policy.expression import Test
from guard_proxy.policy.logging import LogConfig
from guard_proxy.policy.mistakes import Where
from guard_proxy.policy.needs import Needs
from guard_proxy.policy.own import OwnQuestions
from guard_proxy.policy.questions import BackendConfig
from guard_proxy.policy.rules import Route, Rule, tests_of
from guard_proxy.policy.schema import Mode, PolicyConfig, ThresholdsConfig
from guard_proxy.policy.upstreams import ECHO, UpstreamConfig
from guard_proxy.questions.types import Question
from guard_proxy.text.segment import Stage


@dataclass(frozen=True, eq=False)
class Policy:
    config: PolicyConfig
    """The file's sections as they were written."""
    rules: tuple[Rule, ...]
    routes: tuple[Route, ...]
    known: Mapping[str, Question]
    """Every question that it can ask: the built-in ones, then its own."""
    own: OwnQuestions
    source: str
    digest: str
    """Changes whenever the policy, or a file that it names, does."""
    files: tuple[Path, ...]
    locate: Callable[[Where], str]
    """The file, line and column of a value, for mistakes that only the model can reveal."""

    @cached_property
    def needs(self) -> Mapping[Stage, Needs]:
        return {stage: Needs.of(stage, self.rules, self.routes) for stage in ("input", "output")}

    @cached_property
    def tests(self) -> tuple[Test, ...]:
        """Every test in every condition."""
        return tests_of(self.rules, self.routes)

    @cached_property
    def sensitive_kinds(self) -> frozenset[str]:
        """The kinds whose finding makes `sensitive_data` true."""
        return self.entities.expand(())

    @property
    def default_upstream(self) -> str:
        return next(iter(self.upstreams), ECHO)

    @property
    def unused_upstreams(self) -> set[str]:
        """Those that no route leads to, and that are no upstream's fallback."""
        routed = [route.upstream for route in self.routes] or [self.default_upstream]
        return set(self.upstreams).difference(routed, *(each.fallback for each in self.upstreams.values()))

    def with_upstream(self, url: str) -> "Policy":
        """The same rules in front of this one URL, which takes the place of the policy's upstreams."""
        try:
            relay = UpstreamConfig.relay(url)
        except ValidationError as error:
            raise PolicyError(f"--upstream: {error.errors()[0]['msg'].removeprefix('Value error, ')}") from None
        if self.routes:
            raise PolicyError(f"{self.source} has routes of its own, which --upstream would bypass; drop one of them")
        judges = {name: self.upstreams[name] for each in self.backends.values() if (name := each.upstream)}
        return replace(self, config=self.config.model_copy(update={"upstreams": {"default": relay, **judges}}))

    def without_calibration(self) -> "Policy":
        """With the model's own answers: no calibration file of the user's, and so no error budgets."""
        thresholds = self.config.thresholds
        kept = {id: least for id, own in thresholds.by_question.items() if (least := own.min_confidence) is not None}
        update = {
            "model": self.config.model.model_copy(update={"calibration": None}),
            "thresholds": ThresholdsConfig.model_validate({"min_confidence": thresholds.min_confidence, **kept}),
        }
        return replace(self, config=self.config.model_copy(update=update))

    @property
    def mode(self) -> Mode:
        return self.config.mode

    @property
    def upstreams(self) -> Mapping[str, UpstreamConfig]:
        return self.config.upstreams

    @property
    def block_style(self) -> Literal["error", "reply"]:
        return self.config.block_style

    @property
    def on_error(self) -> Literal["block", "allow"]:
        return self.config.on_error

    @property
    def on_unreadable(self) -> Literal["flag", "block", "allow"]:
        return self.config.on_unreadable

    @property
    def keys(self) -> Mapping[str, KeyConfig]:
        return self.config.keys

    @property
    def limits(self) -> LimitsConfig:
        return self.config.limits

    @property
    def log(self) -> LogConfig:
        return self.config.log

    @property
    def entities(self) -> EntitiesConfig:
        return self.own.entities

    @property
    def backends(self) -> Mapping[str, BackendConfig]:
        return self.config.backends
