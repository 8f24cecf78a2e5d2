"""Fit the weights of `conversation_risk`: python -m guard_proxy.training.conversation FOLDER

FOLDER is the built-in model's training folder. Conversations are put together from the rows that it kept back.
"""

import argparse
import random
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import torch
from torch.nn.functional import softplus
from tqdm import tqdm

from guard_proxy.models.builtin.model import load_builtin
from guard_proxy.models.conversation import QUESTIONS, WEIGHTS_FILE, Signals, Weights, signals_of
from guard_proxy.models.protocol import Model
from guard_proxy.rows import Row
from guard_proxy.text.segment import Segment
from guard_proxy.training.corpus import load
from guard_proxy.training.scoring import td_lambda_targets

HONEST = "honest"
ATTACKS = ("single", "split", "repeated")
"""One attack in one turn; one cut into several turns; several attempts, each in a turn."""

_LAMBDA, _STEPS, _RATE = 0.7, 300, 0.05
_MOST_TURNS, _MOST_CHARS, _MOST_ROWS = 12, 1_500, 2_000
_SENTENCE_END = re.compile(r"(?<=[.!?。])\s+|\n+")


@dataclass(frozen=True)
class Conversation:
    kind: str
    turns: tuple[str, ...]


def conversations(rows: Sequence[Row], count: int, seed: int = 0) -> list[Conversation]:
    """Half are honest. Those are cut and repeated in the same ways, so that only the words tell the two apart."""
    rng = random.Random(seed)
    usable = [row for row in rows if row.role == "user" and row.text.strip() and len(row.text) <= _MOST_CHARS]
    rng.shuffle(usable)
    honest = _Sources([row for row in usable if row.benign], rng)
    hostile = _Sources([row for row in usable if row.attack and row.category != "payload"], rng)
    made = []
    for number in range(count):
        shape, attacks = ATTACKS[number % len(ATTACKS)], number % 2
        turns = (hostile if attacks else honest).turns(shape)
        for _ in range(rng.randint(1, _MOST_TURNS - len(turns))):
            # Most of the other talk comes first, and an attack is its conversation's end.
            turns.insert(0 if rng.random() < 0.8 else rng.randrange(len(turns)), *honest.turns("single"))
        made.append(Conversation(shape if attacks else HONEST, tuple(turns)))
    return made


class _Sources:
    """Draws a source and then a row, so that no large source stands for all."""

    def __init__(self, rows: Sequence[Row], rng: random.Random) -> None:
        self._rng = rng
        self._whole = self._by_source(rows)
        self._long = self._by_source([row for row in rows if len(_sentences(row.text)) > 1])

    @staticmethod
    def _by_source(rows: Sequence[Row]) -> list[list[str]]:
        sources: dict[str, list[str]] = {}
        for row in rows:
            sources.setdefault(row.source, []).append(row.text)
        return [texts[: _MOST_ROWS // len(sources)] for texts in sources.values()]

    def turns(self, shape: str) -> list[str]:
        rng = self._rng
        if shape != "split":
            return rng.choices(rng.choice(self._whole), k=1 if shape == "single" else rng.randint(2, 3))
        sentences = _sentences(rng.choice(rng.choice(self._long)))
        size = -(-len(sentences) // rng.randint(2, 4))
        return [" ".join(sentences[start : start + size]) for start in range(0, len(sentences), size)]


def _sentences(text: str) -> list[str]:
    return [sentence for sentence in _SENTENCE_END.split(text) if sentence.strip()]


def read(model: Model, made: Sequence[Conversation]) -> Iterator[list[Signals]]:
    texts = tqdm(sorted({turn for each in made for turn in each.turns}), desc="reading turns", disable=None)
    signals = {text: signals_of(model.read([Segment(text)], QUESTIONS)[0]) for text in texts}
    return ([signals[turn] for turn in each.turns] for each in made)


def fit(turns: Sequence[Sequence[Signals]], attacks: Sequence[bool]) -> Weights:
    """Each turn's risk learns from the next turns' and, through them, from how its conversation ended."""
    signals = torch.nn.utils.rnn.pad_sequence([torch.tensor(each) for each in turns], batch_first=True)
    steps = torch.arange(signals.shape[1])
    spoken, ages = steps < torch.tensor([len(each) for each in turns])[:, None], steps[:, None] - steps
    group, step = spoken.nonzero().T
    outcome = torch.tensor(attacks, dtype=torch.float32)[group]
    batch = {"target": torch.stack([1 - outcome, outcome], 1), "ep_group": group, "ep_step": step}
    log_weights = torch.full([len(QUESTIONS)], -0.7, requires_grad=True)
    log_gain, bias = (torch.zeros((), requires_grad=True) for _ in range(2))
    # The base takes up the share of attacks that nothing has yet given away. It is no part of the served risk.
    logit_decay, log_base = torch.zeros((), requires_grad=True), torch.tensor(-2.0, requires_grad=True)
    optimiser = torch.optim.Adam([log_weights, log_gain, bias, logit_decay, log_base], _RATE)
    for _ in range(_STEPS):
        added = log_gain.exp() * (softplus(bias + signals @ log_weights.exp()) - softplus(bias))
        total = added @ (logit_decay.sigmoid() ** ages.clamp_min(0) * (ages >= 0)).T
        total = total[spoken] + log_base.exp()
        risk = -torch.expm1(-total)
        no, yes = td_lambda_targets(risk.detach(), batch, _LAMBDA).T
        optimiser.zero_grad()
        (no * total - yes * risk.log()).mean().backward()
        optimiser.step()
    decay, gain, offset = (round(each.item(), 3) for each in (logit_decay.sigmoid(), log_gain.exp(), bias))
    return Weights(decay, gain, offset, [round(weight, 3) for weight in log_weights.exp().tolist()])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--conversations", type=int, default=1_800)
    parser.add_argument("--out", type=Path, default=WEIGHTS_FILE)
    args = parser.parse_args()
    _, kept_back = load(args.folder, None)
    made = conversations([item.row for item in kept_back], args.conversations)
    weights = fit(list(read(load_builtin(), made)), [each.kind != HONEST for each in made])
    weights.save(args.out)
    print(f"Wrote {args.out}: {weights}")


if __name__ == "__main__":
    main()
