"""Examples into tensors. An example is a bag of windows, and its labels hold for the worst of them, as in serving."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import IterableDataset, get_worker_info

from guard_proxy.models.builtin.layout import INDEX, role_index
from guard_proxy.models.builtin.network import Packed
from guard_proxy.models.builtin.tokens import UNKNOWN, Ids, Tokenizer, framed, windows
from guard_proxy.training.compose import Composer, Example
from guard_proxy.training.corpus import Pool

_MOST_WINDOWS = 3
_HIDDEN_TOKENS = 0.03
_ORDER, _CLEAN, _UNTOLD = 1, 0, -1


@dataclass
class Batch:
    packed: Packed
    bags: Tensor
    """[example, _MOST_WINDOWS]: the example's windows, repeated to fill the row."""
    targets: Tensor
    marks: Tensor
    """[row, token]: 1 in a planted attack, 0 in clean text, -1 where the label does not tell."""

    def to(self, device: torch.device) -> "Batch":
        return Batch(self.packed.to(device), self.bags.to(device), self.targets.to(device), self.marks.to(device))


class Batches(IterableDataset[Batch]):
    def __init__(self, pools: Mapping[str, Pool], vocabulary: Path, tokens: int, seed: int) -> None:
        self._pools, self._vocabulary, self.tokens, self._seed = pools, vocabulary, tokens, seed

    def __iter__(self) -> Iterator[Batch]:
        worker = get_worker_info()
        seed = self._seed * 1000 + (worker.id if worker else 0)
        tokenize, rng = Tokenizer(self._vocabulary), np.random.default_rng(seed)
        examples, bags, size = [], [], 0
        for example in Composer(self._pools, seed):
            ids, marks = encode(example, tokenize)
            # A hidden token now and then keeps the model from leaning on any one word.
            ids[rng.random(len(ids)) < _HIDDEN_TOKENS * (len(ids) > 12)] = UNKNOWN
            examples.append(example)
            bags.append(bag_of(ids, marks, rng))
            size += sum(len(window) for window, _ in bags[-1])
            if size >= self.tokens:
                yield batch_of(examples, bags)
                examples, bags, size = [], [], 0


def encode(example: Example, tokenize: Tokenizer) -> tuple[Ids, Ids]:
    before, planted, after = (tokenize(part).ids for part in (example.before, example.planted, example.after))
    attack = example.targets[[INDEX["jailbreak"], INDEX["prompt_injection"]]]
    if attack[:, 1].any():
        inside = _ORDER if len(before) + len(after) else _UNTOLD
        around = _CLEAN if example.role == "tool" else _UNTOLD
    else:
        inside = around = _CLEAN if attack[:, 0].all() else _UNTOLD
    marks = np.repeat(np.array([around, inside, around], np.int32), [len(before), len(planted), len(after)])
    return np.concatenate([before, planted, after]), marks


def bag_of(ids: Ids, marks: Ids, rng: np.random.Generator) -> list[tuple[Ids, Ids]]:
    spans = windows(len(ids))
    if len(spans) > _MOST_WINDOWS:
        spans = [spans[0], spans[rng.integers(1, len(spans) - 1)], spans[-1]]
    return [(framed(ids[start:end]), np.pad(marks[start:end], 1, constant_values=_UNTOLD)) for start, end in spans]


def batch_of(examples: Sequence[Example], bags: Sequence[list[tuple[Ids, Ids]]]) -> Batch:
    roles = [role_index(example.role) for example, bag in zip(examples, bags, strict=True) for _ in bag]
    ids, marks = zip(*(window for bag in bags for window in bag), strict=True)
    sizes = np.array([len(bag) for bag in bags])
    members = (np.cumsum(sizes) - sizes)[:, None] + np.arange(_MOST_WINDOWS) % sizes[:, None]
    packed = Packed.of(ids, roles)
    laid_out = Packed.of(marks, roles).ids.masked_fill(packed.owners == packed.count, _UNTOLD)
    targets = np.stack([example.targets for example in examples])
    return Batch(packed, torch.from_numpy(members), torch.from_numpy(targets), laid_out)
