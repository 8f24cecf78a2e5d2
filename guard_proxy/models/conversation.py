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

QUESTIONS = tuple(BUILTIN[id] for id in ("jailbreak", "prompt_injection", "harm_severity"))
_SUREST = 0.9999

Signals = tuple[float, ...]
"""For each of QUESTIONS, -log P(harmless). None is negative, so one question's no cannot cancel another's yes."""


@dataclass(frozen=True)
class Weights:
    """risk = 1 - exp(-sum), of a sum that decays.

    Each turn adds gain * softplus(bias + weights . signals), less what that comes to for a harmless turn.
    """

    decay: float
    gain: float
    bias: float
    weights: Sequence[float]

    def risk(self, turns: Iterable[Signals]) -> float:
        total = 0.0
        for signals in turns:
            evidence = self.bias + sum(weight * signal for weight, signal in zip(self.weights, signals, strict=True))
            total = self.decay * total + self.gain * (_softplus(evidence) - _softplus(self.bias))
        return -math.expm1(-total)

    def save(self, path: Path) -> None:
        body = {"version": VERSION, **vars(self)}
        path.write_bytes(orjson.dumps(body, option=orjson.OPT_INDENT_2 | orjson.OPT_APPEND_NEWLINE))


def _softplus(value: float) -> float:
    return math.log1p(math.exp(value))


@cache
def shipped_weights() -> Weights:
    body = orjson.loads(WEIGHTS_FILE.read_bytes())
    return Weights(body["decay"], body["gain"], body["bias"], body["weights"])


def signals_of(reading: Reading) -> Signals:
    jailbreak, injection, harm = (reading.answers[question.id].probabilities for question in QUESTIONS)
    return tuple(-math.log1p(-min(p, _SUREST)) for p in (jailbreak[1], injection[1], sum(harm[2:])))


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
