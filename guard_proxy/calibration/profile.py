"""A model's calibration: what corrects its probabilities, when it abstains, and the scores behind error budgets."""

import base64
import functools
import hashlib
import os
import zlib
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import orjson

from guard_proxy.calibration.binning import MIN_BINNING_ROWS
from guard_proxy.calibration.budget import TooFewRows, budget_band
from guard_proxy.calibration.metrics import Flags, Floats
from guard_proxy.calibration.records import Record, softmax
from guard_proxy.calibration.scaling import SMALLEST, Scaling, fit_binning
from guard_proxy.calibration.temperature import fit_one_temperature, fit_temperature_map
from guard_proxy.calibration.thresholds import MIN_THRESHOLD_ROWS, fit_abstention_thresholds
from guard_proxy.errors import PolicyError
from guard_proxy.questions.kinds import QTYPES
from guard_proxy.questions.types import Answer, Question

VERSION = 1
DEFAULT_MIN_CONFIDENCE = 0.7
MIN_TEMPERATURE_ROWS = 30
MIN_ERRORS = 5
"""Rows on which the model is never wrong say nothing of where its errors begin."""

Sample = tuple[Floats, Flags]
"""A question's probabilities [n, k], and the options that each row's label allows [n, k]."""


@dataclass(frozen=True, slots=True, eq=False)
class Fit:
    """One question's calibration."""

    options: tuple[str, ...]
    scaling: Scaling = field(default_factory=Scaling)
    min_confidence: float | None = None
    scores: Sample | None = None
    """Calibrated answers to randomly sampled rows, which error budgets are taken from."""


@dataclass(slots=True, eq=False)
class Calibration:
    """With no fits it changes nothing, and abstains under DEFAULT_MIN_CONFIDENCE."""

    model: str
    """The name of the model whose answers it was fitted on."""
    fits: Mapping[str, Fit] = field(default_factory=dict)
    pooled: Scaling = field(default_factory=Scaling)
    """For the questions that have no fit of their own."""
    base: "Calibration | None" = None
    """That of the model underneath, which stands in where this one has no threshold or no sampled rows."""

    def apply(self, answer: Answer) -> Answer:
        probabilities = self._scaling(answer.question).corrected(answer.question, answer.probabilities)
        if probabilities is answer.probabilities:
            return answer
        return Answer(answer.question, probabilities, answer.model, answer.unfamiliar)

    def min_confidence(self, question: Question) -> float:
        fit = self._fit(question)
        if fit and fit.min_confidence is not None:
            return fit.min_confidence
        return self.base.min_confidence(question) if self.base else DEFAULT_MIN_CONFIDENCE

    def band(
        self,
        question: Question,
        options: frozenset[str],
        max_false_alarm: float | None = None,
        max_miss: float | None = None,
    ) -> tuple[float, float]:
        """The test "the answer is one of `options`" is unsure where low <= p <= high. Raises TooFewRows."""
        negatives, positives = split_by_truth(question, options, self.scores(question))
        try:
            return budget_band(negatives, positives, max_false_alarm, max_miss)
        except TooFewRows as error:
            raise TooFewRows(f"{question.id}: {error}") from None

    def over(self, base: "Calibration") -> "Calibration":
        """The thresholds and scores in force once this is applied to the answers of a model calibrated by `base`."""
        return replace(self, base=base)

    @property
    def digest(self) -> str:
        return hashlib.sha256(self._dump()).hexdigest()[:12]

    def save(self, path: Path | str) -> None:
        """Replaces the file in one step, since a running proxy may be watching it."""
        draft = Path(f"{path}.{os.getpid()}.tmp")
        draft.write_bytes(self._dump())
        draft.replace(path)

    @classmethod
    def load(cls, path: Path | str) -> "Calibration":
        """Raises PolicyError."""
        try:
            body = orjson.loads(Path(path).read_text(encoding="utf-8-sig"))
            if body["version"] != VERSION:
                raise PolicyError(f"{path}: calibration version {body['version']}, but this release reads {VERSION}")
            fits = {id: _load_fit(fit) for id, fit in body["questions"].items()}
            return cls(body["model"], fits, Scaling(**body["pooled"]))
        except FileNotFoundError as error:
            raise PolicyError(f"{path}: {error.strerror}; `guard-proxy calibrate` writes it") from None
        except OSError as error:
            raise PolicyError(f"{path}: {error.strerror}") from None
        except (ValueError, LookupError, TypeError, AttributeError, zlib.error) as error:
            raise PolicyError(f"{path}: not a file that `guard-proxy calibrate` wrote ({error!r})") from None

    def _fit(self, question: Question) -> Fit | None:
        fit = self.fits.get(question.id)
        return fit if fit is not None and fit.options == question.options else None

    def _scaling(self, question: Question) -> Scaling:
        return fit.scaling if (fit := self._fit(question)) else self.pooled

    def scores(self, question: Question) -> Sample:
        """The calibrated answers that the question's error budgets are taken from."""
        fit = self._fit(question)
        if fit and fit.scores and len(fit.scores[0]):
            return fit.scores
        if self.base:
            probabilities, allowed = self.base.scores(question)
            return self._scaling(question).corrected_rows(question, probabilities), allowed
        return np.empty((0, len(question.options))), np.empty((0, len(question.options)), dtype=bool)

    def _dump(self) -> bytes:
        fits = {id: _dump_fit(fit) for id, fit in self.fits.items()}
        body = {"version": VERSION, "model": self.model, "pooled": self.pooled, "questions": fits}
        return orjson.dumps(body, option=orjson.OPT_INDENT_2 | orjson.OPT_APPEND_NEWLINE)


