"""How well questions are learnt from examples: python -m benchmarks.questions FOLDER [--starspace]

FOLDER holds banking77_train, banking77_test and webquestions (.jsonl.gz). The last stands for text on other subjects.
"""

import argparse
import random
import time
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from guard_proxy.calibration.metrics import ece_score
from guard_proxy.calibration.profile import DEFAULT_MIN_CONFIDENCE
from guard_proxy.models.builtin.embedder import load_embedder
from guard_proxy.models.shortlist import cached_embed_fn
from guard_proxy.models.taught.fit import fit_lesson, texts_of
from guard_proxy.models.taught.marks import Marks
from guard_proxy.models.taught.model import ExampleModel
from guard_proxy.policy.lessons import Lesson
from guard_proxy.questions.spec import question_from_spec
from guard_proxy.questions.types import Answer
from guard_proxy.rows import Row, read_rows
from guard_proxy.text.segment import Segment

DRAWS = 5
embed = cached_embed_fn(lambda texts: load_embedder().embed(texts), 50_000)


def lesson_from(rows: Sequence[Row], intents: Sequence[str], each: int | None, seed: int) -> Lesson:
    shuffled = random.Random(seed).sample(rows, len(rows))
    examples = [
        (row.text, index)
        for index, intent in enumerate(intents)
        for row in [row for row in shuffled if row.intent == intent][:each]
    ]
    return Lesson(question_from_spec("intent", {"type": "choice", "criteria": intents}), tuple(examples))


def faq_from(lesson: Lesson) -> Lesson:
    """As the policy makes of a list under `faqs`: the options have numbers for names, and the last is none of them."""
    count = len(lesson.question.options)
    question = question_from_spec("faq", {"type": "choice", "criteria": [*map(str, range(count)), "none"]})
    return Lesson(question, lesson.examples, otherwise=count)


def answers(lesson: Lesson, rows: Sequence[Row]) -> tuple[list[Answer], float]:
    """Also the seconds that fitting took, with the examples' vectors at hand."""
    embed([text for text, _ in lesson.examples])
    started = time.process_time()
    fitted = fit_lesson(lesson, embed)
    seconds = time.process_time() - started
    model = ExampleModel("benchmark", [(lesson, fitted)], embed)
    readings = model.read([Segment(row.text) for row in rows], [lesson.question])
    return [reading.answers[lesson.question.id] for reading in readings], seconds


def accepted(given: Sequence[Answer]) -> np.ndarray:
    return np.array([not each.unfamiliar and each.answer_confidence >= DEFAULT_MIN_CONFIDENCE for each in given])


def measured(lesson: Lesson, test: Sequence[Row], others: Sequence[Row]) -> list[float]:
    given, seconds = answers(lesson, [*test, *others])
    given, strangers = given[: len(test)], given[len(test) :]
    right = np.array([answer.best == row.intent for answer, row in zip(given, test, strict=True)])
    ece = ece_score([answer.answer_confidence for answer in given], right)
    taken = accepted(given)
    return [right.mean(), ece, 1 - taken.mean(), right[taken].mean(), 1 - accepted(strangers).mean(), seconds]


def starspace_accuracy(lesson: Lesson, test: Sequence[Row]) -> float:
    from benchmarks.starspace import starspace

    intents, (texts, options) = lesson.question.options, zip(*lesson.examples, strict=True)
    sides = (texts, [intent.replace("_", " ") for intent in intents], [row.text for row in test])
    train, labels, given = (texts_of(side, embed, Marks(lesson)) for side in sides)
    best = starspace(train, np.array(options), labels, given).argmax(1)
    return float(np.mean([intents[index] == row.intent for index, row in zip(best, test, strict=True)]))


def faq_measured(train: Sequence[Row], test: Sequence[Row], others: Sequence[Row], seed: int) -> list[float]:
    intents = random.Random(seed).sample(sorted({row.intent or "" for row in train}), 10)
    given, _ = answers(faq_from(lesson_from(train, intents, 4, seed)), [*test, *others])
    said = np.array([None if answer.best == "none" else intents[int(answer.best)] for answer in given], object)
    truth = np.array([row.intent for row in (*test, *others)], object)
    responds, listed = accepted(given) & np.not_equal(said, None), np.isin(truth, intents)
    near = ~listed & (np.arange(len(truth)) < len(test))
    right = (said == truth)[listed & responds].mean()
    return [responds[listed].mean(), right, responds[near].mean(), responds[len(test) :].mean()]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--starspace", action="store_true", help="also fit the StarSpace-style head; needs torch")
    args = parser.parse_args()
    names = ("banking77_train", "banking77_test", "webquestions")
    train, test, others = (list(read_rows(args.folder / f"{name}.jsonl.gz")) for name in names)
    intents = sorted({row.intent or "" for row in train})
    load_embedder()
    started = time.process_time()
    embed([row.text for row in test])
    print(f"encoder: {1000 * (time.process_time() - started) / len(test):.1f} ms a text")
    print("examples  accuracy  ECE    abstains  right if sure  other subjects abstain  fitting")
    for each in (3, 10, None):
        lessons = [lesson_from(train, intents, each, seed) for seed in range(DRAWS if each else 1)]
        figures = np.mean([measured(lesson, test, others) for lesson in lessons], 0)
        line = "{:<8}  {:<8.4f}  {:.3f}  {:<8.3f}  {:<13.3f}  {:<22.3f}  {:.1f} s".format(each or "all", *figures)
        if args.starspace and each != 3:
            line += f"  (StarSpace: {np.mean([starspace_accuracy(lesson, test) for lesson in lessons]):.4f})"
        print(line, flush=True)
    figures = np.mean([faq_measured(train, test, others, seed) for seed in range(DRAWS)], 0)
    print(
        "A FAQ of 10 entries with 4 wordings each answers {:.1%} of its questions, {:.1%} of those rightly; "
        "it wrongly answers {:.1%} of other banking questions, and {:.1%} on other subjects".format(*figures)
    )


if __name__ == "__main__":
    main()
