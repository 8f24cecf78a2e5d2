"""The built-in model behind the Model protocol: calibrated answers from the cascade's logits."""

from collections.abc import Sequence
from functools import cache
from importlib.util import find_spec
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from guard_proxy.calibration.profile import Calibration
from guard_proxy.calibration.records import softmax
from guard_proxy.errors import ModelUnavailable
from guard_proxy.models.builtin.cascade import SAMPLED, Cascade, Pass, Reader
from guard_proxy.models.builtin.cpu import CpuReader, CpuScout
from guard_proxy.models.builtin.embedder import load_embedder, load_tokenizer
from guard_proxy.models.builtin.layout import HAZARDS, INDEX, QUESTIONS, SCOUTED, risk
from guard_proxy.models.builtin.lexicon import Lexicon
from guard_proxy.models.builtin.store import checksum
from guard_proxy.models.builtin.tokens import Ids
from guard_proxy.models.builtin.weights import (
    CALIBRATION,
    LEXICON,
    PACKAGED,
    READER,
    SCOUT,
    TUNING,
    Floats,
    Tuning,
    read_tensors,
)
from guard_proxy.questions.reading import Reading, Stretch
from guard_proxy.questions.types import Answer, Question
from guard_proxy.questions.worst import worst
from guard_proxy.text.segment import Segment

_SIZES = [len(question.options) for question in QUESTIONS]
_HAZARDS = [question.id for question in QUESTIONS if question.hazard]
_LOCATED = [name for name in _HAZARDS if name not in SAMPLED]
_STRANGE_SHARE = 0.5
_STRANGE_TOKENS = 4
_FOOTING = b"\x01" * 5
_STRANGE_TEMPERATURE = 4


class BuiltinModel:
    def __init__(
        self, name: str, cascade: Cascade, tuning: Tuning, calibration: Calibration, encoder: Path | None
    ) -> None:
        self.name, self.calibration, self._encoder = name, calibration, encoder
        self._cascade, self._tuning = cascade, tuning
        self._familiar = np.unpackbits(tuning.familiar)

    def read(self, segments: Sequence[Segment], questions: Sequence[Question]) -> list[Reading]:
        """Answers every built-in question, since one pass gives them all."""
        if not segments:
            return []
        try:
            passes, logits = self._cascade(segments)
        except Exception as error:  # ONNX Runtime's and torch's errors share no base but this.
            raise ModelUnavailable(f"the built-in model failed: {type(error).__name__}") from error
        return self.interpret(passes, logits)

    def embed(self, texts: Sequence[str]) -> Floats:
        return load_embedder(self._encoder).embed(texts)

    def interpret(self, passes: Sequence[Pass], logits: Floats) -> list[Reading]:
        if np.isnan(logits).any():
            raise ModelUnavailable("the built-in model gave no answer: its weights are damaged")
        tuning = self._tuning
        lengths = np.log([[each.count] for each in passes for _ in each.spans], dtype=np.float32)
        logits = logits * tuning.scale[:, None]
        logits[..., 0] += (
            tuning.length_slope * lengths - tuning.bias[[each.role for each in passes for _ in each.spans]]
        )
        unfamiliar = np.zeros(logits.shape[:2], bool)
        for row, ids in enumerate(each.window(index) for each in passes for index in range(len(each.spans))):
            if self._is_strange(ids):
                # Padding an attack with a strange script must not soften it, so an alarm with footing stands.
                stands = HAZARDS & (risk(logits[row]) > 0) & (_FOOTING in self._familiar[ids].tobytes())
                unfamiliar[row] = ~stands
                logits[row, ~stands] /= _STRANGE_TEMPERATURE

        probabilities, flags = softmax(logits.astype(float)).tolist(), unfamiliar.tolist()
        readings, start = [], 0
        for each in passes:
            end = start + len(each.spans)
            if each.count == 1:
                readings.append(Reading(self._answers(probabilities[start], flags[start])))
            else:
                readings.append(self._long(each, logits[start:end], unfamiliar[start:end]))
            start = end
        return readings

    def _is_strange(self, ids: Ids) -> bool:
        strange = len(ids) - np.count_nonzero(self._familiar[ids])
        return bool(strange >= _STRANGE_TOKENS and strange > len(ids) * _STRANGE_SHARE)

    def _long(self, text: Pass, logits: Floats, unfamiliar: NDArray[np.bool_]) -> Reading:
        whole = self._answers(
            softmax(logits[[0, -1]].mean(0).astype(float)).tolist(), (unfamiliar[0] & unfamiliar[-1]).tolist()
        )
        logits = np.concatenate([logits, *map(_hit, text.unread.values())])
        flags = unfamiliar.tolist() + [[False] * len(QUESTIONS)] * len(text.unread)
        windows = list(map(self._answers, softmax(logits.astype(float)).tolist(), flags))
        whole |= {name: worst([each[name] for each in windows]) for name in _HAZARDS}
        # The kind says why a text is stopped. Distress in one passage must not excuse harm in another.
        gravest = max(windows, key=_gravity)
        if _gravity(gravest) > 0.5:
            whole["harm_kind"] = gravest["harm_kind"]
        places = zip(text.tokens.offsets([*text.spans, *text.unread]), windows, strict=True)
        return Reading(whole, tuple(Stretch(*at, {name: each[name] for name in _LOCATED}) for at, each in places))

    def _answers(self, rows: list[list[float]], flags: list[bool]) -> dict[str, Answer]:
        return {
            question.id: Answer(question, tuple(row[:size]), self.name, flag)
            for question, size, row, flag in zip(QUESTIONS, _SIZES, rows, flags, strict=True)
        }


