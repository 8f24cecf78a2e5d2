"""Where a pattern's match may have begun, in a text that is still arriving."""

import functools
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


def compile_quietly(pattern: str, captures: bool = True) -> Any:
    """RE2 would also write a bad pattern to standard error."""
    options = re2.Options()
    options.log_errors = False
    options.never_capture = not captures
    options.max_mem = 64 << 20
    return re2.compile(pattern, options)


@functools.lru_cache(maxsize=256)
def _partial(pattern: str) -> Any:
    """RE2 has no partial matching, so each step of the pattern is given the end of the text as an alternative."""
    plain = _QUOTED.sub(lambda match: match[0] if match[1] is None else re2.escape(match[1]), pattern)
    steps = _ATOM.sub(lambda atom: atom["syntax"] or rf"(?:{atom[0]}|\z)", plain)
    return compile_quietly(rf"(?:{steps})\z", captures=False)


def unsettled(pattern: str, text: str, start: int = 0) -> int:
    """The first place from `start` on where more text could make, lengthen or undo a match."""
    match = _partial(pattern).search(text, start)
    return int(match.start()) if match else len(text)
