"""What each output rule must see of a text before that text may be released."""

import functools
from collections.abc import Callable
from dataclasses import dataclass

from guard_proxy.policy.expression import (
    FALSE,
    TRUE,
    UNSURE,
    Has,
    Is,
    Matches,
    Measured,
    Named,
    Test,
    Truth,
    certain,
    tests_in,
)
from guard_proxy.policy.policy import Policy
from guard_proxy.policy.rules import SENSITIVE_DATA, Rule

_STOPPING = frozenset({"block", "drop", "redact"})


@dataclass(frozen=True, slots=True)
class Watch:
    """For one rule that can stop text. With nothing set, it needs nothing held back."""

    name: str
    patterns: tuple[Matches, ...] = ()
    kinds: frozenset[str] = frozenset()
    """A match of a pattern, or a finding of one of these kinds, is a hit: the rule is asked before it is released."""
    patient: bool = False
    """A hit does not settle it, so from the first hit on the text waits for its end."""
    sentences: bool = False
    """A model reads the text, and can fire it with no hit."""
    whole: bool = False
    """It can fire on what the text lacks."""
    opening: bool = False
    """It can fire before there is any text."""

    @property
    def reads_text(self) -> bool:
        return bool(self.patterns or self.kinds or self.sentences or self.whole)


@functools.lru_cache(maxsize=128)
def watches(policy: Policy, tool: str | None) -> tuple[Watch, ...]:
    """Flags and rules in shadow stop nothing, so they read the text once it has gone by."""
    if policy.mode == "shadow":
        return ()
    rules = (rule for rule in policy.needs["output"].rules if rule.config.mode == "enforce")
    stopping = (rule for rule in rules if _STOPPING & {rule.config.action, rule.config.on_abstain})
    return tuple(filter(None, (_watch(policy, rule, tool) for rule in stopping if "assistant" in rule.roles)))


def _watch(policy: Policy, rule: Rule, tool: str | None) -> Watch | None:
    def supposing(content: Callable[[Test], Truth]) -> Truth:
        def judge(test: Test) -> Truth:
            if not test.per_segment:
                return UNSURE
            return (
                certain(tool is not None and (tool in test.names) != test.excluded)
                if isinstance(test, Named)
                else content(test)
            )

        return rule.when.truth(judge)

    if supposing(lambda _: UNSURE) is FALSE:
        return None
    content = {test: sign for test, sign in tests_in(rule.when) if test.per_segment and not isinstance(test, Named)}
    located = [test for test, positive in content.items() if positive and isinstance(test, Matches | Has)]
    negated = not all(content.values()) or any(isinstance(test, Measured) for test in rule.tests)
    without_a_hit = supposing(lambda test: FALSE if test in located else UNSURE) is not FALSE
    kinds = frozenset[str]().union(*(test.kinds for test in located if isinstance(test, Has)))
    actions = _STOPPING & {rule.config.action, rule.config.on_abstain}
    if ("redact" in actions and rule.redacts_all) or any(map(_is_sensitive_data, rule.causes)):
        kinds |= policy.sensitive_kinds
    if actions == {"redact"} and not negated and without_a_hit:
        # Only findings are replaced, but whether they are may turn on any other part of the text.
        local = all(_is_sensitive_data(test) or isinstance(test, Has) for test in content)
        return Watch(rule.name, kinds=kinds, patient=not local)
    at_once = supposing(lambda _: FALSE) is not FALSE
    best = supposing(lambda _: TRUE)
    return Watch(
        rule.name,
        patterns=tuple(test for test in located if isinstance(test, Matches)),
        kinds=kinds,
        patient=negated or any(supposing(_only(test)) < best for test in located),
        sentences=without_a_hit and len(content) > len(located),
        whole=(without_a_hit and negated) or (at_once and "drop" in actions),
        opening=at_once and not negated,
    )


def _only(true: Test) -> Callable[[Test], Truth]:
    return lambda test: TRUE if test is true else FALSE


def _is_sensitive_data(test: Test) -> bool:
    return isinstance(test, Is) and test.question.id == SENSITIVE_DATA
