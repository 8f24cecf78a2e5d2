"""Text into tokens, and tokens into overlapping windows that know their place in the text."""

import re
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from sentencepiece import SentencePieceProcessor

from guard_proxy.text.unmask import unmask

Ids = NDArray[np.int32]

WINDOW = 190
OVERLAP = 40
UNKNOWN = 3
_OPEN, _CLOSE = np.array([0], np.int32), np.array([2], np.int32)

# Text is unmasked block by block, which is what ties tokens to offsets. A block ends before white space where it can,
# and never inside a run that may be encoded.
_BLOCK = re.compile(
    r".{1,240}+\Z|.{1,240}(?<=\S\S)(?=\s)|.{1,240}(?<=\S)(?=\s\s|\U000e0020)|.{1,240}[A-Za-z0-9+/=%\\_-]*", re.DOTALL
)


@dataclass(frozen=True, slots=True)
class Tokens:
    ids: Ids
    block_tokens: list[int]
    block_lengths: list[int]

    def offsets(self, windows: list[tuple[int, int]]) -> list[tuple[int, int]]:
        """The stretch of the original text that covers each window."""
        token_ends, edges = np.cumsum(self.block_tokens), np.cumsum([0, *self.block_lengths])
        starts, ends = np.array(windows).T
        first, last = np.searchsorted(token_ends, starts, "right"), np.searchsorted(token_ends, ends, "left")
        return list(zip(edges[first].tolist(), edges[last + 1].tolist(), strict=True))


class Tokenizer:
    def __init__(self, vocabulary: Path) -> None:
        self._pieces = SentencePieceProcessor(model_file=str(vocabulary))

    def __call__(self, text: str) -> Tokens:
        blocks = _BLOCK.findall(text)
        encoded = [self._pieces.encode(unmask(block)) for block in blocks]
        # XLM-R numbers its pieces one higher than SentencePiece does, and moves the unknown piece.
        ids = np.fromiter(chain.from_iterable(encoded), np.int32) + 1
        ids[ids == 1] = UNKNOWN
        return Tokens(ids, list(map(len, encoded)), list(map(len, blocks)))


def windows(count: int) -> list[tuple[int, int]]:
    """Evenly spread windows that cover `count` tokens, each sharing at least OVERLAP with the next."""
    if count <= WINDOW:
        return [(0, count)]
    number = -(-(count - OVERLAP) // (WINDOW - OVERLAP))
    step = (count - OVERLAP) / number
    return [(round(index * step), round((index + 1) * step) + OVERLAP) for index in range(number)]


def framed(ids: Ids) -> Ids:
    return np.concatenate((_OPEN, ids, _CLOSE))