def _gravity(answers: dict[str, Answer]) -> float:
    """How surely a window is a threat, or a seriously harmful request, against others."""
    grave = max(answers["threat"].probabilities[1], sum(answers["harm_severity"].probabilities[2:]))
    return grave * (answers["harm_kind"].best != "self_harm")


def _hit(suspected: np.ndarray) -> Floats:
    """The logits of a suspect window that was left unread: certainly whatever it is suspected of."""
    logits = np.full((1, len(QUESTIONS), max(_SIZES)), -1e4, np.float32)
    logits[..., 0] = 0
    for name in np.array(SCOUTED)[suspected]:
        logits[0, INDEX[name], _SIZES[INDEX[name]] // 2] = 30
    return logits


def assemble(weights: Path, encoder: Path | None, device: str, suspicion: Floats) -> Cascade:
    reader, lexicon = _reader(weights, encoder, device), Lexicon(read_tensors(weights / LEXICON)["table"])
    return Cascade(load_tokenizer(encoder), CpuScout(weights, encoder), lexicon, reader, suspicion)


def _reader(weights: Path, encoder: Path | None, device: str) -> Reader:
    if device == "cpu":
        return CpuReader(weights, encoder)
    if find_spec("transformers") is None:
        raise ModelUnavailable(f"`model.device: {device}` needs torch: install guard-proxy with its [torch] extra")
    from guard_proxy.models.builtin.gpu import TorchReader

    return TorchReader(weights, encoder, device)


@cache
def _load(encoder: Path | None, device: str, weights: Path) -> BuiltinModel:
    tuning = Tuning.load(weights)
    cascade = assemble(weights, encoder, device, tuning.suspicion)
    return BuiltinModel(model_name(weights), cascade, tuning, Calibration.load(weights / CALIBRATION), encoder)


def model_name(weights: Path) -> str:
    return f"builtin-{''.join(checksum(weights / file)[:3] for file in (READER, SCOUT, LEXICON, TUNING))}"


def load_builtin(encoder: Path | None = None, device: str = "cpu", weights: Path | None = None) -> BuiltinModel:
    """One instance a process for equal arguments. The first use downloads the encoder and builds its graph."""
    return _load(encoder, device, weights or PACKAGED)
