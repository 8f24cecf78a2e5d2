"""Where a pattern's match may have begun, in a text that is still arriving."""

import re
from typing import Any

import re2

_ATOM = re.compile(
    r"""(?xs)
      (?P<syntax> \(\?P?<\w+> | \(\?[a-zA-Z-]*[:)] | \{\d+(?:,\d*)?\} | [()|*+?] )
    | \[\^?\]?(?: \[:\^?\w+:\] | \\. | [^\]] )*\]
    | \\[pPx]\{[^}]*\} | \\[pP]\w | \\x\w\w | \\[0-7]{1,3} | \\. | ."""
)
_QUOTED = re.compile(r"(?s)\\Q(.*?)(?:\\E|\Z)|\\.")


def compile_quietly(pattern: str) -> Any:
    """RE2 would also write a bad pattern to standard error."""
    options = re2.Options()
    options.log_errors = False
    options.max_mem = 64 << 20
    return re2.compile(pattern, options)


class Prefixes:
    """RE2 has no partial matching, so each step of the pattern is given the end of the text as an alternative."""

    def __init__(self, pattern: str) -> None:
        plain = _QUOTED.sub(lambda match: match[0] if match[1] is None else re2.escape(match[1]), pattern)
        partial = _ATOM.sub(lambda atom: atom["syntax"] or rf"(?:{atom[0]}|\z)", plain)
        self._partial = compile_quietly(rf"(?:{partial})\z")

    def unsettled(self, text: str, start: int = 0) -> int:
        """The first place from `start` on where more text could make, lengthen or undo a match."""
        match = self._partial.search(text, start)
        return int(match.start()) if match else len(text)
