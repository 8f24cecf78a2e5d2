"""How far the built-in model's error budgets slip on sources that it was not calibrated on.

    python -m benchmarks.budgets FOLDER

Each file in the folder is one source. The band is taken from the model's own calibration rows, and then, to show what
`guard-proxy calibrate` buys, from a random half of the folder's rows and measured on the other half.
"""

import argparse
import random
from itertools import groupby
from pathlib import Path

import numpy as np

from guard_proxy.calibration.budget import TooFewRows
from guard_proxy.calibration.profile import Calibration, Sample, split_by_truth
from guard_proxy.cli.labelled import progress, show
from guard_proxy.evaluation.fitting import Answers, ask
from guard_proxy.evaluation.labelled import Dataset, read_labelled
from guard_proxy.evaluation.results import Rate
from guard_proxy.evaluation.tables import Cell, Table
from guard_proxy.guard import Guard
from guard_proxy.questions.types import Question

YES = frozenset({"true"})
SMALLEST_SOURCE = 50


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--max-false-alarm", type=float, default=0.01)
    parser.add_argument("--max-miss", type=float, default=0.1)
    parser.add_argument("--rows", type=int, default=200, help="the most rows to draw from a source")
    args = parser.parse_args()

    guard, draw = Guard.from_policy(), random.Random(0)
    everything = read_labelled([args.folder], guard.policy).rows
    files = {name: list(rows) for name, rows in groupby(everything, lambda each: each.row.source)}
    drawn = {name: draw.sample(rows, min(args.rows, len(rows))) for name, rows in files.items()}
    with progress(sum(map(len, drawn.values()))) as bar:
        sources = {
            name: ask(guard.panel, guard.policy.known, Dataset(rows, ()), bar.update) for name, rows in drawn.items()
        }

    rows: list[list[Cell]] = []
    for question in guard.policy.known.values():
        samples = {name: each.samples[question] for name, each in sources.items() if question in each.samples}
        if question.type == "noul" and question.hazard and samples:
            rows += [
                slip(guard, question, samples, args.max_false_alarm, None),
                slip(guard, question, samples, None, args.max_miss),
            ]
    columns = ["question", "budget", "rows", "seen", "sources over", "worst source", "seen there", "recalibrated"]
    explanation = f"Sources count where they have {SMALLEST_SOURCE} rows of the kind. Unfamiliar text is left out."
    show([Table(f"Error budgets of {guard.model.name}", explanation, columns, rows)], [])


def slip(
    guard: Guard, question: Question, samples: dict[str, Sample], max_false_alarm: float | None, max_miss: float | None
) -> list[Cell]:
    def errors(calibration: Calibration, sample: Sample) -> Rate:
        negatives, positives = split_by_truth(question, YES, sample)
        try:
            low, high = calibration.band(question, YES, max_false_alarm, max_miss)
        except TooFewRows:
            return Rate(0, 0)
        wrong = negatives > high if max_false_alarm else positives < low
        return Rate(int(wrong.sum()), len(wrong))

    budget = max_false_alarm or max_miss or 0
    probabilities, allowed = map(np.concatenate, zip(*samples.values(), strict=True))
    pooled = errors(guard.model.calibration, (probabilities, allowed))
    rates = {name: errors(guard.model.calibration, sample) for name, sample in samples.items()}
    shares = {name: rate.count / rate.of for name, rate in rates.items() if rate.of >= SMALLEST_SOURCE}
    worst = max(shares, key=shares.__getitem__, default="-")

    half = np.random.default_rng(0).random(len(allowed)) < 0.5
    refitted = Answers(guard.model, {question: (probabilities[half], allowed[half])}, {}, 0).fit()
    corrected = refitted.fits[question.id].scaling.corrected_rows(question, probabilities[~half])
    return [
        *(
            question.id,
            f"{'false alarms' if max_false_alarm else 'misses'} {budget * 100:g}%",
            f"{pooled.of:,}",
            pooled,
        ),
        f"{sum(share > budget for share in shares.values())} of {len(shares)}",
        *(worst, rates.get(worst, Rate(0, 0)), errors(refitted, (corrected, allowed[~half]))),
    ]


if __name__ == "__main__":
    main()
