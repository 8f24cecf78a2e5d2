"""The truth of single tests, from evidence."""

from collections.abc import Mapping

from guard_proxy.policy.evidence import Evidence
from guard_proxy.policy.expression import (
    COMPARISONS,
    UNSURE,
    Has,
    HasResponse,
    Is,
    Matches,
    Measured,
    Named,
    SimilarTo,
    Test,
    Truth,
    certain,
)
from guard_proxy.policy.faq import Faq
from guard_proxy.policy.thresholds import Thresholds

Facts = Mapping[str, str | float | None]
"""What is known of the request: `model`, `key`, `tokens`. None is known to be absent; what is missing is unknown."""


def hazard_truth(test: Test, evidence: Evidence, tool: str | None, thresholds: Thresholds) -> Truth:
    """For a test that is read from each segment."""
    if isinstance(test, Is):
        return thresholds.truth(test, evidence.answer(test.question))
    if isinstance(test, Has):
        return UNSURE if evidence.findings is None else certain(any(map(test.accepts, evidence.findings)))
    if isinstance(test, Matches):
        return certain(bool(evidence.matches[test.pattern])) if test.pattern in evidence.matches else UNSURE
    if isinstance(test, SimilarTo):
        return certain(evidence.similar[test.path]) if test.path in evidence.similar else UNSURE
    assert isinstance(test, Named)
    return certain(tool is not None and (tool in test.names) != test.excluded)


def response_from(faq: Faq, subject: Evidence, thresholds: Thresholds) -> str | None:
    return faq.pick(subject.answer(faq.question), thresholds.min_confidence(faq.question))


def request_truth(test: Test, subject: Evidence, facts: Facts, thresholds: Thresholds) -> Truth:
    """For a trait, read from the evidence on the `subject`, or a fact."""
    if isinstance(test, Is):
        return hazard_truth(test, subject, None, thresholds)
    if isinstance(test, HasResponse):
        return certain(response_from(test.faq, subject, thresholds) is not None)
    assert isinstance(test, Named | Measured)
    known = facts if test.fact in facts else subject.facts
    if test.fact not in known:
        return UNSURE
    value = known[test.fact]
    if isinstance(test, Named):
        return certain(value in test.names)
    return certain(isinstance(value, int | float) and COMPARISONS[test.comparison](value, test.bound))