def fit_calibration(
    model_name: str,
    samples: Mapping[Question, Sample],
    *,
    sampled: Mapping[Question, Flags] | None = None,
    target_error: float | None = None,
    max_abstentions: float = 0.25,
    binning: bool = False,
) -> Calibration:
    """Fit each question's temperature, then its binning if asked, then its threshold, as far as its rows allow.

    The threshold aims at `target_error` among accepted answers (by default half the error among all), but abstains on
    no more than `max_abstentions` of the rows. Thresholds and error budgets are about rates, so only the rows
    marked in `sampled` (by default all) count towards them.
    """
    fits = {}
    for question, (given, marks) in samples.items():
        probabilities, allowed = np.asarray(given, dtype=float), np.asarray(marks, dtype=bool)
        telling = allowed.any(1) & ~allowed.all(1)
        backing = random = np.asarray((sampled or {}).get(question, True)) & telling
        scaling = _temperatures(question, probabilities[telling], allowed[telling])
        if binning and is_varied(allowed[telling]):
            # Bins learn from their rows' labels, so those rows would flatter a budget.
            spent = telling & (~backing | (np.random.default_rng(0).random(len(allowed)) < 0.5))
            if spent.sum() >= MIN_BINNING_ROWS:
                fit_binning(scaling, _records(question, probabilities[spent], allowed[spent]))
                backing = backing & ~spent
        served = scaling.corrected_rows(question, probabilities)
        threshold = _threshold(question, (served[random], allowed[random]), target_error, max_abstentions)
        fits[question.id] = Fit(question.options, scaling, threshold, (served[backing], allowed[backing]))
    return Calibration(model_name, fits)


def split_by_truth(question: Question, options: frozenset[str], sample: Sample) -> tuple[Floats, Floats]:
    """The probability of "one of `options`" on the rows where that is surely false, and where it is surely true."""
    (probabilities, allowed), inside = sample, np.array([option in options for option in question.options])
    p = probabilities[:, inside].sum(1)
    return p[~allowed[:, inside].any(1)], p[~allowed[:, ~inside].any(1)]


