"""Findings in a text that is still arriving."""

from collections.abc import Collection

from guard_proxy.entities.addresses import LETTERS
from guard_proxy.entities.assignments import LONGEST_PHRASE
from guard_proxy.entities.cues import REACH_AFTER
from guard_proxy.entities.finders import Finders
from guard_proxy.entities.finding import BUILTIN_KINDS
from guard_proxy.entities.prefixes import unsettled
from guard_proxy.entities.scan import folded
from guard_proxy.entities.secrets import PRIVATE_KEY

# Every built-in finding, and what follows it and bears on it, lies within a match of these.
_WORD = rf"[!-~{LETTERS}]+"
_NUMBER = rf"[(+]*\d(?:[ ()./-]{{0,3}}\d){{6,}}[^\n]{{0,{REACH_AFTER}}}"
_SPANNING = {
    "phone": _NUMBER,
    "card": _NUMBER,
    "national_id": rf"{_NUMBER}|\b[A-Z]{{1,6}} ?\d[A-Z0-9 -]{{0,20}}",
    "iban": rf"{_NUMBER}|\b[A-Za-z]{{2}} ?\d\d(?:[ -]?[A-Za-z0-9]){{0,31}}",
    "private_key": PRIVATE_KEY,
    "password": rf"""(?:[:=]|(?i:pass\w*)(?: is)?) *["'`][ !#-&(-_a-~]{{0,{LONGEST_PHRASE}}}["'`]""",
}


class ArrivingFindings:
    def __init__(self, finders: Finders, kinds: Collection[str]) -> None:
        config = finders.config
        builtin = sorted({_SPANNING.get(kind, _WORD) for kind in BUILTIN_KINDS.intersection(kinds)})
        self._builtin = "|".join([_WORD, *builtin]) if builtin else None
        self._patterns = [pattern for kind in kinds for pattern in config.patterns.get(kind, ())]
        self._words = finders.words if any(kind in config.words for kind in kinds) else None

    def unsettled(self, text: str, start: int) -> int:
        """The first place from `start` on where more text could make or change a finding, but for learnt ones."""
        places = [unsettled(pattern, text, start) for pattern in self._patterns]
        plain = folded(text)
        if self._builtin:
            places.append(unsettled(self._builtin, plain, start))
        if self._words:
            places.append(start + self._words.unsettled(plain[start:]))
        return min(places, default=len(text))
