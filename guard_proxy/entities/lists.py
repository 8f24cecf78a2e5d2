"""The policy's own patterns and word lists."""

import re
from collections.abc import Iterator, Mapping, Sequence

from guard_proxy.entities.prefixes import compile_quietly
from guard_proxy.entities.scan import Hit, Scan

# Chinese, Japanese, Korean and Thai put no space after a word, so each of their characters is a token.
_UNSPACED = "\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af"
TOKEN = re.compile(rf"(?:[^\W{_UNSPACED}]|[\u0300-\u036f\u0900-\u0963])+|\S")


class PatternFinder:
    def __init__(self, patterns: Mapping[str, Sequence[str]]) -> None:
        self._patterns = [(kind, compile_quietly(pattern)) for kind, some in patterns.items() for pattern in some]

    def __call__(self, scan: Scan) -> Iterator[Hit]:
        for kind, pattern in self._patterns:
            group = pattern.groupindex.get("value", 0)
            for match in pattern.finditer(scan.original):
                start, end = match.span(group)
                if start < end:
                    yield kind, start, end, 1.0, "pattern"


class WordFinder:
    """Whole words and phrases, in any letter case and spacing. A long list costs no more time than a short one."""

    def __init__(self, words: Mapping[str, Sequence[str]]) -> None:
        self._kinds = {self._tokens(phrase): kind for kind, phrases in words.items() for phrase in phrases}
        self._openings = {phrase[:length] for phrase in self._kinds for length in range(1, len(phrase) + 1)}
        self._longest = max(map(len, self._kinds), default=0)

    @staticmethod
    def _tokens(phrase: str) -> tuple[str, ...]:
        return tuple(token.casefold() for token in TOKEN.findall(Scan(phrase).text))

    def __call__(self, scan: Scan) -> Iterator[Hit]:
        growing: list[tuple[int, tuple[str, ...]]] = []
        for token in TOKEN.finditer(scan.text):
            word = (token[0].casefold(),)
            if growing or word in self._openings:
                grown = ((start, phrase + word) for start, phrase in [*growing, (token.start(), ())])
                growing = [(start, phrase) for start, phrase in grown if phrase in self._openings]
                for start, phrase in growing:
                    if phrase in self._kinds:
                        yield self._kinds[phrase], start, token.end(), 1.0, "words"

    def unsettled(self, text: str) -> int:
        """Where the phrase begins that the end of the text may be in the middle of."""
        tokens = list(TOKEN.finditer(text))[-self._longest - 1 :]
        whole = tokens[:-1] if tokens and tokens[-1].end() == len(text) else tokens
        for first, token in enumerate(tokens):
            phrase = tuple(token[0].casefold() for token in whole[first:])
            if not phrase or phrase in self._openings:
                return token.start()
        return len(text)