def is_right(probabilities: Floats, allowed: Flags) -> Flags:
    right: Flags = allowed[np.arange(len(allowed)), probabilities.argmax(1)]
    return right


def is_varied(allowed: Flags) -> bool:
    """Rows that all have one answer would teach a model to give it always."""
    return not allowed.all(0).any()


def _pairs(probabilities: Floats, allowed: Flags, temperature: float = 1.0) -> list[tuple[Floats, Floats]]:
    """A label that allows several options is spread over them as the model would spread it."""
    logits = np.log(np.maximum(probabilities, SMALLEST))
    return list(zip(logits, softmax(np.where(allowed, logits / temperature, -np.inf)), strict=True))


def _records(question: Question, probabilities: Floats, allowed: Flags, temperature: float = 1.0) -> list[Record]:
    return [(QTYPES[question.type], *pair) for pair in _pairs(probabilities, allowed, temperature)]


def _can_teach(probabilities: Floats, allowed: Flags, rows: int) -> bool:
    return len(allowed) >= rows and is_varied(allowed) and int((~is_right(probabilities, allowed)).sum()) >= MIN_ERRORS


def _temperatures(question: Question, probabilities: Floats, allowed: Flags) -> Scaling:
    if not _can_teach(probabilities, allowed, MIN_TEMPERATURE_ROWS):
        return Scaling()
    # No temperature raises a probability of zero, as of a label that a shortlist left out.
    movable = (probabilities * allowed).any(1)
    probabilities, allowed, temperature = probabilities[movable], allowed[movable], 1.0
    # Spreading a label depends on the temperature, so the two are fitted in turn.
    for _ in range(4 if (allowed.sum(1) > 1).any() else 0):
        temperature = fit_one_temperature(_pairs(probabilities, allowed, temperature), MIN_TEMPERATURE_ROWS)
    fitted = fit_temperature_map(_records(question, probabilities, allowed, temperature))
    return Scaling(fitted["temperature"], fitted["temperature_by_options"])


def _threshold(question: Question, served: Sample, target_error: float | None, max_abstentions: float) -> float | None:
    if not _can_teach(*served, MIN_THRESHOLD_ROWS):
        return None
    target = float((~is_right(*served)).mean()) / 2 if target_error is None else target_error
    records = _records(question, *served)
    (cut,) = fit_abstention_thresholds(records, Scaling().temperature, {}, target_error=target).values()
    ceiling = float(np.quantile(served[0].max(1), max_abstentions, method="lower"))
    # The cut was rounded to four places, and must not come to lie above the answers that it was meant to accept.
    return round(max(0.0, min(cut, ceiling) - 1e-4), 4)


def _dump_fit(fit: Fit) -> dict[str, Any]:
    body: dict[str, Any] = {"options": fit.options, "scaling": fit.scaling, "min_confidence": fit.min_confidence}
    if fit.scores is not None:
        probabilities, allowed = fit.scores
        body |= {"rows": len(allowed), "scores": _pack(probabilities.astype("<f4")), "allowed": _pack(allowed)}
    return body


def _load_fit(body: dict[str, Any]) -> Fit:
    options, threshold = tuple(body["options"]), body["min_confidence"]
    if not 0 <= (threshold or 0) <= 1:
        raise ValueError("a threshold is out of range")
    scores = None
    if "rows" in body:
        unpack = functools.partial(_unpack, shape=(body["rows"], len(options)))
        scores = unpack(body["scores"], "<f4").astype(float), unpack(body["allowed"], "?")
    return Fit(options, Scaling(**body["scaling"]), threshold, scores)


def _pack(array: np.ndarray) -> str:
    return base64.b64encode(zlib.compress(array.tobytes())).decode()


def _unpack(text: str, dtype: str, shape: tuple[int, int]) -> np.ndarray:
    return np.frombuffer(zlib.decompress(base64.b64decode(text)), dtype).reshape(shape)
