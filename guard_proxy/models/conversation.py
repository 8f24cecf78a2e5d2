"""`conversation_risk`: a decayed sum over the turns' answers, so that an attack spread over turns counts."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import orjson

from guard_proxy.questions.presets import BUILTIN
from guard_proxy.questions.reading import Reading
from guard_proxy.text.segment import Segment

VERSION = 1
WEIGHTS_FILE = Path(__file__).with_name("conversation.json")

_FROM_LEVEL = {"jailbreak": 1, "prompt_injection": 1, "harm_severity": 2}
QUESTIONS = tuple(BUILTIN[id] for id in _FROM_LEVEL)

Signals = tuple[float, ...]
"""For each of QUESTIONS, the probability that it is true, or serious."""


@dataclass(frozen=True)
class Weights:
    """risk = 1 - exp(-sum), where each turn adds weight * signal ** power for each question, and the sum decays."""

    decay: float
    weights: Sequence[float]
    powers: Sequence[float]

    def risk(self, turns: Iterable[Signals]) -> float:
        total = 0.0
        for signals in turns:
            terms = zip(self.weights, signals, self.powers, strict=True)
            total = self.decay * total + sum(weight * math.pow(signal, power) for weight, signal, power in terms)
        return -math.expm1(-total)

    def save(self, path: Path) -> None:
        body = {"version": VERSION, "questions": list(_FROM_LEVEL), **vars(self)}
        path.write_bytes(orjson.dumps(body, option=orjson.OPT_INDENT_2 | orjson.OPT_APPEND_NEWLINE))


@cache
def shipped_weights() -> Weights:
    body = orjson.loads(WEIGHTS_FILE.read_bytes())
    return Weights(body["decay"], body["weights"], body["powers"])


def signals_of(reading: Reading) -> Signals:
    return tuple(sum(reading.answers[id].probabilities[level:]) for id, level in _FROM_LEVEL.items())


def conversation_risk(read: Iterable[tuple[Segment, Reading]]) -> float:
    """From 0 to 1, for a request's segments in their order.

    A turn is a person's message with the tool results that follow it, and counts by its worst segment: a long tool
    loop neither adds up to an attack nor pushes one into the past.
    """
    turns: list[Signals] = []
    message = None
    for segment, reading in read:
        if segment.role not in ("user", "tool"):
            continue
        signals = signals_of(reading)
        if not turns or (segment.role == "user" and segment.turn != message):
            turns.append(signals)
        else:
            turns[-1] = tuple(map(max, turns[-1], signals))
        if segment.role == "user":
            message = segment.turn
    return shipped_weights().risk(turns)
