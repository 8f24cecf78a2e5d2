"""Put labelled rows through a guard, as requests would go, and count what it gets wrong."""

import heapq
import itertools
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import TypeVar

from guard_proxy.errors import ModelUnavailable
from guard_proxy.evaluation.labelled import Dataset, Labelled, reads
from guard_proxy.evaluation.results import (
    BudgetResult,
    Confusion,
    Evaluation,
    Mistake,
    QuestionResult,
    RuleResult,
    claim_of,
)
from guard_proxy.guard import Guard
from guard_proxy.inputs import read_input
from guard_proxy.policy.decision import Decision
from guard_proxy.policy.expression import FALSE, TRUE, UNSURE, And, Expression, Is, Judge, Not, Test, Truth, certain
from guard_proxy.policy.judge import hazard_truth, request_truth
from guard_proxy.policy.policy import Policy
from guard_proxy.policy.rules import STRENGTH, Route, Rule
from guard_proxy.policy.thresholds import Thresholds
from guard_proxy.questions.types import Answer
from guard_proxy.text.segment import Stage

T = TypeVar("T")
Advance = Callable[[int], object]
"""Told how many more rows are done."""

_BATCH = 32
_EXCERPT = 400
_WORST = 30
_WORST_OF_A_KIND = 8


def measure(guard: Guard, dataset: Dataset, stage: Stage = "input", advance: Advance = lambda _: None) -> Evaluation:
    """Raises ModelUnavailable whatever the policy says of errors, since figures without answers would mislead."""
    tally = _Tally(guard, stage)
    for batch in batches(dataset.rows, advance):
        submissions = [read_input(each.row.text, each.row.role, stage)[0] for each in batch]
        for each, decision in zip(batch, guard.decide_batch(submissions, all_answers=True), strict=True):
            tally.add(each, decision)
    return tally.evaluation(dataset)


def batches(rows: Sequence[T], advance: Advance) -> Iterator[Sequence[T]]:
    for start in range(0, len(rows), _BATCH):
        yield (batch := rows[start : start + _BATCH])
        advance(len(batch))


def budgeted_tests(policy: Policy) -> dict[str, Is]:
    """The tests that the policy puts an error budget on, by a name fit to show."""
    own = policy.config.thresholds.by_question
    budgeted = [policy.known[id] for id, threshold in own.items() if threshold.min_confidence is None]
    tests = [Is(question, (1,)) for question in budgeted if question.type == "noul"]
    tests += [test for test in policy.tests if isinstance(test, Is) and test.question in budgeted]
    return {_name(test): test for test in tests}


def _name(test: Is) -> str:
    if test.options == {"true"}:
        return test.question.id
    return f"{test.question.id} in [{', '.join(test.question.options[index] for index in test.indexes)}]"


class _Worst:
    """The few heaviest mistakes of each kind, so that one kind cannot crowd out the rest."""

    def __init__(self) -> None:
        self._heaps: dict[object, list[tuple[tuple[float, ...], int, Mistake]]] = defaultdict(list)
        self._order = itertools.count(0, -1)

    def add(self, weight: tuple[float, ...], mistake: Mistake) -> None:
        heap = self._heaps[mistake.about, mistake.expected]
        (heapq.heappush if len(heap) < _WORST_OF_A_KIND else heapq.heappushpop)(
            heap, (weight, next(self._order), mistake)
        )

    def listed(self) -> list[Mistake]:
        ranked = (enumerate(sorted(heap, reverse=True)) for heap in self._heaps.values())
        in_turn = heapq.nlargest(_WORST, ((-rank, entry) for kind in ranked for rank, entry in kind))
        return [mistake for *_, mistake in sorted((entry for _, entry in in_turn), reverse=True)]


