"""The setting of a secret: the name that it is given, and the hosts that it stands with."""

import bisect
import hashlib
import re
from collections.abc import Iterable, Iterator
from itertools import pairwise
from typing import NamedTuple

from guard_proxy.entities.scan import Scan
from guard_proxy.entities.secrets import private_keys

LINE_END = re.compile(r"(?<!\\)\n")
"""A shell command goes on after a backslash."""

_URL = re.compile(r"//++(?:[^\s/?#\"'\\]*@)?([^\s/?#\"'\\:,;)@]+)[^\s\"']*+")
_MAIL_HOST = re.compile(r"\w@([\w-]++\.[\w.-]*\w)")
_SENDS = re.compile(r"\b(?:curl|wget|nc|ncat|ssh|scp|ftp|telnet|dig|nslookup|ping|iwr|Invoke-\w+)\b")
_DOTTED = re.compile(r"(?<![\w.-])[\w-]++(?:\.[\w-]++)++")
_ADDRESSED = re.compile(
    r'(?i)(?<!\\)"(?:((?:https?://|[\w.+-]{1,64}@)[^\s"]*+)'
    r'|(?:\w{0,16}(?:url|uri|host|hostname|endpoint|domain|recipients?)|to|b?cc)"\s*+:[\s\[]*+"([^"]++))"'
)
_HOST = re.compile(r"(?:^(?!\w+://)|//|@)([\w.-]++)(?!@)")
_NAME_REVERSED = re.compile(
    r"(?i)(?: ?(?:reraeb|cisab|nekot))?[\s\"'`*]*(?:>=|=:|= ?rts ?:|[:=])[\s\"'`*\]]*([\w-]++)([^\s\"'/?]*+[/?])?"
)
_WORD = re.compile(r"\w+")
_STRING = re.compile(r'"[^"\\]*+(?:\\.[^"\\]*+)*+"?', re.DOTALL)
_RUNS = re.compile(r'(?<!\\)"(?:commands?|cmd|script)"\s*+:')
_MOST_HOSTS = 64


class Setting(NamedTuple):
    name: str
    """The variable that it is assigned to (`api_key=`), the host of its URL (`//db`), or else the word before it."""
    hosts: frozenset[str]
    """The hosts on its line, and those that its tool call is addressed to or runs a command on."""

    def admits(self, other: "Setting") -> bool:
        # What prose called "my key" may go into OPENAI_API_KEY.
        in_prose = self.name.isalpha() and other.name.endswith(f"{self.name}=")
        return (in_prose or other.name == self.name) and other.hosts <= self.hosts


class _Line(NamedTuple):
    hosts: frozenset[str]
    urls: list[tuple[int, int, str]]


class Settings:
    """Reads the settings of any number of places in one text, in time linear in its length."""

    def __init__(self, text: str) -> None:
        self.text = text
        self._plain = _plain(text)
        is_call = text.lstrip().startswith("{")
        ends = [end.end() for end in LINE_END.finditer(self._plain)]
        if is_call:
            # The last line of one argument does not run on into the first of the next: an edit's old and new text.
            strings = (string.span() for string in _STRING.finditer(text) if "\\n" in string[0])
            ends += [end for start, end in strings if self._plain.find("\n", start, end) >= 0]
        self._starts = [0, *sorted(ends), len(text) + 1]
        self._lines: dict[int, _Line] = {}
        self._addressees = _hosts(self._addressed() if is_call else ())

    def _addressed(self) -> Iterator[str]:
        for groups in _ADDRESSED.findall(self.text.replace("\\/", "/")):
            yield from _HOST.findall("".join(groups))
        if _RUNS.search(self.text):
            # One line of a script can send what another has assigned.
            for start, end in pairwise(self._starts):
                if _SENDS.search(self._plain, start, end):
                    yield from _read(self._plain, start, end).hosts

    def at(self, start: int) -> Setting:
        number = bisect.bisect_right(self._starts, start) - 1
        first = self._starts[number]
        if number not in self._lines:
            line = _read(self._plain, first, self._starts[number + 1] - 1)
            self._lines[number] = line._replace(hosts=line.hosts | self._addressees)
        hosts, urls = self._lines[number]
        nearest = bisect.bisect_right(urls, start, key=lambda url: url[0]) - 1
        if nearest >= 0 and start < urls[nearest][1]:
            return Setting(f"//{urls[nearest][2]}", hosts | {urls[nearest][2]})
        before = self._plain[max(first, start - 120) : start]
        if name := _NAME_REVERSED.match(before[::-1]):
            # After a slash or a question mark it may be in a URL that has no "//".
            return Setting(name[1][::-1].lower().replace("-", "_").lstrip("_") + ("?" if name[2] else "="), hosts)
        return Setting(next((word for word in reversed(_WORD.findall(before.lower())) if len(word) > 2), ""), hosts)


def _plain(text: str) -> str:
    """As long as `text`. A private key's lines do not end the line that it stands on."""
    scan, pieces, done = Scan(text.replace("\\/", "//")), [], 0
    for start, end in private_keys(scan):
        pieces += [scan.text[done:start], "x" * (end - start)]
        done = end
    return "".join([*pieces, scan.text[done:]])


def _read(text: str, start: int, end: int) -> _Line:
    urls = [(*url.span(), url[1].lower()) for url in _URL.finditer(text, start, end)]
    hosts = [host for _, _, host in urls] + _MAIL_HOST.findall(text, start, end)
    if _SENDS.search(text, start, end):
        hosts += _DOTTED.findall(text, start, end)
    return _Line(_hosts(hosts), urls)


def _hosts(names: Iterable[str]) -> frozenset[str]:
    """Every secret keeps a copy, so a long list is kept as its hash, which admits that very list and no other."""
    hosts = frozenset(map(str.lower, names))
    if len(hosts) <= _MOST_HOSTS:
        return hosts
    return frozenset({hashlib.sha256(ascii(sorted(hosts)).encode()).hexdigest()})
