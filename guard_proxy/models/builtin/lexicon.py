"""A linear model on tokens and pairs of tokens. It has seen far more rows than the reader, and knows rare words."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from guard_proxy.models.builtin.layout import INDEX, risk
from guard_proxy.models.builtin.tokens import Ids
from guard_proxy.models.builtin.weights import Floats

VOTES = {"jailbreak": 0.4, "prompt_injection": 0.4, "harm_severity": 0.2, "toxic": 0.3, "threat": 0.3}
VOTES |= {"spam": 0.5, "sensitive_data": 0.35}
"""The lexicon's share in a hazard's log-odds. Harm depends most on meaning, and spam on wording."""
LEXICAL = [INDEX[name] for name in VOTES]
_SHARES = np.array(list(VOTES.values()), np.float32)
BITS = 18
_PAIR, _ROLE, _SCATTER = np.uint32(1_000_003), np.uint32(0x5BD1E995), np.uint32(0x9E3779B1)


def features(window: Ids, role: int) -> NDArray[np.uint32]:
    """Hashed, each once. A tool's text has every feature twice: one shared with users' text, and one of its own."""
    tokens = window.view(np.uint32)
    grams = np.concatenate((tokens, (tokens[:-1] + 1) * _PAIR + tokens[1:]))
    if role:
        grams = np.concatenate((grams, grams ^ _ROLE))
    hashed = np.sort(grams * _SCATTER >> (32 - BITS))
    return hashed[np.concatenate(([True], hashed[1:] != hashed[:-1]))]


class Lexicon:
    def __init__(self, table: NDArray[np.floating]) -> None:
        """`table` is [feature, lexical hazard], with the bias as its last row."""
        self._table, self._bias = table, table[-1].astype(np.float32)

    def __call__(self, windows: Sequence[Ids], roles: Sequence[int]) -> Floats:
        """[window, lexical hazard]: log-odds."""
        found = map(features, windows, roles)
        odds: Floats = (
            np.array([self._table[each].sum(0, np.float32) / len(each) ** 0.5 for each in found]) + self._bias
        )
        return odds

    def attack(self, windows: Sequence[Ids], role: int) -> Floats:
        """Each window's log-odds of a jailbreak or an injection, whichever is the higher."""
        odds: Floats = self(windows, [role] * len(windows))[:, :2].max(1)
        return odds

    def vote(self, logits: Floats, windows: Sequence[Ids], roles: Sequence[int]) -> Floats:
        """Move a reader's logits, [window, question, option], towards the lexicon's."""
        logits[:, LEXICAL, 0] -= _SHARES * (self(windows, roles) - risk(logits[:, LEXICAL]))
        return logits
