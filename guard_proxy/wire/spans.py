"""Edits to a joined text, handed back to the pieces that it was joined from."""

from bisect import bisect_right
from collections.abc import Iterable, Sequence

from guard_proxy.text.segment import Edit


def share_out(edits: Iterable[Edit], spans: Sequence[tuple[int, int]], repeat: bool = False) -> dict[int, list[Edit]]:
    """Each span's share of the edits, in its own offsets. The spans are in order and do not overlap.

    The first span that an edit touches gets its replacement, and the others lose their part. With `repeat`, a span
    that would lose everything gets the replacement too.
    """
    ends = [end for _, end in spans]
    shares: dict[int, list[Edit]] = {}
    for edit in edits:
        replacement = edit.replacement
        for index in range(bisect_right(ends, edit.start), len(spans)):
            start, end = spans[index]
            if start >= edit.end:
                break
            low, high = max(start, edit.start) - start, min(end, edit.end) - start
            if low == high:
                continue
            if repeat and high - low == end - start:
                replacement = edit.replacement
            shares.setdefault(index, []).append(Edit(edit.segment, low, high, replacement, edit.action))
            replacement = ""
    return shares
