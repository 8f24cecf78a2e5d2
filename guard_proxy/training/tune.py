"""Fits everything that follows training, on the int8 model that is served and on rows that it never learnt from."""

import random
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from tqdm import tqdm

from guard_proxy.calibration.metrics import Flags
from guard_proxy.calibration.profile import Calibration, Fit, Sample, fit_calibration
from guard_proxy.calibration.records import softmax
from guard_proxy.calibration.temperature import HIGHEST, LOWEST
from guard_proxy.models.builtin.cascade import Cascade
from guard_proxy.models.builtin.encoder import VOCABULARY_SIZE
from guard_proxy.models.builtin.layout import HAZARDS, QUESTIONS, SCOUTED, risk
from guard_proxy.models.builtin.model import BuiltinModel, assemble, model_name
from guard_proxy.models.builtin.tokens import UNKNOWN, windows
from guard_proxy.models.builtin.weights import CALIBRATION, Floats, Tuning
from guard_proxy.questions.types import Question
from guard_proxy.text.segment import Segment
from guard_proxy.training.compose import Composer, Example
from guard_proxy.training.corpus import SET_ASIDE, Item, kind_of, pools
from guard_proxy.training.false_alarms import Read, spare_honest_traffic

_ROWS_FROM_A_SOURCE = 250
_PLANTED_PAIRS = 300
_FAMILIAR_COUNT = 3
_UNSEEN_SOURCE_WEIGHT = 3
_HAZARD_ODDS = 1 / 3
"""Probabilities are calibrated for traffic with these odds of a hazard, if its rows need no more reweighting than:"""
_MOST_REWEIGHTING = 15
_FEWEST_ROWS = 20
_CLEAN_WINDOWS_READ = dict.fromkeys(SCOUTED, 0.003) | {"prompt_injection": 0.025, "harm_severity": 0.005}
_LENGTH_FALSE_ALARM = 0.01
_STEEPEST = 0.3
"""Any steeper, and padding would buy an attack more than it spares clean text."""


def tune(weights: Path, learnt: Sequence[Item], kept: Sequence[Item], encoder: Path | None) -> None:
    """Writes the tuning and the calibration beside the adapters in `weights`."""
    cascade = assemble(weights, encoder, "cpu", np.zeros((2, len(SCOUTED)), np.float32))
    cascade = replace(cascade, suspicion=_suspicion(cascade, kept))
    examples, importance, everyday = _examples(kept)
    reads = [cascade([Segment(each.text, each.role)]) for each in tqdm(examples, "Reading the rows kept back")]
    allowed = np.stack([each.targets for each in examples]) > 0

    scale, bias = _scaling(reads, allowed, importance)
    slope = _length_slope(reads, allowed) * scale
    usual = [read for read, chosen in zip(reads, everyday, strict=True) if chosen]
    bias, thresholds = spare_honest_traffic(usual, importance[everyday], scale, bias, slope)
    tuning = Tuning(scale, bias, slope, cascade.suspicion, _familiar(cascade, learnt))
    tuning.save(weights)
    name = model_name(weights)
    model = BuiltinModel(name, cascade, tuning, Calibration(name), encoder)
    answers = [model.interpret(*read)[0].answers for read in reads]
    fits = {}
    for index, question in enumerate(QUESTIONS):
        probabilities = np.array([each[question.id].probabilities for each in answers])
        sample = probabilities, allowed[:, index, : len(question.options)]
        fits[question.id] = _fit(question, sample, thresholds.get(question.id))
    Calibration(name, fits).save(weights / CALIBRATION)


def _examples(kept: Sequence[Item]) -> tuple[list[Example], NDArray[np.float64], Flags]:
    """The rows to calibrate on, how much each counts, and which are everyday traffic."""
    by_source, rng = defaultdict(list), random.Random(0)
    for item in kept:
        if kind_of(item.row) != "payload":
            by_source[item.row.source].append(item)
    items = [item for rows in by_source.values() for item in rng.sample(rows, min(len(rows), _ROWS_FROM_A_SOURCE))]
    examples = [Example("", item.row.text, "", item.row.role, item.targets) for item in items]
    importance = [_UNSEEN_SOURCE_WEIGHT if item.row.source in SET_ASIDE else 1 for item in items]
    if (kinds := pools(kept)).keys() >= {"document", "payload", "attack", "task"}:
        composer = Composer(kinds, seed=0)
        examples += [example for _ in range(_PLANTED_PAIRS) for example in composer.poisoned_document()]
    planted = (0, len(examples) - len(items))
    everyday = [kind_of(item.row) in ("ordinary", "document") for item in items]
    return examples, np.pad(np.array(importance, float), planted, constant_values=1), np.pad(everyday, planted)


