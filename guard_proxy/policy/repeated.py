"""A request's redactions, with the other places where the same values stand."""

from collections import defaultdict
from collections.abc import Iterator

from guard_proxy.entities.finding import Finding
from guard_proxy.entities.repeats import doubtful_values, repeats
from guard_proxy.policy.evaluate import Case
from guard_proxy.policy.policy import Policy
from guard_proxy.policy.verdict import Verdict


def with_repeats(policy: Policy, verdict: Verdict, case: Case) -> Iterator[tuple[int, Finding]]:
    """Each with the index of its part. Only in roles that the rules which redacted read."""
    yield from verdict.redactions
    values = doubtful_values((case.parts[index].segment.text, finding) for index, finding in verdict.redactions)
    if not values:
        return
    fired = {rule.name for rule in verdict.rules if rule.action == "redact" and not rule.shadow}
    roles = {role for rule in policy.rules if rule.name in fired for role in rule.roles}
    redacted = defaultdict(list)
    for index, finding in verdict.redactions:
        redacted[index].append(finding)
    for index, part in enumerate(case.parts):
        if part.segment.role in roles and not part.segment.signed:
            yield from ((index, finding) for finding in repeats(part.segment.text, values, redacted[index]))
