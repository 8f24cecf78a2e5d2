"""The labelled logits that the fitting functions take, gathered into arrays."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from guard_proxy.calibration.checks import is_whole
from guard_proxy.calibration.metrics import Flags, Floats
from guard_proxy.errors import InputError
from guard_proxy.questions.kinds import QTYPE_NAMES, bucket_of

Record = Sequence[Any]
"""(qtype, logits, target) or (qtype, logits, target, k): a number from QTYPES, and two vectors whose first k count."""


@dataclass(frozen=True, slots=True)
class Block:
    """Records of one type and number of options."""

    qtype: int
    logits: Floats
    targets: Floats
    positions: Sequence[int]
    """Where each stood among all the records."""

    @property
    def bucket(self) -> str:
        return bucket_of(QTYPE_NAMES[self.qtype], self.logits.shape[1])

    def where(self, keep: Flags) -> "Block":
        return Block(self.qtype, self.logits[keep], self.targets[keep], np.asarray(self.positions)[keep].tolist())

    def judged(self, temperature: float) -> tuple[Floats, Flags]:
        """Each answer's confidence at this temperature, and whether it is right."""
        return softmax(self.logits / temperature).max(1), self.logits.argmax(1) == self.targets.argmax(1)


def softmax(logits: Floats) -> Floats:
    weights: Floats = np.exp(logits - logits.max(-1, keepdims=True))
    weights /= weights.sum(-1, keepdims=True)
    return weights


def blocks_of(records: Iterable[Record]) -> list[Block]:
    """Raises InputError for a record that is malformed."""
    gathered: dict[tuple[int, int], list[tuple[Any, Any, int]]] = defaultdict(list)
    for position, record in enumerate(records):
        try:
            qtype, logits, target, *rest = record
            (k,) = rest or (len(logits),)
            sound = is_whole(qtype) and qtype in QTYPE_NAMES and is_whole(k) and 0 < k <= min(len(logits), len(target))
        except (TypeError, ValueError):
            sound = False
        if not sound or (not rest and len(target) != k):
            raise InputError(f"record {position} must be (qtype, logits, target[, k]): 0, 1 or 2, then two vectors")
        gathered[int(qtype), int(k)].append((logits[:k], target[:k], position))
    return [_block(qtype, *zip(*members, strict=True)) for (qtype, _), members in gathered.items()]


def by_bucket(blocks: Iterable[Block]) -> dict[str, list[Block]]:
    buckets: dict[str, list[Block]] = defaultdict(list)
    for block in blocks:
        buckets[block.bucket].append(block)
    return dict(sorted(buckets.items()))


def size_of(blocks: Iterable[Block]) -> int:
    return sum(len(block.positions) for block in blocks)


def _block(qtype: int, logits: Sequence[Any], targets: Sequence[Any], positions: Sequence[int]) -> Block:
    block = Block(qtype, np.array(logits, dtype=float), np.array(targets, dtype=float), positions)
    if block.logits.ndim != 2 or block.targets.ndim != 2:
        raise InputError(f"record {positions[0]}: logits and target must be flat vectors")
    sound = np.isfinite(block.logits).all(1) & (block.targets >= 0).all(1) & (abs(block.targets.sum(1) - 1) < 1e-3)
    if not sound.all():
        raise InputError(f"record {positions[sound.argmin()]}: logits must be finite, and the target must sum to 1")
    return block
