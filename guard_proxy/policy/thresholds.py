"""Where each test of a question turns from false to unsure to true."""

from typing import Any

from guard_proxy.calibration.profile import Calibration
from guard_proxy.errors import InputError, PolicyError
from guard_proxy.policy.expression import FALSE, TRUE, UNSURE, Is, Truth
from guard_proxy.policy.policy import Policy
from guard_proxy.questions.kinds import bucket_of
from guard_proxy.questions.types import Answer, Question

Band = tuple[float, float]
"""A test is false below the first, true above the second, and unsure between them."""

# So that a sum of probabilities that equals the threshold on paper is not under it by rounding.
_SLACK = 1e-9


class Thresholds:
    """A policy's thresholds, with a model's calibration behind them. Raises PolicyError if a budget lacks rows."""

    def __init__(self, policy: Policy, calibration: Calibration) -> None:
        self._policy, self._calibration = policy, calibration
        self._own = policy.config.thresholds.by_question
        self.bands = {test: self._band(test) for test in policy.tests if isinstance(test, Is)}
        self._budgeted = {
            id: self._band(Is(policy.known[id], (1,)))
            for id, own in self._own.items()
            if own.min_confidence is None and policy.known[id].type == "noul"
        }

    def min_confidence(self, question: Question) -> float:
        """The question's own, else its bucket's, else `default`, else the calibration's."""
        own, shared = self._own.get(question.id), self._policy.config.thresholds.min_confidence
        if own and own.min_confidence is not None:
            return own.min_confidence
        for key in (question.id, bucket_of(question.type, len(question.options)), "default"):
            if key in shared:
                return shared[key]
        return self._calibration.min_confidence(question)

    def truth(self, test: Is, answer: Answer | None) -> Truth:
        if answer is None or answer.unfamiliar:
            return UNSURE
        p = 0.0
        for index in test.indexes:
            p += answer.probabilities[index]
        low, high = self.bands[test]
        return TRUE if p > high else FALSE if p < low else UNSURE

    def unsure(self, answer: Answer) -> bool:
        """Whether the policy has a test of this answer that is unsure, so that a second opinion could matter."""
        id = answer.question.id
        return any(test.question.id == id and self.truth(test, answer) is UNSURE for test in self.bands)

    def gated(self, answer: Answer) -> dict[str, Any]:
        """The answer as JSON, with the threshold that it had to pass and whether it did."""
        if band := self._budgeted.get(answer.question.id):
            p, (low, high) = answer.probabilities[1], band
            threshold, passed = high if p >= 0.5 else 1 - low, not low <= p <= high
        else:
            threshold = self.min_confidence(answer.question)
            passed = answer.answer_confidence > threshold - _SLACK
        state = "passed" if passed and not answer.unfamiliar else "abstained"
        body = answer.to_json() | {"abstention": state, "abstention_threshold": threshold}
        return body | {"unfamiliar": True} if answer.unfamiliar else body

    def _band(self, test: Is) -> Band:
        question = test.question
        own = self._own.get(question.id)
        if own is None or own.min_confidence is not None or not test.indexes:
            threshold = max(0.5, self.min_confidence(question)) - _SLACK
            return 1 - threshold, threshold
        try:
            return self._calibration.band(question, test.options, own.max_false_alarm, own.max_miss)
        except InputError as error:
            raise PolicyError(f"{self._policy.locate(('thresholds', question.id))}: {error}") from None
