"""What rows say that the answers, and so the rules, should be."""

import difflib
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from guard_proxy.errors import InputError
from guard_proxy.policy.expression import FALSE, TRUE, UNSURE, And, Expression, Is, Judge, Not, Or, Test, Truth
from guard_proxy.policy.policy import Policy
from guard_proxy.policy.rules import STRENGTH, Rule
from guard_proxy.rows import ALSO_LABELS, Row, fold_name, read_rows
from guard_proxy.text.segment import Stage

Allowed = tuple[bool, ...]
_STRENGTH: Mapping[str, int] = {str(action): strength for action, strength in STRENGTH.items()}


@dataclass(frozen=True, slots=True)
class Labelled:
    row: Row
    allowed: Mapping[str, Allowed]
    """By question id: its labels, and what its expected action implies where it has none."""
    fires: Mapping[str, bool]
    """By rule name, as far as its expected action tells."""

    def truth(self, rule: Rule, observed: Judge) -> Truth:
        """Whether the rule should fire; UNSURE where the row does not tell. `observed` judges patterns and facts."""
        if rule.name in self.fires:
            return TRUE if self.fires[rule.name] else FALSE
        if not any(isinstance(test, Is) and test.question.id in self.allowed for test in rule.tests):
            return UNSURE
        return rule.when.truth(lambda test: self.truth_of(test) if isinstance(test, Is) else observed(test))

    def truth_of(self, test: Is) -> Truth:
        inside = {index in test.indexes for index, fits in enumerate(self.allowed.get(test.question.id, ())) if fits}
        return TRUE if inside == {True} else FALSE if inside == {False} else UNSURE


@dataclass(frozen=True, slots=True)
class Dataset:
    rows: Sequence[Labelled]
    notes: Sequence[str]
    """What was passed over, for the user to see."""


def read_labelled(paths: Iterable[Path], policy: Policy, stage: Stage = "input") -> Dataset:
    """Every row is checked here, before a model is loaded. Raises InputError."""
    known = {fold_name(id): question for id, question in policy.known.items()}
    rows, unlabelled = [], []
    strangers: Counter[str] = Counter()
    for row in (row for path in dict.fromkeys(paths) for row in read_rows(path)):
        strangers.update(name for name in row.labels if fold_name(name) not in known)
        asked = (known[key] for key in (*map(fold_name, row.labels), *ALSO_LABELS) if key in known)
        labels = {question.id: allowed for question in asked if (allowed := row.allowed(question))}
        if labels or row.action:
            rules = [rule for rule in policy.rules if reads(rule, row, stage)]
            fires = _fires(row, rules)
            rows.append(Labelled(row, _implied_labels(rules, fires) | labels, fires))
        else:
            unlabelled.append(row.place)
    notes = [_stranger(name, list(policy.known)) for name in strangers]
    if not rows:
        raise InputError(
            'no row has an "action", or a label for one of the policy\'s questions, as in '
            '{"text": "…", "labels": {"jailbreak": true}} or a column named jailbreak. ' + " ".join(notes)
        )
    if unlabelled:
        notes.append(f"Rows passed over for want of a label: {len(unlabelled):,}, the first at {unlabelled[0]}.")
    return Dataset(rows, notes)


def reads(rule: Rule, row: Row, stage: Stage) -> bool:
    return rule.applies_at(stage) and (row.role in rule.roles or not (rule.per_segment or rule.config.roles))


def _stranger(name: str, ids: list[str]) -> str:
    if fold_name(name) == "label":
        return (
            f'"{name}" does not say which question it answers, so it was passed over. Rename it to that question\'s id.'
        )
    hint = "".join(f' (is it "{near}"?)' for near in difflib.get_close_matches(name, ids, 1, 0.75))
    return f'The policy has no question "{name}"{hint}, so those labels were passed over.'


def _fires(row: Row, rules: Sequence[Rule]) -> dict[str, bool]:
    """No stronger rule should fire; and if only one rule has the expected action, that one should."""
    if row.action is None:
        return {}
    if row.action not in _STRENGTH:
        raise InputError(f"{row.place}: the action must be one of {', '.join(_STRENGTH)}, not {row.action!r}")
    # A redaction that finds nothing to replace is a flag.
    quiet_above = _STRENGTH["redact" if row.action == "flag" else row.action]
    fires = {rule.name: False for rule in rules if STRENGTH[rule.config.action] > quiet_above}
    able = [rule for rule in rules if row.action in (rule.config.action, rule.config.on_abstain)]
    if row.action != "allow" and len(able) == 1 and able[0].config.action == row.action:
        fires[able[0].name] = True
    return fires


def _implied_labels(rules: Sequence[Rule], fires: Mapping[str, bool]) -> dict[str, Allowed]:
    labels: dict[str, Allowed] = {}
    for rule in rules:
        for test, holds in _implied(rule.when, fires[rule.name]) if rule.name in fires else ():
            if isinstance(test, Is):
                before = labels.get(test.question.id, (True,) * len(test.question.options))
                labels[test.question.id] = tuple(fits and (i in test.indexes) == holds for i, fits in enumerate(before))
    return {id: allowed for id, allowed in labels.items() if any(allowed) and not all(allowed)}


def _implied(expression: Expression, holds: bool) -> Iterator[tuple[Test, bool]]:
    """A true `and` and a false `or` settle their parts. The other two do not say which part was the cause."""
    if isinstance(expression, Test):
        yield expression, holds
    elif isinstance(expression, Not):
        yield from _implied(expression.operand, not holds)
    elif isinstance(expression, And if holds else Or):
        for operand in expression.operands:
            yield from _implied(operand, holds)
