"""Which language a text is in, and whether a model that knows only English can read a state."""

import functools
import re
import threading
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any, TypedDict

from guard_proxy.questions.spec import as_text
from guard_proxy.text.script import count_scripts, dominant, script_of

UNDETERMINED = "und"
_CODES = """
    af am an ar as az ba be bg bn br bs ca cs cy da de dz el en eo es et eu fa ff fi fo fr fy ga gd gl gn gu ha he
    hi hr ht hu hy id ig is it ja jv ka ki kk km kn ko ku ky la lb lg ln lo lt lv mg mk ml mn mr ms mt my ne nl no
    oc om or pa pl ps pt qu ro ru rw sa se si sk sl sn so sq sr st sv sw ta te tg th tk tl tr tt ug uk ur uz vi vo
    wa xh yo zh zu
"""
LANGUAGES = frozenset([*_CODES.split(), UNDETERMINED])

# The identifier's other labels that have an ISO 639-1 code. Its remaining ones are small relatives of big languages.
_VARIETIES = {
    "nn": "no",
    "ary": "ar",
    "arz": "ar",
    "wuu": "zh",
    "yue": "zh",
    "uzs": "uz",
    "sdh": "ku",
    "ltg": "lv",
    "grc": "el",
    "hbo": "he",
    "kik": "ki",
    "gug": "gn",
    "fuv": "ff",
    "zxx": UNDETERMINED,
}
# The identifier takes all its languages to be equally common. These log-odds tip a few words towards the likelier ones.
_WIDELY_USED = ("zh", "es", "fr", "de", "pt", "ru", "ja", "ar", "hi", "it", "ko", "id", "tr", "nl", "pl", "vi")
_PRIOR = {"en": 8.0} | dict.fromkeys(_WIDELY_USED, 4.0)
_SAMPLE = 600
_ADDRESS = re.compile(r"https?://\S+|(?<!\S)[^\s@]+@\S+")
_WORD = re.compile(r"[^\W\d_]+")
_PROSE_WORD = re.compile(r"(?<!\S)[^\W\d_]+(?:['’-][^\W\d_]+)?(?=[,.;:!?]?(?:\s|$))")
_LOADING = threading.Lock()

_NAMED_FROM_WORDS = 4
_WHOLE_MARGIN = 6.0
_PART_MARGIN = 25.0
"""A long state has many parts, each a chance to be wrong, so a part needs more evidence than the whole."""


class Analysis(TypedDict):
    script: str
    script_profile: dict[str, float]
    language: str | None
    is_english: bool
    non_latin_fraction: float
    mixed_segment: str | None


def language_of(text: str) -> str:
    """The ISO 639-1 code, one of LANGUAGES: `no` for either Norwegian, and `und` where there is nothing to go on.

    The first call loads the identifier. Code blocks and addresses are passed over, and long text is sampled.
    """
    return _identified(text)[0]


def analyse(state: Any) -> Analysis:
    """Read every string in a state: text, bytes, or mappings and lists of them. Keys are not read.

    `language` is named for Latin script alone, and from four words up. One line or value that is not English makes
    the state not English, however long the rest; it is then the `mixed_segment`.
    """
    values = list(_strings(state))
    whole = "\n".join(values)
    counts = count_scripts(whole)
    script, language, english = _verdict(whole, counts)
    mixed = None
    if english:
        for part in dict.fromkeys(line.strip() for line in whole.splitlines()):
            if foreign := _foreign_part(part):
                language, english, mixed = None if foreign == UNDETERMINED else foreign, False, part
                break
    letters = counts.total()
    return {
        "script": script,
        "script_profile": {name: count / letters for name, count in counts.items()},
        "language": language,
        "is_english": english,
        "non_latin_fraction": round(1 - counts["latin"] / letters, 4) if letters else 0.0,
        "mixed_segment": mixed,
    }


def is_english(state: Any) -> bool:
    """True unless some of the state is in another language. Numbers and code count as English."""
    return analyse(state)["is_english"]


def _strings(state: Any) -> Iterator[str]:
    pending, seen = [state], set()
    while pending:
        value = pending.pop()
        if isinstance(value, str | bytes):
            yield as_text(value)
        elif isinstance(value, Mapping | list | tuple) and id(value) not in seen:
            seen.add(id(value))
            pending += reversed(list(value.values() if isinstance(value, Mapping) else value))


def _verdict(text: str, counts: Counter[str]) -> tuple[str, str | None, bool]:
    """The script, the language, and whether the text taken as one piece is English."""
    script, letters = dominant(counts), counts.total()
    if script != "latin":
        return script, None, script == "unknown"
    others = letters - counts["latin"]
    # Latin letters mix into every language as names and code, so a fair share of any other script decides.
    if (others >= letters / 5 or others >= max(10, letters / 10)) and _running_letters(text):
        return dominant(counts - Counter(latin=counts["latin"])), None, False
    language, margin = _identified(text)
    english = language in ("en", UNDETERMINED) or margin < _WHOLE_MARGIN
    named = len(text.split(maxsplit=_NAMED_FROM_WORDS)) >= _NAMED_FROM_WORDS and (language == "en" or not english)
    return script, language if named else None, english


def _foreign_part(part: str) -> str | None:
    """The language of a line that is not English: `und` if its script shows that much."""
    if not part.isascii():
        running = _running_letters(part)
        if running >= 5 and running >= count_scripts(part).total() / 5:
            return UNDETERMINED
    prose = _PROSE_WORD.findall(part)
    if sum(word.islower() for word in prose) < 3:
        return None
    language, margin = _identified(" ".join(prose))
    return language if margin >= _PART_MARGIN and language not in ("en", UNDETERMINED) else None


def _running_letters(text: str) -> int:
    """Letters of other scripts that make up words, unlike a lone symbol or a capitalised name."""
    words = (word for word in _WORD.findall(text) if not word.isascii() and not word.istitle())
    foreign = (sum(script_of(letter) != "latin" for letter in word) for word in words)
    return sum(count for count in foreign if count > 1)


def _identified(text: str) -> tuple[str, float]:
    """The likeliest language, and its log-odds over English."""
    prose = " ".join(text.split("```")[::2]).strip() or text
    if len(prose) > 3 * _SAMPLE:
        middle = (len(prose) - _SAMPLE) // 2
        prose = f"{prose[:_SAMPLE]} {prose[middle : middle + _SAMPLE]} {prose[-_SAMPLE:]}"
    prose = _ADDRESS.sub(" ", prose)
    if not _WORD.search(prose):
        return UNDETERMINED, 0.0
    with _LOADING:
        identifier = _identifier()
    ranked = dict(identifier.rank(prose))
    if len(set(ranked.values())) == 1:
        return UNDETERMINED, 0.0
    scores = {
        label: score + _PRIOR.get(label, 0.0)
        for label, score in ranked.items()
        if len(label) == 2 or label in _VARIETIES
    }
    best = max(scores, key=scores.__getitem__)
    return _VARIETIES.get(best, best), scores[best] - scores["en"]


@functools.cache
def _identifier() -> Any:
    from py3langid.langid import MODEL_FILE, LanguageIdentifier

    return LanguageIdentifier.from_model_file(MODEL_FILE)
