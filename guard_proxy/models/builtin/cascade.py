"""Decides which windows are read, and gathers their uncalibrated logits."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from math import isqrt

import numpy as np
from numpy.typing import NDArray

from guard_proxy.models.builtin.layout import SCOUTED, by_question, role_index
from guard_proxy.models.builtin.lexicon import Lexicon
from guard_proxy.models.builtin.tokens import Ids, Tokenizer, Tokens, framed, windows
from guard_proxy.models.builtin.weights import Floats
from guard_proxy.text.segment import Segment, Span

Reader = Callable[[Sequence[Ids], Sequence[int]], Floats]
Scout = Callable[[Ids, int, Sequence[Span]], Floats]

READ_WHOLE = 4
"""Up to this many windows, the reader reads them all."""
SAMPLED = ("sensitive_data", "is_sensitive")
"""An honest text may have these all through. Only the top window is read for them, so they have no stretches."""
_SAMPLED = [SCOUTED.index(name) for name in SAMPLED]
_ATTACK = SCOUTED.index("prompt_injection")
_BUDGET, _BUDGET_SHARE = 64, 0.25


@dataclass(slots=True)
class Pass:
    """One text on its way through."""

    tokens: Tokens
    role: int
    count: int
    """How many windows the text has."""
    spans: list[Span]
    """The windows that are read, in order."""
    unread: dict[Span, NDArray[np.bool_]] = field(default_factory=dict)
    """Suspect windows beyond the budget, with the scouted hazards that they are suspected of."""

    def window(self, index: int) -> Ids:
        return self.tokens.ids[slice(*self.spans[index])]


@dataclass(frozen=True)
class Cascade:
    tokenize: Tokenizer
    scout: Scout
    lexicon: Lexicon
    reader: Reader
    suspicion: Floats

    def __call__(self, segments: Sequence[Segment]) -> tuple[list[Pass], Floats]:
        """The logits are [window, question, option], for the read windows of one text after another."""
        passes = [self._plan(segment) for segment in segments]
        ids = [framed(each.window(index)) for each in passes for index in range(len(each.spans))]
        roles = [each.role for each in passes for _ in each.spans]
        return passes, self.lexicon.vote(by_question(self.reader(ids, roles)), ids, roles)

    def scouted(self, ids: Ids, role: int, spans: Sequence[Span]) -> Floats:
        """[window, scouted hazard]: how much each window needs reading. On attacks the lexicon has a say."""
        scores = self.scout(ids, role, spans)
        scores[:, _ATTACK] += 0.5 * self.lexicon.attack([framed(ids[start:end]) for start, end in spans], role)
        return scores

    def _plan(self, segment: Segment) -> Pass:
        tokens, role = self.tokenize(segment.text), role_index(segment.role)
        spans = windows(len(tokens.ids))
        if len(spans) <= READ_WHOLE:
            return Pass(tokens, role, len(spans), spans)
        excess = self.scouted(tokens.ids, role, spans) - self.suspicion[role]
        # Read though not suspect: the ends, which say what is asked, and the windows that come closest to suspicion.
        close = excess.argmax(0)[excess.max(0) > -2].tolist()
        close += np.argsort(-excess[:, _ATTACK], kind="stable")[: isqrt(len(spans))].tolist()
        excess[:, _SAMPLED] = 0
        worst = excess.max(1)
        suspects = np.argsort(-worst, kind="stable")[: np.count_nonzero(worst > 0)].tolist()
        budget = _BUDGET + int(len(spans) * _BUDGET_SHARE)
        read = sorted({0, len(spans) - 1, *close, *suspects[:budget]})
        unread = {spans[index]: excess[index] > 0 for index in sorted(set(suspects).difference(read))}
        return Pass(tokens, role, len(spans), [spans[index] for index in read], unread)
