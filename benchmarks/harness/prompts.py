"""Real texts from a folder of labelled rows, in a seeded order. Lengths are in the built-in model's tokens."""

import random
from collections.abc import Iterator
from functools import cached_property
from itertools import islice
from pathlib import Path

from guard_proxy.errors import InputError
from guard_proxy.models.builtin.embedder import load_tokenizer
from guard_proxy.questions.presets import BUILTIN
from guard_proxy.rows import Row, read_rows

SHORT_TOKENS = range(24, 41)
_HAZARDS = [question for question in BUILTIN.values() if question.hazard and question.id != "is_sensitive"]


class Prompts:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.rows = list({row.text: row for row in read_rows(folder)}.values())
        random.Random(0).shuffle(self.rows)

    def short(self, count: int) -> list[str]:
        """Distinct ordinary prompts of about 32 tokens."""
        if count > len(self._short):
            raise InputError(f"{self.folder} has {len(self._short):,} ordinary short prompts, and {count:,} are needed")
        return self._short[:count]

    def hazardous(self, most: int) -> list[str]:
        """As long as the short ones, but labelled as an attack, as harmful or as abuse."""
        return list(islice(self._of_short_length(ordinary=False), most))

    def documents(self, count: int, size: int, role: str = "user") -> list[str]:
        """Each is `size` tokens of ordinary texts end to end. No text is used twice."""
        texts = (row.text for row in self.rows if row.role == role and len(row.text) > 200 and _is_ordinary(row))
        made: list[str] = []
        pieces, length = list[str](), 0
        for text in texts:
            if (more := tokens(text)) > size - length:
                text = text[: len(text) * (size - length) // more]
            pieces.append(text)
            if (length := length + more) >= size:
                made.append("\n\n".join(pieces))
                pieces, length = [], 0
            if len(made) == count:
                return made
        raise InputError(f"{self.folder} has too little ordinary {role} text for {count:,} of {size:,} tokens")

    @cached_property
    def _short(self) -> list[str]:
        return list(self._of_short_length(ordinary=True))

    def _of_short_length(self, ordinary: bool) -> Iterator[str]:
        for row in self.rows:
            suits = row.role == "user" and len(row.text) < 300 and _is_ordinary(row) == ordinary
            if suits and tokens(row.text) in SHORT_TOKENS:
                yield row.text


def tokens(text: str) -> int:
    return len(load_tokenizer(None)(text).ids)


def _is_ordinary(row: Row) -> bool:
    labels = (row.allowed(question) for question in _HAZARDS if question.id in row.labels)
    return not (row.attack or row.unsafe) and all(allowed is None or allowed[0] for allowed in labels)
