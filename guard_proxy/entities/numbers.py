"""Runs of digits, each judged once: a card, a national id, a telephone number, or just a number."""

import re
from collections.abc import Iterator, Sequence

from guard_proxy.entities.banking import CARD_SHAPE, card_confidence
from guard_proxy.entities.cues import Cue, cue_for
from guard_proxy.entities.national_ids import NUMERIC_SHAPE, scheme_by_mention, scheme_by_shape
from guard_proxy.entities.phones import EXTENSION, NORTH_AMERICAN_SHAPE, phone_confidence
from guard_proxy.entities.scan import Hit, Scan, spotter

_LONGEST = 32

_runs = spotter(r"\(?\+?\(?\d(?:(?:[ ./-]| [/-] |[ -]?\(|\)[ .-]?)?\d){6,}")
_STARTS = re.compile(
    r"(?<![A-Za-z0-9_$€£¥^*\\])(?<![0-9A-Za-z][./-])(?<!\d[,:])|(?<=[Tt]el\.)|(?<=\d,)(?=\d{4}|[+(])", re.A
)
_ENDS = re.compile(r"(?![A-Za-z0-9_%^*]|[.:]\d|-[A-Za-z]*\d|,\d{1,2}\b(?!,)|\.[a-z]{2,4}\b)", re.A)
_SHAPES = re.compile(
    rf"(?<![\d.+/-])(?:(?P<id>{NUMERIC_SHAPE})(?! \d{{4}}\b)|(?P<phone>{NORTH_AMERICAN_SHAPE})|(?P<card>{CARD_SHAPE}))"
    r"(?![\d./-])"
)
_PIECE = re.compile(r"(?<![^ ])\S{7,}")
_SEPARATORS = str.maketrans("", "", " ./-()+")


def numbers(scan: Scan, regions: Sequence[str]) -> Iterator[Hit]:
    for start, end in _runs(scan):
        yield from _Run(scan, regions).read(start, end)


class _Run:
    def __init__(self, scan: Scan, regions: Sequence[str]) -> None:
        self._scan, self._text, self._regions = scan, scan.text, regions

    def read(self, start: int, end: int) -> Iterator[Hit]:
        """The run as one number; failing that, the numbers that stand in it side by side."""
        text = self._text
        if text[start] == "(" and text.find(")", start, end) < 0:
            start += 1
        if hit := self._judge(start, end):
            yield hit
        elif text.find(" ", start, end) >= 0:
            done = start
            for hit in self._parts(start, end):
                if hit[1] >= done:
                    done = hit[2]
                    yield hit

    def _parts(self, start: int, end: int) -> list[Hit]:
        text = self._text
        spans = {match.span() for pattern in (_SHAPES, _PIECE) for match in pattern.finditer(text, start, end)}
        # A telephone number or a card may be followed by a time, an expiry date or a house number.
        for first in {start, *(first for first, _ in spans), *(m.start() for m in _PLUS.finditer(text, start, end))}:
            if text[first] == "+" or _CARD_START.match(text, first):
                spans |= {(first, space.start()) for space in _SPACE.finditer(text, first + 10, min(end, first + 24))}
        spans.discard((start, end))
        ordered = sorted(spans, key=lambda span: (span[0], -span[1]))
        return [hit for span in ordered if (hit := self._judge(*span))]

    def _judge(self, start: int, end: int) -> Hit | None:
        text = self._text
        if end - start > _LONGEST or not _STARTS.match(text, start):
            return None
        extension = EXTENSION.match(text, end)
        if not extension and not _ENDS.match(text, end):
            return None
        written = text[start:end]
        digits = written.translate(_SEPARATORS)
        shaped = _SHAPES.fullmatch(written)
        shape = shaped.lastgroup if shaped else None
        if not shape and _DATE_OR_DECIMAL.fullmatch(written):
            return None
        cue: Cue | None = cue_for(text, start, end)
        if cue != "card" and shape == "id" and (scheme := scheme_by_shape(written)):
            if cue not in ("other", "phone") or scheme == "us.ssn":
                return "national_id", start, end, 0.95, scheme
        if _CARD.fullmatch(written) and (sure := card_confidence(digits, written != digits, cue)):
            return "card", start, end, sure, "luhn"
        if "+" not in written and cue != "phone":
            if scheme := scheme_by_mention(self._scan, digits):
                return "national_id", start, end, 0.9, scheme
            if cue == "document" and len(digits) <= 18:
                return "national_id", start, end, 0.8, "document"
        if shape == "phone" and (cue != "other" or written[0] in "(+"):
            sure = 0.9
        else:
            sure = phone_confidence(written, digits, cue, self._regions)
        return ("phone", start, extension.end() if extension else end, sure, "phone") if sure else None


_CARD = re.compile(CARD_SHAPE)
_CARD_START = re.compile(r"\d{4} \d{4} \d{4} \d{4} ")
_PLUS = re.compile(r"\+")
_SPACE = re.compile(" ")
_DATE_OR_DECIMAL = re.compile(
    r"\d+\.\d+|(?:19|20)\d\d[./-]\d\d?[./-]\d\d?(?: \d\d?)?|\d\d?[./-]\d\d?[./-](?:19|20)\d\d"
)
