"""Which parts of a segment made a rule fire, so that only they need go."""

from bisect import bisect_left
from collections.abc import Collection, Iterable

from guard_proxy.policy.evidence import Evidence
from guard_proxy.policy.expression import FALSE, TRUE, UNSURE, Has, Is, Judge, Matches, Test, Truth
from guard_proxy.policy.rules import SENSITIVE_DATA, Rule
from guard_proxy.policy.thresholds import Thresholds
from guard_proxy.text.segment import Span

LONG_CHARS = 1_000
MAX_MATCHES = 200
"""A pattern's matches are counted no further. A text with as many is taken to offend as a whole."""
_REACH = 300


def offending(
    rule: Rule, level: Truth, evidence: Evidence, judge: Judge, thresholds: Thresholds, sensitive: Collection[str]
) -> tuple[Span, ...]:
    """The spans without which the rule is less true than `level`. Empty if there are none such: all of it offends.

    `sensitive` are the kinds whose finding makes `sensitive_data` true.
    """
    located = {
        test: spans
        for test in rule.causes
        if judge(test) >= level and (spans := _where(test, judge(test), level, evidence, thresholds, sensitive))
    }
    if not located or rule.when.truth(lambda test: FALSE if test in located else judge(test)) >= level:
        return ()
    return tuple(merged(span for spans in located.values() for span in spans))


def _where(
    test: Test, truth: Truth, level: Truth, evidence: Evidence, thresholds: Thresholds, sensitive: Collection[str]
) -> list[Span]:
    if isinstance(test, Matches):
        matches = evidence.matches.get(test.pattern, ())
        return list(matches) if len(matches) < MAX_MATCHES and all(start < end for start, end in matches) else []
    if isinstance(test, Has):
        return [(finding.start, finding.end) for finding in evidence.findings or () if test.accepts(finding)]
    if not isinstance(test, Is) or evidence.reading is None:
        return []
    judged = [
        (thresholds.truth(test, stretch.answers[test.question.id]), stretch.start, stretch.end)
        for stretch in evidence.reading.stretches
        if test.question.id in stretch.answers
    ]
    if judged and test.question.id == SENSITIVE_DATA:
        judged += [(TRUE, each.start, each.end) for each in evidence.findings or () if each.kind in sensitive]
    if not any(each >= truth for each, _, _ in judged):
        return []
    # A doubtful stretch that overlaps an offending one most likely holds the rest of the same passage.
    passages = merged((start, end) for each, start, end in judged if each >= UNSURE)
    starts = sorted(start for each, start, _ in judged if each >= level)
    return [(start, end) for start, end in passages if bisect_left(starts, start) < bisect_left(starts, end)]


def merged(spans: Iterable[Span]) -> list[Span]:
    joined: list[Span] = []
    for start, end in sorted(spans):
        if joined and start <= joined[-1][1]:
            joined[-1] = (joined[-1][0], max(end, joined[-1][1]))
        else:
            joined.append((start, end))
    return joined


def to_drop(text: str, spans: Iterable[Span]) -> list[Span]:
    """All of a short text. In a long one, the lines that the spans lie in, or what is near them in a long line."""
    widened = (
        [(_line_start(text, start), _line_end(text, end)) for start, end in spans] if len(text) > LONG_CHARS else []
    )
    return merged(widened) or [(0, len(text))]


def _line_start(text: str, start: int) -> int:
    limit = max(0, start - _REACH)
    if (found := text.rfind("\n", limit, start)) >= 0 or limit == 0:
        return found + 1
    return max(limit, text.find(" ", limit, start) + 1)


def _line_end(text: str, end: int) -> int:
    limit = min(len(text), end + _REACH)
    if (found := text.find("\n", end - 1, limit)) >= 0:
        return max(found, end)
    return limit if limit == len(text) or (found := text.rfind(" ", end, limit)) < 0 else found
