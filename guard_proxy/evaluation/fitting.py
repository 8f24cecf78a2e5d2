"""Fit a calibration to a user's rows, and find out what it changes on rows that it was not fitted on."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from guard_proxy.calibration.metrics import Flags, Floats
from guard_proxy.calibration.profile import Calibration, Sample, fit_calibration
from guard_proxy.errors import InputError
from guard_proxy.evaluation.labelled import Dataset, Labelled
from guard_proxy.evaluation.measure import Advance, batches
from guard_proxy.evaluation.results import claim_of, ece_of
from guard_proxy.models.protocol import Model
from guard_proxy.questions.types import Question
from guard_proxy.text.segment import Segment

_FOLDS = 3


@dataclass(frozen=True, slots=True)
class Answers:
    """A model's answers to labelled rows, by question."""

    model: Model
    samples: Mapping[Question, Sample]
    sampled: Mapping[Question, Flags]
    unfamiliar: int
    """Answers left out because they abstain whatever their probabilities."""

    def fit(self, **options: Any) -> Calibration:
        """Takes the options of `fit_calibration`."""
        return fit_calibration(self.model.name, self.samples, sampled=self.sampled, **options)

    def ece(self, question: Question, **options: Any) -> tuple[float, float]:
        """Before and after. For the second, each row is corrected by a fit to the other folds."""
        (probabilities, allowed), sampled = self.samples[question], self.sampled[question]
        folds = np.random.default_rng(0).permutation(len(allowed)) % _FOLDS
        corrected = probabilities.copy()
        for held in (folds == fold for fold in range(_FOLDS)):
            rest = Answers(
                self.model, {question: (probabilities[~held], allowed[~held])}, {question: sampled[~held]}, 0
            )
            corrected[held] = (
                rest.fit(**options).fits[question.id].scaling.corrected_rows(question, probabilities[held])
            )
        return _ece(probabilities, allowed), _ece(corrected, allowed)


def ask(model: Model, known: Mapping[str, Question], dataset: Dataset, advance: Advance = lambda _: None) -> Answers:
    """Each row is asked only the questions that it has labels for. Raises InputError and ModelUnavailable."""
    gathered: dict[Question, list[tuple[tuple[float, ...], tuple[bool, ...], bool]]] = defaultdict(list)
    unfamiliar = 0
    for questions, rows in _by_questions(known, dataset):
        for batch in batches(rows, advance):
            segments = [Segment(each.row.text, each.row.role, latest=each.row.role == "user") for each in batch]
            for each, reading in zip(
                batch, model.read(segments, questions) if questions else (), strict=bool(questions)
            ):
                for question in questions:
                    if (answer := reading.answers[question.id]).unfamiliar:
                        unfamiliar += 1
                    else:
                        gathered[question].append((answer.probabilities, each.allowed[question.id], each.row.sampled))
    if not gathered:
        raise InputError("no row gives the answer to a question, on text that the model can read: add labels")
    columns = {
        q: [np.array(column) for column in zip(*gathered[q], strict=True)] for q in known.values() if q in gathered
    }
    samples = {question: (probabilities, allowed) for question, (probabilities, allowed, _) in columns.items()}
    return Answers(model, samples, {question: sampled for question, (*_, sampled) in columns.items()}, unfamiliar)


def _by_questions(known: Mapping[str, Question], dataset: Dataset) -> Iterator[tuple[list[Question], list[Labelled]]]:
    groups: dict[tuple[str, ...], list[Labelled]] = defaultdict(list)
    for each in dataset.rows:
        # The guard never puts blank text to a model.
        groups[tuple(sorted(each.allowed)) if each.row.text.strip() else ()].append(each)
    return (([known[id] for id in ids], rows) for ids, rows in groups.items())


def _ece(probabilities: Floats, allowed: Flags) -> float:
    return ece_of(list(map(claim_of, probabilities.tolist(), allowed.tolist())))
