"""A value that its context gave away once is the same value wherever else it stands.

After "my phone is 612345678", a reply says "I'll use 612345678", and the client sends that back on the next turn.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from guard_proxy.entities.finding import Finding

MOST_VALUES = 100
_SHORTEST = 7
_NO_WORD = re.compile(r"[\d!@#$%^&*]")
_BY_CONTEXT = ("url", "pattern")
"""Finders that are sure, and yet may rest on what stands around the value."""


def doubtful_values(found: Iterable[tuple[str, Finding]]) -> dict[str, Finding]:
    """Of findings, each with its text: those that might be missed elsewhere, and that no ordinary word could equal."""
    values: dict[str, Finding] = {}
    for text, finding in found:
        value = text[finding.start : finding.end]
        distinctive = len(value) >= _SHORTEST and _NO_WORD.search(value)
        doubtful = finding.confidence < 1 or finding.finder in _BY_CONTEXT
        if doubtful and (distinctive or finding.finder == "ner") and len(values) < MOST_VALUES:
            values.setdefault(value, finding)
    return values


def repeats(text: str, values: dict[str, Finding], found: Sequence[Finding]) -> Iterator[Finding]:
    """The places in `text` where one of these values stands whole, apart from what was `found` there."""
    taken: bytearray | None = None
    for value, finding in values.items():
        start = text.find(value)
        while start >= 0:
            end = start + len(value)
            if taken is None:
                taken = bytearray(len(text))
                for other in found:
                    taken[other.start : other.end] = b"\1" * (other.end - other.start)
            beside = text[max(0, start - 1) : start] + text[end : end + 1]
            if not any(sign.isascii() and sign.isalnum() for sign in beside) and 1 not in taken[start:end]:
                taken[start:end] = b"\1" * len(value)
                yield replace(finding, start=start, end=end)
            start = text.find(value, end)
