"""JSON inside a string, such as a call's arguments or a tool's result: read without escapes, edited without harm."""

import json
import re
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import accumulate, pairwise
from typing import NamedTuple

import orjson

from guard_proxy.text.segment import Edit, edited
from guard_proxy.wire.spans import share_out

MAX_DEPTH = 4
"""How many layers of JSON in a string of JSON are decoded."""

_OPENS = re.compile(r'\s*+[\[{"]')
# The closing quote is optional, so that a string that never closes is passed once and not once for each quote in it.
_STRINGS = re.compile(r'("[^"\\]*+(?:\\.[^"\\]*+)*+"?)', re.DOTALL)
_SCALAR = re.compile(r"[\w.+-]+")
_ESCAPE = re.compile(r"(\\(?:u(?i:d[89ab]..)\\u(?i:d[c-f]..)|u....|.))")
_SURROGATE = re.compile("[\ud800-\udfff]")
_encode = json.JSONEncoder(ensure_ascii=False).encode
_decode = json.JSONDecoder(strict=False).decode


class _Cell(NamedTuple):
    """A stretch that may be edited: the inside of a string, a number, or anything in text that is not valid JSON."""

    span: tuple[int, int]
    """In the readable text."""
    at: int
    """Where `source` starts in the whole source."""
    source: str
    value: str | None = None
    """What the inside of a string decodes to."""


def readable(source: str, depth: int = MAX_DEPTH) -> str:
    """`source` with the escapes in its strings decoded, if it looks like JSON. Truncated JSON and JSON Lines do."""
    if "\\" not in source or not depth or not _OPENS.match(source):
        return source
    if "\\\\" not in source and "\\u005" not in source and _is_json(source):
        # With no backslash in any value there is no inner layer, and the whole can be decoded as one string.
        inside = source.replace('\\"', '"').replace('"', '\\"').replace("\n", "\\n").replace("\r", "\\r")
        return str(orjson.loads('"' + inside.replace("\t", "\\t") + '"'))
    return "".join(_readable(_STRINGS.split(source), depth))


def rewritten(source: str, edits: Sequence[Edit]) -> str:
    """Apply edits that were made to `readable(source)`. JSON stays valid, and what is not edited keeps its bytes."""
    return edited(source, _located(source, edits, MAX_DEPTH))


def _readable(pieces: list[str], depth: int) -> list[str]:
    """Every other piece is a string."""
    texts = pieces.copy()
    for index in range(1, len(pieces), 2):
        if "\\" in pieces[index] and (value := _value(pieces[index])) is not None:
            closing = '"' if _is_closed(pieces[index]) else ""
            texts[index] = f'"{readable(value, depth - 1)}{closing}'
    return texts


def _located(source: str, edits: Sequence[Edit], depth: int) -> Iterator[Edit]:
    """The same edits, to `source` itself."""
    if not depth or not _OPENS.match(source):
        yield from edits
        return
    pieces, valid = _STRINGS.split(source), _is_json(source)
    spans = list(pairwise(accumulate(map(len, _readable(pieces, depth)), initial=0)))
    starts = list(accumulate(map(len, pieces), initial=0))
    touched = sorted(share_out(edits, spans))
    cells = [cell for index in touched for cell in _cells(pieces[index], spans[index], starts[index], valid)]
    for index, share in share_out(edits, [cell.span for cell in cells]).items():
        _, at, raw, value = cells[index]
        if value is not None:
            share = list(_escaped(raw, _located(value, share, depth - 1)))
        elif valid:
            share = [replace(share[0], start=0, end=len(raw), replacement=json.dumps(edited(raw, share)))]
        yield from (Edit(each.segment, at + each.start, at + each.end, each.replacement, each.action) for each in share)


def _cells(piece: str, span: tuple[int, int], at: int, valid: bool) -> list[_Cell]:
    start, end = span
    if piece.startswith('"') and (value := _value(piece)) is not None:
        closing = _is_closed(piece)
        return [_Cell((start + 1, end - closing), at + 1, piece[1 : len(piece) - closing], value)]
    if not valid:
        return [_Cell(span, at, piece)]
    return [_Cell((start + m.start(), start + m.end()), at + m.start(), m[0]) for m in _SCALAR.finditer(piece)]


def _escaped(raw: str, edits: Iterable[Edit]) -> Iterator[Edit]:
    """Edits to a string's value, as edits to its inside. Each escape stands for one character."""
    pieces = _ESCAPE.split(raw)
    lengths = list(map(len, pieces))
    # Where each plain run starts: in the value, and in `raw`.
    in_value = list(accumulate(lengths[::2], lambda start, length: start + length + 1, initial=0))
    in_raw = list(accumulate(lengths, initial=0))[::2]

    def moved(offset: int) -> int:
        run = bisect_right(in_value, offset) - 1
        return in_raw[run] + offset - in_value[run]

    for edit in edits:
        yield Edit(edit.segment, moved(edit.start), moved(edit.end), _encode(edit.replacement)[1:-1], edit.action)


def _is_closed(string: str) -> bool:
    inside = string[1:-1]
    return len(string) > 1 and string[-1] == '"' and (len(inside) - len(inside.rstrip("\\"))) % 2 == 0


def _value(string: str) -> str | None:
    """None where an escape is not one of JSON's."""
    try:
        return str(orjson.loads(string))
    except ValueError:
        pass
    try:
        return _SURROGATE.sub("\ufffd", _decode(string if _is_closed(string) else f'{string}"'))
    except ValueError:
        return None


def _is_json(source: str) -> bool:
    try:
        orjson.loads(source)
    except ValueError:
        return False
    return True