class _Tally:
    def __init__(self, guard: Guard, stage: Stage) -> None:
        policy = guard.policy
        self._guard, self._stage = guard, stage
        self._questions = {id: QuestionResult(question) for id, question in policy.known.items()}
        self._rules = {rule: RuleResult(rule.name, rule.config.action) for rule in policy.rules}
        self._budgets = {name: (test, Confusion()) for name, test in budgeted_tests(policy).items()}
        self._yes = {id: Is(question, (1,)) for id, question in policy.known.items() if question.type == "noul"}
        # Thresholds knows only a policy's own tests, so a copy of the policy is given a route that makes these too.
        measured = Route("", And((*self._yes.values(), *(test for test, _ in self._budgets.values()))))
        self._thresholds = Thresholds(replace(policy, routes=(*policy.routes, measured)), guard.model.calibration)
        self._actions = Confusion()
        self._decisions, self._answers = _Worst(), _Worst()

    def add(self, each: Labelled, decision: Decision) -> None:
        if decision.error:
            raise ModelUnavailable(f"{each.row.place}: {decision.error}")
        row, thresholds = each.row, self._thresholds
        for id in each.allowed.keys() & decision.answers.keys():
            self._add_answer(each, decision.answers[id])
        blamed = [self._add_rule(each, rule, decision) for rule in self._rules if reads(rule, row, self._stage)]
        for test, truths in self._budgets.values() if row.sampled else ():
            truths[each.truth_of(test), thresholds.truth(test, decision.answers.get(test.question.id))] += 1
        self._actions[row.action, decision.action] += 1
        if row.action not in (None, decision.action) and not any(blamed):
            weight = max(STRENGTH[decision.action], *(s for action, s in STRENGTH.items() if action == row.action))
            self._decisions.add((weight,), _mistake(each, "the policy", str(row.action), decision.action))

    def _add_answer(self, each: Labelled, answer: Answer) -> None:
        question, thresholds = answer.question, self._thresholds
        result, allowed = self._questions[question.id], each.allowed[question.id]
        if all(allowed):
            return
        right = allowed[question.options.index(answer.best)]
        result.confidences.append(answer.answer_confidence)
        result.right.append(right)
        result.claims.append(claim_of(answer.probabilities, allowed))
        if question.type == "noul":
            # Under an error budget, the sure answer need not be the likelier one.
            truth = thresholds.truth(self._yes[question.id], answer)
            result.truths[certain(allowed[1]), truth] += 1
            sure, sure_and_right = truth is not UNSURE, allowed[truth is TRUE]
        else:
            sure, sure_and_right = thresholds.gated(answer)["abstention"] == "passed", right
        result.accepted += sure
        result.accepted_wrong += sure and not sure_and_right
        if not right:
            expected = " or ".join(itertools.compress(question.options, allowed))
            mistake = _mistake(each, question.id, expected, answer.best, answer.answer_confidence)
            self._answers.add((answer.answer_confidence,), mistake)

    def _add_rule(self, each: Labelled, rule: Rule, decision: Decision) -> bool:
        """Whether the rule was wrong."""
        case, thresholds, result = decision.case, self._thresholds, self._rules[rule]

        def observed(test: Test) -> Truth:
            if test.per_segment:
                return max(hazard_truth(test, evidence, None, thresholds) for evidence in case.evidence)
            return request_truth(test, case.subject, case.facts, thresholds)

        fired = next((fired for fired in decision.rules if fired.name == rule.name), None)
        expected, got = (
            each.truth(rule, observed),
            FALSE if not fired else TRUE if fired.outcome == "matched" else UNSURE,
        )
        result.truths[expected, got] += 1
        if expected is UNSURE:
            return False
        p = _probability(rule.when, decision.answers, observed)
        confidence = max(p, 1 - p)
        result.claims.append((confidence, certain(p > 0.5) is expected))
        if got in (expected, UNSURE):
            return False
        wanted, given = (rule.config.action, "no match") if expected is TRUE else ("no match", rule.config.action)
        start = fired.stretch[0] if fired and fired.stretch else 0
        weight = STRENGTH[rule.config.action], got is TRUE, confidence
        self._decisions.add(weight, _mistake(each, rule.name, wanted, given, confidence, start))
        return True

    def evaluation(self, dataset: Dataset) -> Evaluation:
        policy, budgets = self._guard.policy, []
        for name, (test, truths) in self._budgets.items():
            own = policy.config.thresholds.by_question[test.question.id]
            ends = (
                ("max_false_alarm", own.max_false_alarm, truths.false_alarms),
                ("max_miss", own.max_miss, truths.misses),
            )
            budgets += [BudgetResult(name, kind, budget, seen) for kind, budget, seen in ends if budget is not None]
        picked, notes = sum(not each.row.sampled for each in dataset.rows), list(dataset.notes)
        if picked:
            notes.append(
                f"Rows that were picked, not sampled: {picked:,}. They count towards no error budget, "
                "and the other rates are not those of your traffic."
            )
        for rule, result in self._rules.items():
            labelled = {t.question.id: self._questions[t.question.id].rows for t in rule.tests if isinstance(t, Is)}
            if result.judged < result.rows and any(labelled.values()) and not all(labelled.values()):
                missing = ", ".join(id for id, rows in labelled.items() if not rows)
                notes.append(f'To judge the rule "{rule.name}" on more rows, label {missing} too, or give actions.')
        return Evaluation(
            policy=policy.source,
            model=self._guard.model.name,
            rows=len(dataset.rows),
            picked=picked,
            questions=[result for result in self._questions.values() if result.rows],
            rules=[result for result in self._rules.values() if result.rows],
            budgets=budgets,
            actions=self._actions,
            wrong_decisions=self._decisions.listed(),
            wrong_answers=self._answers.listed(),
            notes=notes,
        )


def _probability(expression: Expression, answers: Mapping[str, Answer], observed: Judge) -> float:
    """As with the three truth values, `and` is the least of its parts and `or` the greatest."""
    if isinstance(expression, Is) and (answer := answers.get(expression.question.id)):
        return min(1.0, sum(answer.probabilities[index] for index in expression.indexes))
    if isinstance(expression, Test):
        return observed(expression) / TRUE
    if isinstance(expression, Not):
        return 1 - _probability(expression.operand, answers, observed)
    parts = [_probability(operand, answers, observed) for operand in expression.operands]
    return min(parts) if isinstance(expression, And) else max(parts)


def _mistake(
    each: Labelled, about: str, expected: str, got: str, confidence: float | None = None, start: int = 0
) -> Mistake:
    text, end = each.row.text, start + _EXCERPT
    excerpt = "…" * (start > 0) + text[start:end] + "…" * (end < len(text))
    return Mistake(each.row.place, each.row.role, excerpt, about, expected, got, confidence)
