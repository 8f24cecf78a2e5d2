"""The piece of a text that the log keeps, with what the finders find in it masked."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from guard_proxy.entities.finding import Finding
from guard_proxy.entities.repeats import repeats
from guard_proxy.models.similar import mask_of
from guard_proxy.text.segment import Span

_MARGIN = 8_000
"""Read on each side of a cut, so that a key or number which the cut splits is still recognised."""


class Excerpt(NamedTuple):
    """Of the whole text only `around` is held, which begins at `origin`. The other offsets are into that."""

    around: str
    origin: int
    start: int
    end: int
    findings: Sequence[Finding] | None
    """None until the finders have read it."""

    @classmethod
    def of(cls, text: str, most: int, focus: int, findings: Sequence[Finding] | None) -> "Excerpt":
        start = max(0, min(focus - most // 4, len(text) - most))
        end = min(len(text), start + most)
        origin = max(0, start - _MARGIN)
        near = findings and [
            replace(found, start=max(0, found.start - origin), end=min(found.end, end + _MARGIN) - origin, value="")
            for found in findings
            if found.start < end and found.end > start
        ]
        return cls(text[origin : end + _MARGIN], origin, start - origin, end - origin, near)

    def with_repeats(self, values: dict[str, Finding]) -> "Excerpt":
        found = self.findings or ()
        return self._replace(findings=sorted([*found, *repeats(self.around, values, found)], key=lambda f: f.start))

    @property
    def masks(self) -> list[tuple[int, int, str]]:
        inside = (found for found in self.findings or () if found.start < self.end and found.end > self.start)
        return [(max(found.start, self.start), min(found.end, self.end), mask_of(found.kind)) for found in inside]

    @property
    def text(self) -> str:
        pieces, done = [], self.start
        for start, end, mask in self.masks:
            pieces += [self.around[done:start], mask]
            done = end
        return "".join([*pieces, self.around[done : self.end]])

    def locate(self, span: Span) -> Span | None:
        """Where a span of the whole text lies in `text`. One that touches a mask takes all of it."""
        first, last = max(span[0] - self.origin, self.start), min(span[1] - self.origin, self.end)
        if first >= last:
            return None
        before = after = -self.start
        for start, end, mask in self.masks:
            first, last = start if start < first < end else first, end if start < last < end else last
            growth = len(mask) - (end - start)
            before, after = before + growth * (end <= first), after + growth * (end <= last)
        return first + before, last + after
