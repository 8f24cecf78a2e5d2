"""The piece of a text that the log keeps, with what the finders find in it masked."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from guard_proxy.entities.finding import Finding
from guard_proxy.models.similar import mask_of
from guard_proxy.text.segment import Span

_MARGIN = 8_000
"""Read on each side of a cut, so that a key or number which the cut splits is still recognised."""

Find = Callable[[str], Sequence[Finding]]
Mask = tuple[int, int, str]


class Excerpt(NamedTuple):
    """All offsets are into the whole text, of which only `around` is held."""

    around: str
    origin: int
    start: int
    end: int
    masks: list[Mask] | None
    """None until the finders have read it."""

    @classmethod
    def of(cls, text: str, most: int, focus: int, findings: Sequence[Finding] | None) -> "Excerpt":
        start = max(0, min(focus - most // 4, len(text) - most))
        end = min(len(text), start + most)
        if findings is None:
            origin = max(0, start - _MARGIN)
            return cls(text[origin : end + _MARGIN], origin, start, end, None)
        return cls(text[start:end], start, start, end, _masks(findings, 0, start, end))

    def searched(self, find: Find) -> "Excerpt":
        if self.masks is not None:
            return self
        return self._replace(masks=_masks(find(self.around), self.origin, self.start, self.end))

    @property
    def text(self) -> str:
        pieces, done = [], self.start
        for start, end, mask in self.masks or ():
            pieces += [self.around[done - self.origin : start - self.origin], mask]
            done = end
        return "".join([*pieces, self.around[done - self.origin : self.end - self.origin]])

    def locate(self, span: Span) -> Span | None:
        """Where a span of the whole text lies in `text`. One that touches a mask takes all of it."""
        first, last = max(span[0], self.start), min(span[1], self.end)
        if first >= last:
            return None
        before = after = -self.start
        for start, end, mask in self.masks or ():
            first, last = start if start < first < end else first, end if start < last < end else last
            growth = len(mask) - (end - start)
            before, after = before + growth * (end <= first), after + growth * (end <= last)
        return first + before, last + after


def _masks(findings: Sequence[Finding], origin: int, start: int, end: int) -> list[Mask]:
    spans = ((found.start + origin, found.end + origin, found.kind) for found in findings)
    return [(max(a, start), min(b, end), mask_of(kind)) for a, b, kind in spans if a < end and b > start]
