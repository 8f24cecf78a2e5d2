"""Payment cards and IBANs."""

import functools
import re
from collections.abc import Iterator

from guard_proxy.entities.cues import Cue
from guard_proxy.entities.scan import Hit, Scan, spotter

CARD_SHAPE = (
    r"\d{12,19}|\d{4}(?P<gap>[ .-])(?:\d{6}(?P=gap)\d{4,5}|\d{4}(?P=gap)\d{4}(?:(?P=gap)\d{1,4}(?:(?P=gap)\d{3})?)?)"
)
_ISSUED = re.compile(
    r"4\d{12}(?:\d{3}){0,2}"  # Visa
    r"|(?:5[1-5]|2[2-7]|35|6[0245]|8[12]|9792)\d{12,14}(?<=\d{16})(?:\d{3})?"  # Mastercard, Mir, Discover, UnionPay
    r"|3[47]\d{13}|3[0689]\d{12}|(?:2131|1800)\d{11}"  # American Express, Diners Club, JCB
    r"|(?:50|5[6-8]|63|67|06)\d{10}(?:\d{4}|\d{7})?"  # Maestro, Elo
)

_ibans = spotter(r"(?i)\b[A-Z]{2} ?\d\d(?:[ -]?[A-Z0-9]){11,}\b")
# A Polish account number is the IBAN without its first two letters.
_polish_accounts = spotter(r"\b\d\d(?: ?\d{4}){6}\b")
_IBAN_START = re.compile(r"(?i)\b([A-Z]{2}) ?\d\d", re.ASCII)
_GROUP = re.compile(r"[A-Za-z0-9]+")


def card_confidence(digits: str, grouped: bool, cue: Cue | None) -> float:
    """How sure it is that these digits are a card's. One long number in ten passes Luhn's check, so more is asked."""
    from stdnum import luhn

    if cue == "card":
        return 0.95 if 12 <= len(digits) <= 19 and luhn.is_valid(digits) else 0.0
    if cue in ("other", "phone") and not (grouped and len(digits) > 13):
        return 0.0
    return 0.9 if _ISSUED.fullmatch(digits) and luhn.is_valid(digits) else 0.0


def ibans(scan: Scan) -> Iterator[Hit]:
    text = scan.text
    for first, last in _ibans(scan):
        # Words of four letters look like groups, so one candidate may run on into the next IBAN.
        for opening in _IBAN_START.finditer(text, first, last):
            if end := _iban_end(text, opening.start(), opening[1].upper()):
                yield "iban", opening.start(), end, 1.0, "iban"
    for start, end in _polish_accounts(scan):
        if text[start - 1 : start] != "." and _checks_out("PL" + text[start:end].replace(" ", "")):
            yield "iban", start, end, 0.9, "iban"


def _checks_out(iban: str) -> bool:
    from stdnum.iso7064 import mod_97_10

    return bool(mod_97_10.is_valid(iban[4:] + iban[:4]))


def _iban_end(text: str, start: int, country: str) -> int | None:
    length, compact = _iban_length(country), ""
    for group in _GROUP.finditer(text, start, start + 2 * length):
        compact += group[0].upper()
        if len(compact) >= length:
            return group.end() if len(compact) == length and _checks_out(compact) else None
    return None


@functools.cache
def _iban_length(country: str) -> int:
    """By the IBAN registry. Zero for a country that has none."""
    from stdnum import numdb

    layout = numdb.get("iban").info(country)[0][1].get("bban")
    return 4 + sum(map(int, re.findall(r"\d+", layout))) if layout else 0
