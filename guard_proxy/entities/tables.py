"""The heading of the column that a place in a CSV, TSV or Markdown table is in."""

import bisect
import itertools
import re
from functools import cached_property

_DELIMITERS = "\t|,;"
_WIDEST_ROW = 2000
_QUOTED = re.compile(r'(?:^|(?<=[\t|,;]))"[^"]*+"(?=[\t|,;\r]|$)')


class Tables:
    """A table is a run of lines with the same number of one delimiter. Its first line has the headings."""

    def __init__(self, text: str) -> None:
        self._text = text
        self._header_rows: dict[str, list[int]] = {}

    @cached_property
    def _lines(self) -> list[str]:
        return self._text.split("\n")

    @cached_property
    def _starts(self) -> list[int]:
        return [0, *itertools.accumulate(len(line) + 1 for line in self._lines)]

    def heading(self, place: int) -> str | None:
        before = self._text[max(0, place - 24) : place].rstrip(' "')
        if not before or before[-1] not in _DELIMITERS + "\n":
            return None
        row = bisect.bisect_right(self._starts, place) - 1
        line, offset = self._lines[row], place - self._starts[row]
        if not row or len(line) > _WIDEST_ROW:
            return None
        line = _unquoted(line)
        delimiter = before[-1] if before[-1] != "\n" else next((sign for sign in _DELIMITERS if sign in line), ",")
        header = self._headers(delimiter)[row]
        if header == row or delimiter not in line:
            return None
        return _unquoted(self._lines[header]).split(delimiter)[line.count(delimiter, 0, offset)]

    def _headers(self, delimiter: str) -> list[int]:
        if delimiter not in self._header_rows:
            rows = self._header_rows[delimiter] = []
            counts = (_unquoted(line).count(delimiter) if len(line) <= _WIDEST_ROW else -1 for line in self._lines)
            for _, alike in itertools.groupby(counts):
                rows += [len(rows)] * len(list(alike))
        return self._header_rows[delimiter]


def _unquoted(line: str) -> str:
    """With the delimiters inside quoted cells blanked."""
    return _QUOTED.sub(lambda cell: re.sub(r"[\t|,;]", " ", cell[0]), line) if '"' in line else line
