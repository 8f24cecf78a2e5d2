"""Which part of a streamed text may go on, and which rules must be asked first. Pure: it asks nobody itself."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from guard_proxy.entities.arriving import ArrivingFindings
from guard_proxy.entities.finders import Finders
from guard_proxy.entities.prefixes import unsettled
from guard_proxy.entities.scan import encodable
from guard_proxy.policy.watch import Watch

CONTEXT = 256
"""How much released text is read again before the new."""
SHORTEST_PASSAGE, LONGEST_PASSAGE = 40, 600

_SENTENCE_END = re.compile(r"[.!?…][\"'”’)*]{0,3}\s|[\n。！？।]")
_SPACE = re.compile(r"\s")


class Passage(NamedTuple):
    """`text[start:end]` may be released, once the named rules have been asked about all of `text`."""

    text: str
    start: int
    end: int
    rules: frozenset[str]


class Holdback:
    def __init__(self, watches: Sequence[Watch], finders: Finders, whole: bool) -> None:
        self._watches, self._finders = watches, finders
        kinds = frozenset[str]().union(*(watch.kinds for watch in watches))
        self._findings = ArrivingFindings(finders, kinds) if kinds else None
        learnt = [watch for watch in watches if watch.kinds & finders.learnt_kinds]
        self._readers = frozenset(watch.name for watch in watches if watch.sentences or watch in learnt)
        self._to_the_end = whole or any(watch.whole for watch in watches) or any(watch.patient for watch in learnt)
        self._context = ""
        self._held: list[str] = []
        self._size = self._next_look = 0

    def feed(self, text: str) -> Passage | None:
        self._held.append(text)
        self._size += len(text)
        if self._to_the_end or not text or self._size < self._next_look:
            return None
        start, known = len(self._context), self._context + "".join(self._held)
        end, hits = self._settled(encodable(known), start)
        if any(watch.patient for watch in hits):
            self._to_the_end = True
            return None
        self._held, self._size = [known[end:]], len(known) - end
        # What is held is read again at each look, so looks grow rarer as it grows, and the cost stays linear.
        self._next_look = self._size + self._size // 4 if self._size > LONGEST_PASSAGE else 0
        if end == start:
            return None
        self._context = _tail(known[:end])
        # Half a word could mislead a model, while a hit may rest on what follows it.
        return Passage(known if hits else known[:end], start, end, self._readers.union(watch.name for watch in hits))

    def _settled(self, text: str, start: int) -> tuple[int, set[Watch]]:
        end = self._findings.unsettled(text, start) if self._findings else len(text)
        for watch in self._watches:
            for test in watch.patterns:
                end = min(end, unsettled(test.pattern, text, start))
        if self._readers:
            end = _passage_end(text, start, end)
        if end == start:
            return start, set()
        hits = sorted(self._hits(text, start), key=lambda hit: -hit[0])
        for first, last, _ in hits:
            if first < end < last:
                end = max(first, start)
        return end, {watch for first, _, watch in hits if first < end > start}

    def _hits(self, text: str, start: int) -> Iterator[tuple[int, int, Watch]]:
        findings = self._finders.find(text, learnt=False) if self._findings else ()
        for watch in self._watches:
            yield from (
                (each.start, each.end, watch) for each in findings if each.end > start and each.kind in watch.kinds
            )
            for test in watch.patterns:
                yield from ((match.start(), match.end(), watch) for match in test.regex.finditer(text, start))


def _passage_end(text: str, start: int, limit: int) -> int:
    ends = [match.end() for match in _SENTENCE_END.finditer(text, start + SHORTEST_PASSAGE, limit)]
    if not ends and limit - start >= LONGEST_PASSAGE:
        ends = [match.end() for match in _SPACE.finditer(text, start + SHORTEST_PASSAGE, limit)] or [limit]
    return ends[-1] if ends else start


def _tail(released: str) -> str:
    """From a space on, so that no word is cut in two."""
    if len(released) <= CONTEXT:
        return released
    space = _SPACE.search(released, len(released) - CONTEXT, len(released) - CONTEXT // 2)
    return released[space.start() if space else -CONTEXT :]