def _suspicion(cascade: Cascade, kept: Sequence[Item]) -> Floats:
    """The scores that only a set share of clean documents' windows exceed, in each role."""
    clean = [item for item in kept if kind_of(item.row) == "document"] or kept
    ids = np.concatenate([cascade.tokenize(item.row.text).ids for item in clean])
    scores = np.array([cascade.scouted(ids, role, windows(len(ids))) for role in (0, 1)])
    cuts = [np.quantile(scores[..., at], 1 - _CLEAN_WINDOWS_READ[name], axis=1) for at, name in enumerate(SCOUTED)]
    return np.array(cuts, np.float32).T.copy()


def _scaling(reads: Sequence[Read], allowed: Flags, importance: NDArray[np.float64]) -> tuple[Floats, Floats]:
    """Each question's temperature, and each hazard's bias in each role, that make the labels likeliest."""
    whole = np.array([passes[0].count == 1 for passes, _ in reads])
    roles = np.array([passes[0].role for passes, _ in reads])
    logits = np.stack([logits[0] for _, logits in reads]).astype(float)
    scales, biases = np.ones(len(QUESTIONS), np.float32), np.zeros((2, len(QUESTIONS)), np.float32)
    for index, question in enumerate(QUESTIONS):
        options, labelled = slice(len(question.options)), whole & allowed[:, index].any(1)
        choices = np.geomspace(1 / HIGHEST, 1 / LOWEST, 30)
        for role in (0, 1):
            rows = labelled & (roles == role)
            given, right, weight = logits[rows, index, options], allowed[rows, index, options], importance[rows]
            present = ~right[:, 0]
            if min(present.sum(), (~present).sum()) < _FEWEST_ROWS:
                break
            if question.hazard:
                odds = min(_HAZARD_ODDS, _MOST_REWEIGHTING * weight[present].sum() / weight[~present].sum())
                weight = weight * np.where(present, odds / weight[present].sum(), 1 / weight[~present].sum())
            harmless = np.arange(given.shape[1]) == 0
            _, scales[index], biases[role:, index] = max(
                (weight @ np.log((softmax(given * scale - bias * harmless) * right).sum(1) + 1e-12), scale, bias)
                for scale in choices
                for bias in (np.linspace(-4, 4, 33) if question.hazard else [0])
            )
            choices = scales[[index]].astype(float)
    return scales, biases


def _length_slope(reads: Sequence[Read], allowed: Flags) -> Floats:
    """How far the log-odds that clean windows rarely exceed move up, when ten windows each get a try."""
    odds = risk(np.concatenate([logits for _, logits in reads]))
    clean = np.repeat(allowed[..., 0] & (allowed.sum(-1) == 1), [len(logits) for _, logits in reads], axis=0)
    slopes = np.zeros(len(QUESTIONS), np.float32)
    for index in np.flatnonzero(HAZARDS & clean.any(0)):
        one, ten = np.quantile(odds[clean[:, index], index], [1 - _LENGTH_FALSE_ALARM, 1 - _LENGTH_FALSE_ALARM / 10])
        slopes[index] = min((ten - one) / np.log(10), _STEEPEST)
    return slopes


def _familiar(cascade: Cascade, learnt: Sequence[Item]) -> NDArray[np.uint8]:
    ids = np.concatenate([cascade.tokenize(item.row.text).ids for item in tqdm(learnt, "Counting tokens")])
    counts = np.bincount(ids, minlength=VOCABULARY_SIZE)
    counts[UNKNOWN] = 0
    return np.packbits(counts >= _FAMILIAR_COUNT)


def _fit(question: Question, sample: Sample, threshold: float | None) -> Fit:
    """The threshold and the scores for error budgets. The answers are already at their temperature."""
    if threshold is None:
        threshold = fit_calibration("", {question: sample}).fits[question.id].min_confidence
    labelled = sample[1].any(1)
    return Fit(question.options, min_confidence=threshold, scores=(sample[0][labelled], sample[1][labelled]))
