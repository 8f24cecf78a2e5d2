"""Runs of digits, each judged once: a card, a national id, a telephone number, or just a number."""

import re
from collections.abc import Iterator, Sequence

from guard_proxy.entities.banking import CARD_SHAPE, card_confidence
from guard_proxy.entities.cues import cue_for
from guard_proxy.entities.national_ids import NUMERIC_SHAPE, scheme_by_mention, scheme_by_shape
from guard_proxy.entities.phones import EXTENSION, NORTH_AMERICAN_SHAPE, phone_confidence
from guard_proxy.entities.scan import Hit, Scan, spotter
from guard_proxy.text.segment import Span

_LONGEST = 38

_runs = spotter(r"\(?\+?\(?\d(?:(?:[ ./-]| [/-] |[ -]?\(|\)[ .-]?)?\d){6,}")
# Not a part of a name, a sum of money, a formula, a decimal or a longer code.
_STARTS = re.compile(
    r"(?<![\w$€£¥^\\])(?<!\w[.-])(?<!\d[,:*/])|(?<=[Tt]el\.)|(?<=No\.)|(?<=\d[,/])(?=\d{4}|\d{3}[.-]\d{3}[.-]|[+(])",
    re.A,
)
_ENDS = re.compile(r"(?![\w%^]|[.:*]\d|-[A-Za-z]*\d|\.[a-z]{2,4}\b)", re.A)
# As a placeholder, a bound would make its JSON Schema invalid.
_BOUND = re.compile(r'(?:[mM](?:in|ax)imum|maxLength|maxItems)"?: ?-?\Z')
_CARD = re.compile(CARD_SHAPE)
_SHAPES = re.compile(
    rf"(?<![\d.+-])(?:(?P<id>{NUMERIC_SHAPE})(?! \d{{4}}\b)|(?P<phone>{NORTH_AMERICAN_SHAPE})|(?P<card>{CARD_SHAPE}))"
    r"(?![\d.-])"
)
_DATE_OR_DECIMAL = re.compile(
    r"\d+\.\d+|(?:19|20)\d\d[./-]\d\d?[./-]\d\d?(?: \d\d?)?|\d\d?[./-]\d\d?[./-](?:19|20)\d\d(?: \d\d?)?"
)
_PIECE = re.compile(r"[^ /]{7,}")
_OPENING = re.compile(r"\(?\+|(?<![\d.-])(?:\(0|0[1-9]|\d{4} \d{4} \d{4} \d{4} )")
_SPACE = re.compile(" ")
_SEPARATORS = str.maketrans("", "", " ./-()+")


def numbers(scan: Scan, regions: Sequence[str]) -> Iterator[Hit]:
    """Each run as one number; failing that, the numbers that stand in it side by side."""
    text = scan.text
    for start, end in _runs(scan):
        if _DATE_OR_DECIMAL.fullmatch(text, start, end) or _BOUND.search(text, max(0, start - 13), start):
            continue
        if text[start] == "(" and text.find(")", start, end) < 0:
            start += 1
        if hit := _judged(scan, start, end, regions):
            yield hit
        elif end - start > 10 and not text[start:end].isdigit():
            done = start
            for first, last in _parts(text, start, end):
                if first >= done and (hit := _judged(scan, first, last, regions)):
                    done = last
                    yield hit


def _parts(text: str, start: int, end: int) -> list[Span]:
    spans = {match.span() for pattern in (_SHAPES, _PIECE) for match in pattern.finditer(text, start, end)}
    # A telephone number or a card may be followed by a time, an expiry date or a house number.
    if _OPENING.match(text, start):
        last = 19 if text[start] in "123456789" else 10
        spans |= {(start, space.start()) for space in _SPACE.finditer(text, start + last, min(end, start + 20))}
    return sorted(spans - {(start, end)}, key=lambda span: (span[0], -span[1]))


def _judged(scan: Scan, start: int, end: int, regions: Sequence[str]) -> Hit | None:
    text = scan.text
    written = text[start:end] if end - start <= _LONGEST else ""
    if not written or _DATE_OR_DECIMAL.fullmatch(written) or not _STARTS.match(text, start):
        return None
    extension = EXTENSION.match(text, end)
    if not (extension or _ENDS.match(text, end)) or written.count("(") != written.count(")"):
        return None
    digits = written.translate(_SEPARATORS)
    shaped = _SHAPES.fullmatch(written)
    shape = shaped.lastgroup if shaped else None
    cue = cue_for(scan, start, end)
    scheme = scheme_by_shape(written) if shape == "id" else None
    if scheme and (cue in (None, "document", "maybe_phone") or scheme == "us.ssn"):
        return "national_id", start, end, 0.95, scheme
    if (cue == "card" or _CARD.fullmatch(written)) and (sure := card_confidence(digits, written != digits, cue)):
        return "card", start, end, sure, "luhn"
    if "+" not in written and cue != "phone":
        if scheme := scheme_by_mention(scan, digits):
            return "national_id", start, end, 0.9, scheme
        if cue == "document" and 7 <= len(digits) <= 18:
            return "national_id", start, end, 0.8, "document"
    if shape == "phone" and (cue != "other" or written[0] in "(+"):
        sure = 0.9
    else:
        in_chinese = "\u4e00" <= text[start - 1 : start] <= "\u9fff" and len(digits) == 11
        sure = phone_confidence(written, digits, cue, (*regions, "CN") if in_chinese else regions)
    return ("phone", start, extension.end() if extension else end, sure, "phone") if sure else None
