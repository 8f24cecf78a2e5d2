"""From a lesson to a calibrated head."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from guard_proxy.calibration.temperature import fit_one_temperature
from guard_proxy.models.pieces import ends
from guard_proxy.models.taught.grams import Floats
from guard_proxy.models.taught.head import Head, Options, Texts
from guard_proxy.models.taught.marks import Marks
from guard_proxy.policy.lessons import Labelled, Lesson

Embed = Callable[[Sequence[str]], Floats]

TRAIT_CHARS = 3_000
_FOLDS = 5
_ENOUGH_HELD_OUT = 400
_FEWEST_HELD_OUT = 6
_AKIN = 0.65
_STRANGE_SHARE = 0.04
_MOST_COMPARED = 500


@dataclass(frozen=True)
class Fitted:
    head: Head
    temperature: float
    border: float
    """The cosine with the nearest example under which a text is unlike them all."""
    held_out: int
    """How many examples were answered by a head that had not seen them."""
    right: int
    """How many of those it got right."""


def fit_lesson(lesson: Lesson, embed: Embed) -> Fitted:
    question = lesson.question
    texts, labels = zip(*lesson.examples, *_descriptions(lesson), strict=True)
    examples, options = texts_of([ends(text, TRAIT_CHARS) for text in texts], embed, Marks(lesson)), np.array(labels)

    def fit(rows: Options) -> Head:
        return Head.fit(examples[rows], options[rows], len(question.options), ordered=question.type == "score")

    everything, absent = np.arange(len(options)), _absent(lesson, options)
    logits, truths = [], []
    for fold in _folds(options[: len(lesson.examples)]):
        logits += list(fit(np.setdiff1d(everything, fold)).logits(examples[fold]) + absent)
        truths += options[fold].tolist()
    right = sum(int(row.argmax() == truth) for row, truth in zip(logits, truths, strict=True))
    head = fit(everything)
    head.rule_out(absent)
    return Fitted(head, _temperature(logits, truths, absent == 0), _border(lesson, head), len(truths), right)


def texts_of(texts: Sequence[str], embed: Embed, marks: Marks) -> Texts:
    return Texts(texts, embed(texts), np.array([marks.counts(text) for text in texts]).clip(max=1))


def _descriptions(lesson: Lesson) -> Iterator[Labelled]:
    """A choice's own words count as one more example of each option."""
    question, given = lesson.question, set(lesson.examples)
    if question.type != "choice":
        return
    for index, (option, description) in enumerate(zip(question.options, question.descriptions, strict=True)):
        name = "" if index == lesson.otherwise else " ".join(re.findall(r"[^\W\d_]{2,}", option))
        text = ": ".join(filter(None, (name, description)))
        if text and (text, index) not in given:
            yield text, index


def _absent(lesson: Lesson, options: Options) -> Floats:
    """What to add to the logits, so that the head never picks an option that nothing taught it."""
    penalty = np.full(len(lesson.question.options), -100, np.float32)
    penalty[[*options, *(option for _, option in (*lesson.keywords, *lesson.patterns))]] = 0
    return penalty


def _folds(options: Options) -> Iterator[Options]:
    """Parts to hold out in turn, even across the options, until there are enough to calibrate on."""
    shuffled = np.random.default_rng(0).permutation(np.flatnonzero(np.bincount(options)[options] > 1))
    dealt = shuffled[np.argsort(options[shuffled], kind="stable")]
    for index in range(min(_FOLDS, len(dealt))):
        if index * len(dealt) < _FOLDS * _ENOUGH_HELD_OUT:
            yield dealt[index::_FOLDS]


def _border(lesson: Lesson, head: Head) -> float:
    """About the likeness that all but a few of the examples have to some other one."""
    if lesson.likeness is not None:
        return lesson.likeness
    count = len(head.vectors)
    # With no examples of "otherwise", likeness alone has to tell it from the rest.
    one_sided = lesson.otherwise is not None and all(option != lesson.otherwise for _, option in lesson.examples)
    if one_sided or count == 1:
        return _AKIN
    nearest = [np.partition(head.vectors @ vector, -2)[-2] for vector in head.vectors[:: 1 + count // _MOST_COMPARED]]
    # A handful of examples are often near copies, and claim less ground than their options have.
    ceiling = np.clip(0.17 + 0.06 * np.log(count), 0.35, 0.55)
    return float(np.clip(np.quantile(nearest, _STRANGE_SHARE), 0.25, ceiling))


def _temperature(logits: Sequence[Floats], truths: Sequence[int], taught: np.ndarray) -> float:
    if taught.sum() < 2:
        return 1.0
    # Laplace's rule: n right answers in a row are evidence for (n + 1) / (n + 2), not for certainty.
    doubt = 1 / (len(truths) + 2)
    targets = np.where(np.eye(len(taught)), 1 - doubt, doubt / (taught.sum() - 1))
    pairs = [(row[taught], targets[truth, taught]) for row, truth in zip(logits, truths, strict=True)]
    return fit_one_temperature(pairs, _FEWEST_HELD_OUT)
