"""Which writing system a text is in."""

import functools
import unicodedata
from collections import Counter

_NAMED = (
    *("latin", "greek", "cyrillic", "armenian", "georgian", "hebrew", "arabic", "ethiopic", "hangul"),
    *("devanagari", "bengali", "gurmukhi", "gujarati", "oriya", "tamil", "telugu", "kannada", "malayalam", "sinhala"),
    *("thai", "lao", "khmer", "myanmar", "tibetan"),
)
# A letter's Unicode name starts with its script.
_BY_NAME = {name.upper(): name for name in _NAMED} | {"CJK": "han", "HIRAGANA": "kana", "KATAKANA": "kana"}
SCRIPTS = (*_NAMED, "han", "kana", "other", "unknown")


def detect_script(text: str) -> str:
    """The script of most of the letters, one of SCRIPTS: `unknown` if there are none. Latin loses a tie."""
    return dominant(count_scripts(text))


def count_scripts(text: str) -> Counter[str]:
    counts: Counter[str] = Counter()
    for character, count in Counter(text).items():
        if character.isalpha():
            counts[script_of(character)] += count
    return counts


def dominant(counts: Counter[str]) -> str:
    return max(counts, key=lambda script: (counts[script], script != "latin"), default="unknown")


@functools.lru_cache(maxsize=8192)
def script_of(letter: str) -> str:
    # Full-width, mathematical and superscript forms are named for their shape, and decompose to a plain letter.
    forms = letter + unicodedata.normalize("NFKD", letter)
    words = (unicodedata.name(form, "").replace("-", " ").partition(" ")[0] for form in forms)
    return next((_BY_NAME[word] for word in words if word in _BY_NAME), "other")
