"""Rules and routes, with their conditions parsed."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from guard_proxy.policy.expression import Expression, Has, Is, Test, tests_in
from guard_proxy.policy.faq import Faq
from guard_proxy.policy.schema import Action, RuleConfig
from guard_proxy.text.segment import Role, Stage

STRENGTH: dict[Action, int] = {"allow": 0, "flag": 1, "redact": 2, "drop": 3, "respond": 4, "block": 5}
OUTSIDERS: frozenset[Role] = frozenset(("user", "assistant", "tool"))
"""Every role but the operator's own."""

SENSITIVE_DATA = "sensitive_data"
UNREADABLE = "unreadable"
TOKEN_IDS = "token-ids"
ERROR = "guard-error"


@dataclass(frozen=True, eq=False)
class Rule:
    config: RuleConfig
    when: Expression
    faq: Faq | None = None

    @cached_property
    def name(self) -> str:
        return self.config.name

    @cached_property
    def roles(self) -> frozenset[Role]:
        if self.config.roles:
            return frozenset(self.config.roles)
        return OUTSIDERS | {"system"} if self.config.action == "redact" else OUTSIDERS

    @cached_property
    def tests(self) -> tuple[Test, ...]:
        return tuple(test for test, _ in tests_in(self.when))

    @cached_property
    def causes(self) -> tuple[Test, ...]:
        """The hazards whose presence makes the rule fire."""
        return tuple(test for test, positive in tests_in(self.when) if positive and test.per_segment)

    @cached_property
    def per_segment(self) -> bool:
        return any(test.per_segment for test in self.tests)

    @cached_property
    def asks_for(self) -> tuple[Has, ...]:
        return tuple(test for test in self.causes if isinstance(test, Has))

    @property
    def may_redact(self) -> bool:
        return "redact" in (self.config.action, self.config.on_abstain)

    @cached_property
    def redacts_all(self) -> bool:
        """It redacts all that is sensitive, and not only what it `asks_for`."""
        return not self.asks_for or any(isinstance(t, Is) and t.question.id == SENSITIVE_DATA for t in self.causes)

    def applies_at(self, stage: Stage) -> bool:
        return self.config.stage in (stage, "both")


@dataclass(frozen=True, eq=False)
class Route:
    upstream: str
    when: Expression | None = None
    skip_unsure: bool = False

    @cached_property
    def tests(self) -> tuple[Test, ...]:
        return tuple(test for test, _ in tests_in(self.when)) if self.when else ()

    @cached_property
    def hazards(self) -> tuple[Test, ...]:
        return tuple(test for test in self.tests if test.per_segment)


def tests_of(rules: Sequence[Rule], routes: Sequence[Route]) -> tuple[Test, ...]:
    return (*(test for rule in rules for test in rule.tests), *(test for route in routes for test in route.tests))
