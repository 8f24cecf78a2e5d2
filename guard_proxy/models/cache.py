"""A bounded memory of what was found out about each text, so that a conversation pays only for its new turn."""

import hashlib
import threading
from array import array
from collections import OrderedDict
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from typing import Generic, TypeVar

from guard_proxy.errors import InputError
from guard_proxy.questions.reading import Reading, Stretch
from guard_proxy.questions.types import Answer, Question
from guard_proxy.text.segment import Segment

T = TypeVar("T")


def key_of(segment: Segment) -> bytes:
    """A hash that nobody can make two texts share, since one would then get the other's answers."""
    try:
        return hashlib.sha256(segment.text.encode()).digest() + segment.role.encode()
    except UnicodeEncodeError:
        raise InputError(f"{segment.place} holds a lone surrogate, which is not valid Unicode") from None


class Cache(Generic[T]):
    """Forgets the least recently used once the weights add up to more than `size`. Safe across threads."""

    def __init__(self, size: int) -> None:
        self.size = size
        self._entries: OrderedDict[bytes, tuple[T, int]] = OrderedDict()
        self._weight = 0
        self._lock = threading.Lock()

    def __len__(self) -> int:
        return len(self._entries)

    def get_all(self, keys: Sequence[bytes]) -> list[T | None]:
        found: list[T | None] = []
        with self._lock:
            for key in keys:
                if entry := self._entries.get(key):
                    self._entries.move_to_end(key)
                found.append(entry[0] if entry else None)
        return found

    def put(self, key: bytes, value: T, weight: int = 1) -> None:
        if weight > self.size:
            return
        with self._lock:
            if old := self._entries.pop(key, None):
                self._weight -= old[1]
            self._entries[key] = (value, weight)
            self._weight += weight
            while self._weight > self.size:
                self._weight -= self._entries.popitem(last=False)[1][1]


_Header = tuple[tuple[Question, str, bool], ...]


class Packed(Mapping[str, Answer]):
    """Answers in one flat array: an eighth of the memory, and nothing for the garbage collector to walk."""

    __slots__ = ("layout", "numbers")

    def __init__(self, answers: Mapping[str, Answer]) -> None:
        self.layout = _layout(tuple([(each.question, each.model, each.unfamiliar) for each in answers.values()]))
        self.numbers = array("d", [p for answer in answers.values() for p in answer.probabilities])

    def __getitem__(self, id: str) -> Answer:
        question, model, unfamiliar, place = self.layout[id]
        return Answer(question, tuple(self.numbers[place]), model, unfamiliar)

    def __contains__(self, id: object) -> bool:
        return id in self.layout

    def __iter__(self) -> Iterator[str]:
        return iter(self.layout)

    def __len__(self) -> int:
        return len(self.layout)


@lru_cache(maxsize=256)
def _layout(header: _Header) -> dict[str, tuple[Question, str, bool, slice]]:
    layout, start = {}, 0
    for question, model, unfamiliar in header:
        layout[question.id] = (question, model, unfamiliar, slice(start, start := start + len(question.options)))
    return layout


def packed(reading: Reading) -> Reading:
    """An equal reading that is cheap to keep."""
    stretches = tuple(Stretch(each.start, each.end, Packed(each.answers)) for each in reading.stretches)
    return Reading(Packed(reading.answers), stretches)
