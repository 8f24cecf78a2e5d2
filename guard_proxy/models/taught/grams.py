"""Character n-grams weighted by TF-IDF: the spelling that a sentence vector blurs. They work in any script."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float32]
Hashes = NDArray[np.uint64]
Sparse = tuple[NDArray[np.intp], Floats]
"""The columns of a row that are not zero, and their values."""

_LONGEST = 5

_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


def grams_of(text: str) -> tuple[Hashes, NDArray[np.intp]]:
    """The hashes of the text's 2- to 5-grams, sorted, and how often each occurs."""
    plain = f" {' '.join(text.casefold().split())} "
    points = np.frombuffer(plain.encode("utf-32-le", "replace"), np.uint32).astype(np.uint64)
    hashes, found = points, []
    for length in range(1, _LONGEST):
        hashes = hashes[:-1] * _MULTIPLIER + points[length:]
        found.append(hashes)
    return np.unique(np.concatenate(found), return_counts=True)


@dataclass(frozen=True)
class Vocabulary:
    hashes: Hashes
    rarity: Floats

    @classmethod
    def of(cls, texts: Sequence[str], size: int) -> Self:
        hashes, counts = np.unique(np.concatenate([grams_of(text)[0] for text in texts]), return_counts=True)
        kept = np.sort(np.argsort(-counts, kind="stable")[:size])
        return cls(hashes[kept], (1 + np.log((1 + len(texts)) / (1 + counts[kept]))).astype(np.float32))

    def row(self, text: str) -> Sparse:
        """Unknown grams count towards the row's length, so that a few chance matches in new text stay small."""
        hashes, counts = grams_of(text)
        columns = np.searchsorted(self.hashes, hashes).clip(max=len(self.hashes) - 1)
        known = self.hashes[columns] == hashes
        values = (1 + np.log(counts, dtype=np.float32)) * np.where(known, self.rarity[columns], np.float32(2))
        return columns[known], values[known] / np.linalg.norm(values)
