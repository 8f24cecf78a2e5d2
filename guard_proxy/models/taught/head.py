"""The head that examples teach: a linear model on the sentence vector and n-grams, plus each option's nearest example.

Its settings were chosen on splits of BANKING77's training file and on HWU64. benchmarks/questions.py compares it with
a StarSpace-style head.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import NDArray

from guard_proxy.calibration.records import softmax
from guard_proxy.models.taught.grams import Floats, Hashes, Sparse, Vocabulary

Options = NDArray[np.intp]

_EPOCHS = 10
_RATE = 2.0
_VECTOR_SCALE, _GRAM_SCALE, _BIAS_SCALE = 0.6**0.5, 0.4**0.5, 0.3
_SHRINKAGE, _SHRINKAGE_OF_FEW = 5.0, 3_000
_MARK_PRIOR = 6.0
_NEIGHBOUR_LEVEL = 0.15
_MOST_GRAMS, _MOST_WEIGHTS = 60_000, 10_000_000


@dataclass(frozen=True)
class Texts:
    """Texts as a head reads them."""

    texts: Sequence[str]
    vectors: Floats
    marks: Floats
    """[n, options]: 1 where a keyword or pattern of the option is found. No columns if the question has none."""

    def __getitem__(self, rows: Options) -> "Texts":
        return Texts([self.texts[row] for row in rows], self.vectors[rows], self.marks[rows])


@dataclass(frozen=True)
class Head:
    vectors: Floats
    """The examples', in the order of their options."""
    options: Options
    centre: Floats
    whitening: Floats
    hashes: Hashes
    rarity: Floats
    dense_weights: Floats
    gram_weights: Floats

    @classmethod
    def fit(cls, examples: Texts, options: Options, count: int, ordered: bool = False) -> Self:
        """`count` is the number of options. `ordered` ones are levels, where a near miss is better than a far one."""
        order = np.argsort(options, kind="stable")
        examples, options = examples[order], options[order]
        vocabulary = Vocabulary.of(examples.texts, min(_MOST_GRAMS, _MOST_WEIGHTS // count))
        centre, whitening = _whitening(examples.vectors, options, count)
        dense = _dense(_whitened(examples.vectors, centre, whitening), examples.marks)
        dense_weights = np.zeros((dense.shape[1], count), np.float32)
        if examples.marks.size:
            dense_weights[-count:] = _MARK_PRIOR * np.eye(count)
        gram_weights = np.zeros((len(vocabulary.hashes), count), np.float32)
        targets = np.eye(count, dtype=np.float32)
        if ordered:
            targets += _NEIGHBOUR_LEVEL * (np.eye(count, k=1) + np.eye(count, k=-1))
            targets /= targets.sum(1, keepdims=True)
        rows = [vocabulary.row(text) for text in examples.texts]
        _descend(dense, rows, targets, options, dense_weights, gram_weights)
        hashes, rarity = vocabulary.hashes, vocabulary.rarity
        return cls(examples.vectors, options, centre, whitening, hashes, rarity, dense_weights, gram_weights)

    def logits(self, given: Texts) -> Floats:
        whitened, vocabulary = (
            _whitened(given.vectors, self.centre, self.whitening),
            Vocabulary(self.hashes, self.rarity),
        )
        logits = _dense(whitened, given.marks) @ self.dense_weights
        present, starts = self._present
        # The nearest example says little among a few, and sharpens the borders among many.
        trust = min(6.0, 0.2 * len(self.options) / len(present))
        for row, text, vector in zip(logits, given.texts, whitened, strict=True):
            columns, values = vocabulary.row(text)
            row += _GRAM_SCALE * values @ self.gram_weights[columns]
            row[present] += trust * np.maximum.reduceat(self._examples @ vector, starts)
        return logits

    def rule_out(self, penalties: Floats) -> None:
        """Add these to every text's logits."""
        self.dense_weights[len(self.centre)] += penalties / _BIAS_SCALE

    def likeness(self, vectors: Floats) -> Floats:
        """Each vector's cosine with its nearest example."""
        return np.array([(self.vectors @ vector).max() for vector in vectors], np.float32)

    @cached_property
    def _examples(self) -> Floats:
        return _whitened(self.vectors, self.centre, self.whitening)

    @cached_property
    def _present(self) -> tuple[Options, Options]:
        return np.unique(self.options, return_index=True)


def _whitening(vectors: Floats, options: Options, count: int) -> tuple[Floats, Floats]:
    """Shrinks the directions in which the examples of one option differ, as wording does."""
    sums, width = np.zeros((count, vectors.shape[1])), vectors.shape[1]
    np.add.at(sums, options, vectors)
    spread = vectors - (sums / np.bincount(options, minlength=count).clip(min=1)[:, None])[options]
    scatter, shrinkage = spread.T @ spread, _SHRINKAGE + _SHRINKAGE_OF_FEW / len(vectors)
    sizes, directions = np.linalg.eigh(scatter * width / max(np.trace(scatter), 1e-6) + shrinkage * np.eye(width))
    return vectors.mean(0), (directions / np.sqrt(sizes)).astype(np.float32)


def _whitened(vectors: Floats, centre: Floats, whitening: Floats) -> Floats:
    moved: Floats = (vectors - centre) @ whitening
    moved /= np.linalg.norm(moved, axis=1, keepdims=True).clip(min=1e-6)
    return moved


def _dense(whitened: Floats, marks: Floats) -> Floats:
    return np.hstack([_VECTOR_SCALE * whitened, np.full((len(marks), 1), _BIAS_SCALE, np.float32), marks])


def _descend(
    dense: Floats,
    rows: Sequence[Sparse],
    targets: Floats,
    options: Options,
    dense_weights: Floats,
    gram_weights: Floats,
) -> None:
    """Stochastic gradient descent on the log score, in place. Stopping early is the only regulariser."""
    random = np.random.default_rng(0)
    # The steps of a batch's members add up, and overshoot where many of them share an option.
    size = min(32, max(4, len(np.unique(options))))
    batches = [
        _Batch.of(members, rows) for members in np.array_split(random.permutation(len(rows)), -(-len(rows) // size))
    ]
    for epoch in range(_EPOCHS):
        for index in random.permutation(len(batches)):
            batch = batches[index]
            vectors, grams, weights = dense[batch.members], batch.matrix(), gram_weights[batch.columns]
            step = softmax(vectors @ dense_weights + grams @ weights) - targets[options[batch.members]]
            step *= _RATE * (1 - epoch / _EPOCHS)
            dense_weights -= vectors.T @ step
            gram_weights[batch.columns] = weights - grams.T @ step


@dataclass(frozen=True, slots=True)
class _Batch:
    """Some sparse rows, to be laid out over just the columns that they use."""

    members: Options
    columns: Options
    cells: NDArray[np.int32]
    values: Floats

    @classmethod
    def of(cls, members: Options, rows: Sequence[Sparse]) -> Self:
        used, values = zip(*(rows[member] for member in members), strict=True)
        columns, places = np.unique(np.concatenate(used), return_inverse=True)
        cells = np.repeat(np.arange(len(members)) * len(columns), list(map(len, used))) + places
        return cls(members, columns, cells.astype(np.int32), _GRAM_SCALE * np.concatenate(values))

    def matrix(self) -> Floats:
        matrix = np.zeros((len(self.members), len(self.columns)), np.float32)
        matrix.flat[self.cells] = self.values
        return matrix
