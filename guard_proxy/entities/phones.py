"""Telephone numbers, in international and national forms."""

import re
from collections.abc import Sequence

from guard_proxy.entities.cues import Cue

NORTH_AMERICAN_SHAPE = r"(?:(?:\+|00)?1[ .-]?)?(?:\(\d{3}\)[ -]?\d{3}[ .-]?|\d{3}-\d{3}-|\d{3}\.\d{3}\.)\d{4}"
EXTENSION = re.compile(r"(?i)(?:x|,? ?ext\.? ?)\d{1,6}\b", re.ASCII)

# Forms that little but a telephone number has, so that they need no word beside them.
_NATIONAL = re.compile(
    r"\(0?[1-9]\d{0,4}\)[ -]?\d{2,5}(?:[ .-]?\d{2,4}){1,3}"  # an area code in brackets
    r"|0[1-9]\d{0,3}(?:[ /-]| [/-] )\d{2,8}(?:[ -]\d{2,4}){0,3}"  # a trunk prefix, then groups
    r"|0[1-9](?:\.\d\d){4}"  # France
    r"|8[ -]?\(?[3489]\d\d\)?[ -]\d{3}[ -]\d\d[ -]?\d\d"  # Russia
    r"|1[3-9]\d[ -]\d{4}[ -]\d{4}"  # China
    r"|(?:1 )?[2-9]\d\d [2-9]\d\d[ -]\d{4}"  # North America, with spaces
    r"|[1-9]\d 9\d{4}-\d{4}"  # Brazil
    r"|[4-9]\d\d-\d{3}-\d{3}|[6-9]\d\d(?: \d\d){3}"  # Poland, Spain
    r"|0(?:[467]\d{8}|7\d{9}|10[2-9]\d{7}|[789]0\d{8}|1[5-7]\d{8,9}|8[1-9]\d{8,9}|9\d{8,9})"  # mobiles, unspaced
)
_NOT_A_PHONE = re.compile(
    r"(?:19|20)\d\d([./-])[01]?\d\1[0-3]?\d\b.*|[0-3]?\d([ ./-])[0-3]?\d\2(?:19|20)\d\d\b.*"  # dates
    r"|\(?(?:19|20)\d\d\)? ?[-/] ?(?:19|20)\d\d|\+?\d+\.\d+|\+?\d{1,3}(?:\.\d{3})+"  # years, decimals, thousands
    r"|(?:\d{1,3}\.){3}\d{1,3}|.*\b\d \d \d\b.*|[01 ]+"  # IP addresses, lists, bits
    r"|\d{5}-\d{4}"  # ZIP codes
)
_THOUSANDS = re.compile(r"\d{1,3}(?: \d{3})* 000|\d(?: \d{3})+|\d+0-\d+00|\d+ [/-] \d+")


def phone_confidence(written: str, digits: str, cue: Cue | None, regions: Sequence[str]) -> float:
    """How sure it is that the whole of `written` is a telephone number. Zero if it is not one."""
    if not 7 <= len(digits) <= 17 or _NOT_A_PHONE.fullmatch(written):
        return 0.0
    if cue == "phone":
        return 0.9 if len(digits) <= 15 else 0.0
    if "+" in written[:2]:
        return _international(digits, lenient=cue == "maybe_phone" or not written[1:].isdigit())
    if cue == "maybe_phone" and _could_be_dialled(written, digits):
        return 0.7
    if cue == "other":
        return 0.0
    if written.startswith("00") and not written.isdigit():
        return _international(digits[2:], lenient=False)
    if 9 <= len(digits) <= 12 and _NATIONAL.fullmatch(written):
        return 0.7
    return 0.7 if any(_is_valid_in(region, digits) for region in regions) else 0.0


def _could_be_dialled(written: str, digits: str) -> bool:
    if digits.endswith("00000") or _THOUSANDS.fullmatch(written):
        return False
    # Ten digits that start with 1 are more often a time in seconds.
    return len(digits) <= 13 if written != digits else 9 <= len(digits) <= 12 and not re.match(r"1\d{9}$", digits)


def _international(digits: str, lenient: bool) -> float:
    import phonenumbers

    try:
        number = phonenumbers.parse(f"+{digits}")
    except phonenumbers.NumberParseException:
        return 0.0
    if phonenumbers.is_valid_number(number):
        return 1.0
    # Numbering plans change faster than the library's copy of them.
    return 0.8 if lenient and len(digits) >= 9 and phonenumbers.is_possible_number(number) else 0.0


def _is_valid_in(region: str, digits: str) -> bool:
    import phonenumbers

    try:
        return phonenumbers.is_valid_number(phonenumbers.parse(digits, region))
    except phonenumbers.NumberParseException:
        return False
