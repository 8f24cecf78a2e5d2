"""Putting real values back into a reply, wherever its chunks are cut."""

import bisect
import json
import re
from collections.abc import Callable, Collection, Mapping, Sequence

from guard_proxy.entities.settings import LINE_END, Setting, Settings

PLACEHOLDER = re.compile(r"<([A-Z0-9_]{1,40}_[0-9a-f]{8,32})>")
# Go's JSON encoder, and so Ollama, escapes angle brackets inside a tool call's arguments.
_IN_ARGUMENTS = re.compile(rf"{PLACEHOLDER.pattern}|\\u003c([A-Z0-9_]{{1,40}}_[0-9a-f]{{8,32}})\\u003e")
_OPENING = re.compile(r"[<\\]")
_LONGEST = 90


def spellings(placeholder: str) -> tuple[str, str]:
    return placeholder, f"\\u003c{placeholder[1:-1]}\\u003e"


class Restorer:
    """For one text of one reply. Holds back only what may be a placeholder, and the rest of a secret's line."""

    def __init__(
        self,
        values: Mapping[str, str],
        settings: Mapping[str, Collection[Setting]],
        sorted_spellings: Sequence[str],
        arguments: bool,
        on_withheld: Callable[[str], None],
    ) -> None:
        self._values, self._settings, self._spellings = values, settings, sorted_spellings
        self._arguments, self._on_withheld = arguments, on_withheld
        self._pattern = _IN_ARGUMENTS if arguments else PLACEHOLDER
        self._partial = ""
        self._line: list[str] = []
        """What has been released of the current line; in arguments, of the whole call."""
        self._waiting: list[str] = []
        """A secret's placeholder and what follows it, until its setting is known."""
        self._last = ""

    def feed(self, text: str) -> str:
        if self._partial or "<" in text or (self._arguments and "\\" in text):
            text = self._partial + text
            cut = self._unfinished(text)
            text, self._partial = self._pattern.sub(self._plain_value, text[:cut]), text[cut:]
        return self._with_secrets(text) if self._settings and text else text

    def finish(self) -> str:
        text, self._partial = self._partial, ""
        return self._with_secrets(text) + self._settle() if self._settings else text

    def _unfinished(self, text: str) -> int:
        for opening in _OPENING.finditer(text, max(0, len(text) - _LONGEST)):
            tail = text[opening.start() :]
            index = bisect.bisect_left(self._spellings, tail)
            begun = index < len(self._spellings) and self._spellings[index].startswith(tail)
            if begun and self._spellings[index] != tail and (self._arguments or tail[0] == "<"):
                return opening.start()
        return len(text)

    def _plain_value(self, match: re.Match[str]) -> str:
        placeholder = f"<{match[match.lastindex or 1]}>"
        if placeholder in self._settings:
            return placeholder
        return self._written(placeholder) if placeholder in self._values else match[0]

    def _written(self, placeholder: str) -> str:
        value = self._values[placeholder]
        return json.dumps(value, ensure_ascii=False)[1:-1] if self._arguments else value

    def _with_secrets(self, text: str) -> str:
        last, self._last = self._last, text[-1:] or self._last
        if self._arguments or "\n" not in text:
            return self._take(text)
        ends = [end.end() - len(last) for end in LINE_END.finditer(last + text, len(last))]
        if not ends:
            return self._take(text)
        released = self._take(text[: ends[-1]]) + self._settle()
        return released + self._take(text[ends[-1] :])

    def _take(self, text: str) -> str:
        cut = 0 if self._waiting else len(text)
        if cut and "<" in text:
            cut = next((match.start() for match in PLACEHOLDER.finditer(text) if match[0] in self._settings), cut)
        self._line.append(text[:cut])
        if cut < len(text):
            self._waiting.append(text[cut:])
        return text[:cut]

    def _settle(self) -> str:
        line, waiting, self._line, self._waiting = self._line, "".join(self._waiting), [], []
        if not waiting:
            return ""
        before = "".join(line)
        # The settings are read from the line as it would be, just as those in the request were read from real values.
        shown = PLACEHOLDER.sub(
            lambda match: self._written(match[0]) if match[0] in self._settings else match[0], waiting
        )
        settings, shift = Settings(before + shown), len(before)

        def secret(match: re.Match[str]) -> str:
            nonlocal shift
            if match[0] not in self._settings:
                return match[0]
            here = settings.at(shift + match.start())
            shift += len(self._written(match[0])) - len(match[0])
            if any(origin.admits(here) for origin in self._settings[match[0]]):
                return self._written(match[0])
            self._on_withheld(match[0])
            return match[0]

        return PLACEHOLDER.sub(secret, waiting)
