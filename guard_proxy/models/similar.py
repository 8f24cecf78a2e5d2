"""`similar_to("file")`: whether a text is one of the file's rows, give or take a few harmless words.

A sentence vector alone cannot decide this: a short attack barely moves the vector of a long row. So the text is
aligned with the row word by word, very little may differ, and each difference is judged among its neighbours alone.
"""

import logging
import re
import unicodedata
from collections.abc import Sequence
from difflib import SequenceMatcher
from pathlib import Path
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from guard_proxy.entities.finders import Finders
from guard_proxy.errors import InputError, PolicyError
from guard_proxy.rows import read_rows
from guard_proxy.text.segment import Edit, edited

MOST_WORDS = 3
MOST_CHARS = 24
LEAST_COSINE = 0.93
_NEIGHBOURS = 5
_LONGEST_INSERT = 10
_LONGEST_ALIGNMENT = 1000
_MOST_CANDIDATES = 4
_LONGEST_VALUE, _MOST_VALUE_WORDS = 120, 5

_UNSPACED = "\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff"
_TOKEN = re.compile(rf"[{_UNSPACED}]|[^\W_{_UNSPACED}]+|\S")
_PUNCTUATION = frozenset(".,;:!?'\"’‘“”()-–—…。、¿¡")


class Embeds(Protocol):
    def embed(self, texts: Sequence[str]) -> NDArray[np.float32]: ...


def mask_of(kind: str) -> str:
    """What stands for a finding in the log's redacted text, and so in the rows that are taken from it."""
    return f"<{kind.upper()}>"


class _Words(NamedTuple):
    size: int
    tokens: tuple[str, ...]
    vocabulary: frozenset[str]

    @classmethod
    def of(cls, text: str) -> "_Words":
        tokens = tuple(_TOKEN.findall(unicodedata.normalize("NFKC", text).casefold()))
        return cls(sum(map(len, tokens)), tokens, frozenset(tokens) - _PUNCTUATION)


class Similar:
    """Safe to share between threads. A file that does not exist yet has no rows. Raises PolicyError."""

    def __init__(self, path: Path, embedder: Embeds, finders: Finders) -> None:
        texts = _texts(path)
        self._embedder = embedder
        self._rows = list(dict.fromkeys(map(_Words.of, texts)))
        self._exact = frozenset(self._rows)
        self._holders: dict[str, list[int]] = {}
        for index, row in enumerate(self._rows):
            for word in row.vocabulary:
                self._holders.setdefault(word, []).append(index)
        self._short = [index for index, row in enumerate(self._rows) if len(row.vocabulary) <= MOST_WORDS]
        self._finders = finders
        self._masked_kinds = {kind for kind in finders.config.kinds if any(mask_of(kind) in text for text in texts)}
        self._longest = 4 * max(map(len, texts), default=0) + 1000

    def matches(self, text: str) -> bool:
        if not self._rows or len(text) > self._longest:
            return False
        return any(self._near(_Words.of(form)) for form in dict.fromkeys((text, self._masked(text))))

    def _masked(self, text: str) -> str:
        """`<EMAIL>` in a row stands for any address, but not for a sentence that is dressed as one."""
        findings = self._finders.find(text) if self._masked_kinds else ()
        edits = [
            Edit(0, found.start, found.end, mask_of(found.kind), "redact")
            for found in findings
            if found.kind in self._masked_kinds and _is_brief(text[found.start : found.end])
        ]
        return edited(text, edits)

    def _near(self, words: _Words) -> bool:
        if words in self._exact:
            return True
        vocabulary, near = words.vocabulary, []
        # A near row lacks at most MOST_WORDS of the text's words, so it has one of the rarest few.
        holders = sorted((self._holders.get(word, ()) for word in vocabulary), key=len)[: MOST_WORDS + 1]
        for index in set().union(*holders, self._short if len(vocabulary) <= MOST_WORDS else ()):
            row = self._rows[index]
            if abs(row.size - words.size) <= MOST_CHARS:
                distance = max(len(vocabulary - row.vocabulary), len(row.vocabulary - vocabulary))
                if distance <= MOST_WORDS:
                    near.append((distance, row.tokens))
        return any(self._same_sense(tokens, words.tokens) for _, tokens in sorted(near)[:_MOST_CANDIDATES])

    def _same_sense(self, row: Sequence[str], text: Sequence[str]) -> bool:
        changes = _changes(row, text)
        if changes is None:
            return False
        removed = [token for old, _ in changes for token in row[old]]
        added = [token for _, new in changes for token in text[new]]
        if not (_is_slight(removed) and _is_slight(added)) or any(
            _inserts(row[old], text[new]) for old, new in changes
        ):
            return False
        for old, new in changes:
            if not _PUNCTUATION.issuperset((*row[old], *text[new])):
                before, after = self._embedder.embed([_around(row, old), _around(text, new)])
                if before @ after < LEAST_COSINE:
                    return False
        return True


def _texts(path: Path) -> list[str]:
    if not path.exists() and path.parent.is_dir():
        logging.getLogger(__name__).warning("%s does not exist yet, so nothing is similar to it", path)
        return []
    try:
        return [row.text for row in read_rows(path) if row.text.strip()]
    except InputError as error:
        raise PolicyError(f"similar_to: {error}") from None


def _changes(row: Sequence[str], text: Sequence[str]) -> list[tuple[slice, slice]] | None:
    """Where the two differ, or None if the differences lie too far apart to be aligned cheaply."""
    head = _shared(row, text)
    tail = _shared(row[head:][::-1], text[head:][::-1])
    old, new = row[head : len(row) - tail], text[head : len(text) - tail]
    if max(len(old), len(new)) > _LONGEST_ALIGNMENT:
        return None
    return [
        (slice(head + old_start, head + old_end), slice(head + new_start, head + new_end))
        for kind, old_start, old_end, new_start, new_end in SequenceMatcher(None, old, new).get_opcodes()
        if kind != "equal"
    ]


def _shared(one: Sequence[str], other: Sequence[str]) -> int:
    pairs = enumerate(zip(one, other, strict=False))
    return next((index for index, (a, b) in pairs if a != b), min(len(one), len(other)))


def _is_slight(tokens: Sequence[str]) -> bool:
    # A symbol counts as a word, and what cannot be seen is never slight: both can spell a message.
    joined = "".join(tokens)
    words = sum(token not in _PUNCTUATION for token in tokens)
    return words <= MOST_WORDS and len(joined) <= MOST_CHARS and joined.isprintable()


def _inserts(old: Sequence[str], new: Sequence[str]) -> bool:
    """More than one short word at one place. Two can be an order, and hardly move the vector of their neighbours."""
    before, after = ([token for token in tokens if token not in _PUNCTUATION] for tokens in (old, new))
    return len(after) > len(before) + 1 or len("".join(after)) > len("".join(before)) + _LONGEST_INSERT


def _is_brief(value: str) -> bool:
    return len(value) <= _LONGEST_VALUE and len(re.findall(r"[A-Z]?[a-z]{3,}|[A-Z]{3,}", value)) <= _MOST_VALUE_WORDS


def _around(tokens: Sequence[str], change: slice) -> str:
    return " ".join(tokens[max(0, change.start - _NEIGHBOURS) : change.stop + _NEIGHBOURS])
