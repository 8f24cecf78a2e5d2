"""Fits the lexicon by Adagrad, one example at a time."""

from collections.abc import Iterable
from itertools import islice
from pathlib import Path

import numpy as np
from safetensors.numpy import save_file
from tqdm import tqdm

from guard_proxy.models.builtin.layout import role_index
from guard_proxy.models.builtin.lexicon import BITS, LEXICAL, features
from guard_proxy.models.builtin.tokens import Tokenizer, framed, windows
from guard_proxy.models.builtin.weights import FORMAT
from guard_proxy.training.compose import Example

_RATE, _BIAS = 1.5, -2.5
_EACH = np.arange(len(LEXICAL))


def fit_lexicon(examples: Iterable[Example], count: int, tokenize: Tokenizer, out: Path) -> None:
    table = np.zeros((2**BITS + 1, len(LEXICAL)), np.float32)
    squares = np.full_like(table, 1e-2)
    table[-1] = _BIAS
    for example in tqdm(islice(examples, count), "Fitting the lexicon", count, mininterval=10):
        ids, targets = tokenize(example.text).ids, example.targets[LEXICAL]
        bag = [features(framed(ids[start:end]), role_index(example.role)) for start, end in windows(len(ids))[:4]]
        odds = np.array([table[each].sum(0) / len(each) ** 0.5 for each in bag]) + _BIAS
        worst, labelled = odds.argmax(0), targets.sum(1)
        errors = labelled / (1 + np.exp(-odds[worst, _EACH])) - (labelled - targets[:, 0])
        for index, each in enumerate(bag):
            step = (errors * (worst == index) / len(each) ** 0.5).astype(np.float32)
            squares[each] = seen = squares[each] + step**2
            table[each] -= _RATE * step / np.sqrt(seen)
    save_file({"table": table.astype(np.float16)}, out, FORMAT)
