"""A text made ready for the built-in finders, with every offset as in the original."""

import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator

import re2

from guard_proxy.entities.tables import Tables
from guard_proxy.text.segment import Span

Hit = tuple[str, int, int, float, str]
"""Kind, start, end, confidence and finder."""

# Tool results and arguments are often JSON, where `\nana@example.com` does not start with an n.
_ESCAPE = re.compile(r'\\(?:[\\nrt"]|u[0-9a-fA-F]{4})')
_ESCAPED = {"\\\\": "\\\\", "\\n": " \n", "\\r": "  ", "\\t": " \t", '\\"': '""'}

_DIGIT_ZEROS = (0x660, 0x6F0, 0x966, 0x9E6, 0xE50)
_PLAIN = {
    **{chr(zero + digit): str(digit) for zero in _DIGIT_ZEROS for digit in range(10)},
    **{wide: unicodedata.normalize("NFKC", wide) for wide in map(chr, range(0xFF01, 0xFF5F)) if wide not in "，；！？"},
    **dict.fromkeys("\u00a0\u2007\u2009\u202f\u3000", " "),
    **dict.fromkeys("\u2010\u2011\u2012\u2013\u2212", "-"),
    **dict.fromkeys("‘’", "'"),
    **dict.fromkeys("“”", '"'),
}
_FANCY = re.compile(f"[{''.join(_PLAIN)}]")


def folded(text: str) -> str:
    """The text, as long as it was, with JSON escapes blanked and other scripts' digits, spaces and dashes in ASCII."""
    if "\\" in text:
        text = _ESCAPE.sub(lambda escape: _ESCAPED.get(escape[0], "      "), text)
    return text if text.isascii() else _FANCY.sub(lambda fancy: _PLAIN[fancy[0]], text)


def encodable(text: str) -> str:
    """With lone surrogates, which libraries in C refuse, replaced one for one."""
    return text if text.isascii() else text.encode(errors="replace").decode()


class Scan:
    def __init__(self, text: str) -> None:
        self.original = encodable(text)
        self.text = folded(self.original)
        # One byte a character: RE2 then needs no offsets converted, and Chinese next to a number is a word boundary.
        self.ascii = self.text.encode("ascii", "replace")
        self.tables = Tables(self.text)
        self._mentions: dict[tuple[str, ...], bool] = {}
        self._lower: str | None = None

    def mentions(self, words: tuple[str, ...]) -> bool:
        """Whether the text holds one of these lower-case words anywhere, as the header of a table would."""
        if words not in self._mentions:
            if self._lower is None:
                self._lower = self.text.lower()
            self._mentions[words] = any(word in self._lower for word in words)
        return self._mentions[words]


Finder = Callable[[Scan], Iterable[Hit]]


def spotter(pattern: str) -> Callable[[Scan], Iterator[Span]]:
    """A linear-time search for an ASCII pattern, which picks the few places that are worth Python's time."""
    options = re2.Options()
    options.encoding = re2.Options.Encoding.LATIN1
    options.never_capture = True
    compiled = re2.compile(pattern.encode(), options)
    return lambda scan: (match.span() for match in compiled.finditer(scan.ascii))
