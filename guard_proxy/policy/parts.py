"""The texts that are read: each segment, and the retrieved text inside it, apart."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from guard_proxy.policy.schema import Markers
from guard_proxy.text.segment import Segment, Span, Submission


class Part(NamedTuple):
    segment: Segment
    source: int
    """The index of the submission's segment that it was taken from."""
    gap: Span = (0, 0)
    """The span of that segment's text that was cut out of this one, or that comes before it."""

    def original(self, start: int, end: int) -> list[Span]:
        """Where `text[start:end]` of this part lies in the submission's segment."""
        at, length = self.gap[0], self.gap[1] - self.gap[0]
        if start >= at:
            return [(start + length, end + length)]
        return [(start, end)] if end <= at else [(start, at), (at + length, end + length)]


def parts_of(submission: Submission, markers: Sequence[Markers] = ()) -> list[Part]:
    """One part for each segment, in their order, and then the pieces of retrieved text."""
    parts = [Part(segment, index) for index, segment in enumerate(submission.segments)]
    if markers and submission.stage == "input":
        for index, segment in enumerate(submission.segments):
            if segment.role in ("system", "user") and (gap := _retrieved(segment.text, markers)):
                parts[index] = Part(replace(segment, text=segment.text[: gap[0]] + segment.text[gap[1] :]), index, gap)
                parts += _pieces(segment, index, gap, markers)
    return parts


def _retrieved(text: str, markers: Sequence[Markers]) -> Span | None:
    # From the first start to the last end: a document that holds an end marker cannot pass for the operator.
    spans = [
        (start + len(pair.start), end)
        for pair in markers
        if (start := text.find(pair.start)) >= 0 and (end := text.rfind(pair.end, start + len(pair.start))) >= 0
    ]
    return (min(start for start, _ in spans), max(end for _, end in spans)) if spans else None


def _pieces(segment: Segment, index: int, gap: Span, markers: Sequence[Markers]) -> Iterator[Part]:
    """Each document alone, so that one can be dropped and the rest kept. Past a hundred, the rest is one."""
    marker = re.compile("|".join(re.escape(text) for pair in markers for text in (pair.start, pair.end)))
    cuts = [match.span() for _, match in zip(range(200), marker.finditer(segment.text, *gap), strict=False)]
    starts, ends = [gap[0], *(end for _, end in cuts)], [*(start for start, _ in cuts), gap[1]]
    for start, end in zip(starts, ends, strict=True):
        if (text := segment.text[start:end]).strip():
            piece = replace(segment, text=text, role="tool", place=f"{segment.place} (retrieved)", latest=False)
            yield Part(piece, index, (0, start))


def subject_of(parts: Sequence[Part]) -> int | None:
    """The part that traits are read from: the latest message that a person wrote, or else the last text."""
    backwards = range(len(parts) - 1, -1, -1)
    for wanted in (lambda segment: segment.latest, lambda segment: segment.role != "system", lambda segment: True):
        for index in backwards:
            if wanted(parts[index].segment):
                return index
    return None
