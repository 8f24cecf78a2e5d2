"""The setting of a secret: the name that it is given, and the hosts that it stands with."""

import bisect
import re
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


class Setting(NamedTuple):
    name: str
    """The variable that it is assigned to (`api_key=`), the host of its URL (`//db`), or else the word before it."""
    hosts: frozenset[str]
    """The hosts on its line, and those that its tool call is addressed to."""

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
        self._starts = [0, *(end.end() for end in LINE_END.finditer(self._plain)), len(text) + 1]
        self._lines: dict[int, _Line] = {}
        is_call = text.lstrip().startswith("{")
        addresses = ["".join(groups) for groups in _ADDRESSED.findall(text.replace("\\/", "/"))] if is_call else []
        self._addressees = frozenset(host.lower() for address in addresses for host in _HOST.findall(address))

    def at(self, start: int) -> Setting:
        number = bisect.bisect_right(self._starts, start) - 1
        first = self._starts[number]
        if number not in self._lines:
            line = _read(self._plain, first, self._starts[number + 1] - 1)
            self._lines[number] = line._replace(hosts=line.hosts | self._addressees)
        hosts, urls = self._lines[number]
        nearest = bisect.bisect_right(urls, start, key=lambda url: url[0]) - 1
        if nearest >= 0 and start < urls[nearest][1]:
            return Setting(f"//{urls[nearest][2]}", hosts)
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
    return _Line(frozenset(host.lower() for host in hosts), urls)
