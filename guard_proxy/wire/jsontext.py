"""JSON inside a string, such as a call's arguments or a tool's result: read without escapes, edited without harm."""

import json
import re
from collections.abc import Sequence
from typing import NamedTuple

import orjson

from guard_proxy.text.segment import Edit, edited
from guard_proxy.wire.spans import share_out

MAX_DEPTH = 4
"""How many layers of JSON in a string of JSON are decoded."""

_OPENS = re.compile(r'\s*[\[{"]')
# The closing quote is optional, so that a string that never closes is passed once and not once for each quote in it.
_STRING = r'"[^"\\]*+(?:\\.[^"\\]*+)*+"?'
_STRINGS = re.compile(f"({_STRING})", re.DOTALL)
_VALUES = re.compile(rf"({_STRING}|[\w.+-]++)", re.DOTALL)
_SURROGATE = re.compile("[\ud800-\udfff]")
_decode = json.JSONDecoder(strict=False).decode


class _Token(NamedTuple):
    source: str
    value: str | None
    """What a string decodes to. None for anything else."""


def readable(source: str, depth: int = MAX_DEPTH) -> str:
    """`source` with the escapes in its strings decoded, if it looks like JSON. Truncated JSON and JSON Lines do."""
    if "\\" not in source or not depth or not _OPENS.match(source):
        return source
    pieces = _STRINGS.split(source)
    for index in range(1, len(pieces), 2):
        if "\\" in pieces[index]:
            pieces[index] = _text(_token(pieces[index]), depth)
    return "".join(pieces)


def rewritten(source: str, edits: Sequence[Edit], depth: int = MAX_DEPTH) -> str:
    """Apply edits that were made to `readable(source)`. JSON stays valid, and what is not edited keeps its bytes."""
    if not depth or not _OPENS.match(source):
        return edited(source, edits)
    valid = _is_json(source)
    tokens = [_token(piece) for piece in (_VALUES if valid else _STRINGS).split(source)]
    spans, editable, at = [], [], 0
    for index, token in enumerate(tokens):
        end = at + len(_text(token, depth))
        if token.value is not None:
            spans.append((at + 1, end - 1))
            editable.append(index)
        elif index % 2 or not valid:
            spans.append((at, end))
            editable.append(index)
        at = end
    shares = share_out(edits, spans)
    if not shares:
        return edited(readable(source, depth), edits)
    pieces = [token.source for token in tokens]
    for span, share in shares.items():
        token = tokens[editable[span]]
        text = edited(token.source, share) if token.value is None else rewritten(token.value, share, depth - 1)
        quote = valid or token.value is not None
        pieces[editable[span]] = json.dumps(text, ensure_ascii=False) if quote else text
    return "".join(pieces)


def _token(source: str) -> _Token:
    if not source.startswith('"'):
        return _Token(source, None)
    if "\\" not in source and len(source) > 1 and source.endswith('"'):
        return _Token(source, source[1:-1])
    try:
        return _Token(source, orjson.loads(source))
    except ValueError:
        pass
    try:
        return _Token(source, _SURROGATE.sub("\ufffd", _decode(source)))
    except ValueError:
        return _Token(source, None)


def _text(token: _Token, depth: int) -> str:
    return token.source if token.value is None else f'"{readable(token.value, depth - 1)}"'


def _is_json(source: str) -> bool:
    try:
        orjson.loads(source)
    except ValueError:
        return False
    return True
