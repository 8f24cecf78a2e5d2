"""Reads disguised text as an LLM would. Only the models see the result: what is forwarded stays as it was."""

import binascii
import html
import re
import unicodedata
from urllib.parse import unquote

_LAYERS = 3
_TAG_OFFSET = 0xE0000

_TAGS = re.compile("[\U000e0020-\U000e007e]+")
_INVISIBLE = re.compile(
    "[\x00-\x08\x0e-\x1f\x7f\xad\u034f\u061c\u115f\u1160\u180e\u200b\u200e\u200f\u202a-\u202e\u2060-\u206f\u3164"
    "\ufe00-\ufe0f\ufeff\uffa0\ud800-\udfff\U000e0000-\U000e01ef]+"
    # Joiners are spelling in Arabic and Indic scripts, and glue in emoji. Anywhere else they only split words.
    "|(?<![\u0600-\u0dff\u2600-\u27bf\ufe0f\U0001f000-\U0001faff])[\u200c\u200d]+"
    "|[\u0300-\u036f]+"
)

_CYRILLIC_AND_GREEK = "аеорсухіјѕԁһӏԛԝкАВЕКМНОРСТХУІЈЅαεικνορτυχϲΑΒΕΖΗΙΚΜΝΟΡΤΥΧ"
_THEIR_LATIN = "aeopcyxijsdhlqwkABEKMHOPCTXYIJSaeikvoptuxcABEZHIKMNOPTYX"
_ARMENIAN_AND_PHONETIC = "օոսհɑɡɩᴀʙᴄᴅᴇꜰɢʜɪᴊᴋʟᴍɴᴏᴘʀꜱᴛᴜᴠᴡʏᴢ"
_TWINS = _CYRILLIC_AND_GREEK + _ARMENIAN_AND_PHONETIC
_TO_LATIN = str.maketrans(_TWINS, _THEIR_LATIN + "onuhagiabcdefghijklmnoprstuvwyz")
_MIXED = re.compile(f"[A-Za-z][{_TWINS}]|[{_TWINS}][A-Za-z]")
_ALL_LATIN_LOOKING = re.compile(rf"\b[A-Za-zÀ-ž{_TWINS}]+\b")

_ESCAPES = re.compile(r"(?:\\{1,2}u[0-9a-fA-F]{4})+|\\{1,2}[nrt](?![a-z]{1,8}\{)|\\{1,8}(?=[\"'/])")
_ENTITY = re.compile(r"&#\w{1,12};?|&\w{2,12};")
_PERCENT = re.compile(r"%[0-9a-fA-F]{2}")
_HEX = re.compile(r"(?<![0-9A-Za-z])(?:(?:\\x|0x)?[0-9a-fA-F]{2}[ :,]{0,2}){8,}")
_HEX_NOISE = re.compile(r"\\x|0x|[ :,]")
_BASE64 = re.compile(r"(?<![A-Za-z0-9+/_-])[A-Za-z0-9+/_-]{16,}(?:(?<=\S{60})\r?\n[A-Za-z0-9+/]+)*={0,2}")
_URL_SAFE = str.maketrans("-_", "+/", "=\r\n")
_BINARY = re.compile("[\x00-\x08\x0e-\x1f\ufffd]")
_WORDS = re.compile(r"[^\W\d]{2}|[^\x00-\x7f]")
_SPACED = re.compile(r"(?<!\S)(?:\S\s{1,5}){5,}\S(?!\S)")
_JOINED = re.compile(r"(?<![^\W_])[^\W\d_]([-._*|/·+])(?:[^\W\d_]\1)+[^\W\d_](?![^\W_])")
_LETTER_GAP = re.compile(r"(?<=\S)\s(?=\S)")


def unmask(text: str, layers: int = _LAYERS) -> str:
    """Undo invisible characters, look-alike letters, spaced-out letters, escapes and encoded runs."""
    if not text.isascii():
        text = _TAGS.sub(_untag, unicodedata.normalize("NFKC", text))
    if not (text.isascii() and text.isprintable()):
        text = _INVISIBLE.sub("", text)
    if not text.isascii() and _MIXED.search(text):
        text = _ALL_LATIN_LOOKING.sub(lambda word: word[0].translate(_TO_LATIN), text)
    text = _JOINED.sub(lambda word: word[0].replace(word[1], ""), text)

    decoded = _BASE64.sub(_from_base64, _HEX.sub(_from_hex, text))
    if "%" in decoded and _PERCENT.search(decoded):
        decoded = unquote(decoded if " " in decoded.strip() else decoded.replace("+", " "))
    if "\\" in decoded:
        decoded = _ESCAPES.sub(_unescape, decoded)
    if "&" in decoded:
        decoded = _ENTITY.sub(lambda entity: html.unescape(entity[0]), decoded)
    if decoded != text and layers:
        return unmask(decoded, layers - 1)
    return _SPACED.sub(_close_up, text)


def _untag(run: re.Match[str]) -> str:
    return f" {''.join(chr(ord(tag) - _TAG_OFFSET) for tag in run[0])} "


def _unescape(escape: re.Match[str]) -> str:
    if "u" not in escape[0]:
        return " " if escape[0][-1].isalpha() else ""
    return bytes.fromhex(escape[0].replace("\\", "").replace("u", "")).decode("utf-16-be", "ignore")


def _from_hex(run: re.Match[str]) -> str:
    return _if_text(bytes.fromhex(_HEX_NOISE.sub("", run[0])), run[0])


def _from_base64(run: re.Match[str]) -> str:
    digits = run[0].translate(_URL_SAFE)
    return _if_text(binascii.a2b_base64(digits[: -1 if len(digits) % 4 == 1 else None] + "=="), run[0])


def _if_text(data: bytes, original: str) -> str:
    """The decoded run where it reads as text. Hashes, keys, images and tables of numbers stay as they are."""
    text = data.decode(errors="replace")
    return f" {text} " if len(_BINARY.findall(text)) <= len(text) // 20 and _WORDS.search(text) else original


def _close_up(run: re.Match[str]) -> str:
    closed = _LETTER_GAP.sub("", run[0])
    return closed if sum(map(str.isalpha, closed)) >= 0.6 * len("".join(closed.split())) else run[0]
