"""A request's segments, and the way back from their edits to the request."""

import base64
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, Literal, NamedTuple

import jiter

from guard_proxy.text.segment import Edit, Submission, edited
from guard_proxy.wire.body import Json
from guard_proxy.wire.jsontext import rewritten
from guard_proxy.wire.spans import share_out

Path = tuple[str | int, ...]
Form = Literal["part", "string", "name", "arguments", "data", "file"]
"""How a text is kept: as prose that may run on into the next part, as any other string, as an identifier, as a call's
JSON in a string, as a JSON value, or in Base64."""


class Slot(NamedTuple):
    """One value of the body that holds text."""

    path: Path
    form: Form
    source: str
    text: str
    """`source` as it is read, with any JSON escapes decoded."""


class Layout(NamedTuple):
    """What a segment was joined from."""

    slots: Sequence[Slot]
    starts: Sequence[int]
    run_on: bool = False
    """A second reading of the same slots, with nothing between them."""


def readings(slots: list[Slot]) -> list[tuple[str, Layout]]:
    """The slots joined. Upstreams join parts with a line break or with nothing, so where that matters, both ways."""
    if len(slots) < 2:
        return [(slots[0].text, Layout(slots, (0,))) if slots else ("", Layout((), ()))]
    gaps = [
        "" if left.form == right.form == "part" and (left.text[-1].isspace() or right.text[0].isspace()) else "\n"
        for left, right in pairwise(slots)
    ]
    ways = [_joined(slots, gaps, run_on=False)]
    parts = [slot for slot in slots if slot.form == "part"]
    run_on = _joined(parts, [""] * (len(parts) - 1), run_on=True) if len(parts) > 1 else None
    return [*ways, run_on] if run_on and run_on[0] not in ways[0][0] else ways


def _joined(slots: list[Slot], gaps: list[str], run_on: bool) -> tuple[str, Layout]:
    pieces, starts, at = [], [], 0
    for gap, slot in zip(["", *gaps], slots, strict=True):
        starts.append(at + len(gap))
        pieces += [gap, slot.text]
        at = starts[-1] + len(slot.text)
    return "".join(pieces), Layout(slots, starts, run_on)


@dataclass(frozen=True, slots=True)
class Parsed:
    body: Json
    submission: Submission
    layouts: Sequence[Layout]
    in_tool_loop: bool
    """A tool's result follows the latest message that a person wrote."""
    asked: Sequence[str]
    """What a person wrote, apart from any tool's result: the same in every request of one tool loop."""

    def apply(self, edits: Iterable[Edit]) -> Json:
        """The body with the edits made. It shares what is untouched with `body`, which does not change."""
        by_segment: dict[int, list[Edit]] = {}
        for edit in edits:
            if not self.submission.segments[edit.segment].signed:
                by_segment.setdefault(edit.segment, []).append(edit)

        by_slot: dict[Slot, list[Edit]] = {}
        for segment in sorted(by_segment):
            slots, starts, run_on = self.layouts[segment]
            spans = [(start, start + len(slot.text)) for slot, start in zip(slots, starts, strict=True)]
            own = by_segment[segment]
            if run_on:
                own = _not_yet_masked(own, slots, starts, by_slot)
            # An empty text part is an error to some upstreams, so one that loses everything gets the replacement.
            for index, share in share_out(own, spans, repeat=True).items():
                by_slot.setdefault(slots[index], []).extend(share)

        body, copies = dict(self.body), set[Path]()
        for slot, share in by_slot.items():
            holder: Any = body
            for depth, step in enumerate(slot.path[:-1], 1):
                if slot.path[:depth] not in copies:
                    copies.add(slot.path[:depth])
                    holder[step] = holder[step].copy()
                holder = holder[step]
            holder[slot.path[-1]] = _value(slot, share, holder[slot.path[-1]])
        return body


def _not_yet_masked(
    edits: list[Edit], slots: Sequence[Slot], starts: Sequence[int], made: dict[Slot, list[Edit]]
) -> list[Edit]:
    """Leave out findings that are masked in their own part. Run on into the next, they would swallow a word."""
    masked = bytearray(starts[-1] + len(slots[-1].text))
    for slot, start in zip(slots, starts, strict=True):
        for edit in made.get(slot, ()):
            masked[start + edit.start : start + edit.end] = b"\1" * (edit.end - edit.start)
    return [edit for edit in edits if edit.action == "drop" or masked.find(1, edit.start, edit.end) < 0]


def _value(slot: Slot, edits: Sequence[Edit], old: Any) -> Any:
    drops = [edit for edit in edits if edit.action == "drop"]
    whole = any(edit.start == 0 and edit.end == len(slot.text) for edit in drops)
    if slot.form == "name":
        return "removed" if drops else re.sub(r"[^\w-]", "", edited(slot.text, edits))
    if slot.form == "arguments" and drops:
        return "{}" if isinstance(old, str) else {}
    if slot.form == "data" and whole:
        return type(old)()
    text = edited(slot.text, edits) if whole else rewritten(slot.source, edits)
    if text == slot.source and drops:
        # What is dropped is JSON's punctuation alone.
        text = edited(slot.text, edits)
    if slot.form == "file":
        return old[: old.find(",") + 1] + base64.b64encode(text.encode()).decode()
    return text if isinstance(old, str) else decoded(text, old)


def decoded(text: str, old: Any) -> Any:
    """The JSON value that takes the place of `old`, or an empty one where an edit has left no JSON."""
    try:
        return jiter.from_json(text.encode())
    except ValueError:
        return type(old)()
