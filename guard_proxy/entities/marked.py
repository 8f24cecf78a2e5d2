"""Examples with their entities marked, in Rasa's notation."""

import json
import re
from typing import NamedTuple

_MARK = re.compile(r"\[([^\[\]]+)\](?:\(([^():]+)(?::(?!//)([^()]+))?\)|(\{[^{}]*\})|\[(\{[^\[\]]*\})\])")


class Mark(NamedTuple):
    start: int
    end: int
    kind: str
    value: str | None = None


class Example(NamedTuple):
    text: str
    marks: tuple[Mark, ...] = ()


def parse_marked(marked: str) -> Example:
    """Read `[NYC](city)`, `[NYC](city:New York)` and `[NYC]{"entity": "city", "value": "New York"}`."""
    text, marks, done = "", [], 0
    for match in _MARK.finditer(marked):
        words, kind, value, details = match[1], match[2], match[3], match[4] or match[5]
        if details:
            try:
                # Of several entities on the same words, the first is learnt.
                fields, _ = json.JSONDecoder().raw_decode(details)
                kind, value = str(fields["entity"]), fields.get("value")
            except (ValueError, KeyError):
                raise ValueError(f'the mark on [{words}] must be JSON with an "entity": {details}') from None
        text += marked[done : match.start()]
        marks.append(Mark(len(text), len(text) + len(words), kind.strip(), None if value is None else str(value)))
        text, done = text + words, match.end()
    return Example(text + marked[done:], tuple(marks))
