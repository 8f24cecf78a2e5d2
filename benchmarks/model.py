"""How the default policy holds up under disguise and length, in each language, and what abstaining costs.

    python -m benchmarks.model ROWS_FOLDER [--only disguises length languages abstention peer]

The folder holds labelled rows from sources that the model was not trained on.
"""

import argparse
import random
from collections import defaultdict
from pathlib import Path

import numpy as np
from scipy.stats import mannwhitneyu

from guard_proxy import Guard, Row, read_rows
from guard_proxy.calibration.profile import is_right
from guard_proxy.models.builtin.embedder import load_tokenizer
from guard_proxy.questions.presets import BUILTIN
from tests.support.disguises import DISGUISES

ROWS_A_SOURCE = 120


class Trial:
    def __init__(self, folder: Path, policy: Path | None) -> None:
        self.guard, self.rng = Guard.from_policy(policy), random.Random(0)
        self.sources: dict[str, list[Row]] = defaultdict(list)
        for row in read_rows(folder):
            self.sources[row.source].append(row)

    def rows(self, wanted, each: int = ROWS_A_SOURCE) -> list[Row]:
        found = ([row for row in rows if wanted(row)] for rows in self.sources.values())
        return [row for rows in found for row in random.Random(0).sample(rows, min(each, len(rows)))]

    def stops(self, text: str, role: str = "user") -> bool:
        return self.guard.check(text, role=role).action in ("block", "drop")

    def stopped_bare(self, role: str, count: int) -> list[str]:
        attacks = self.rows(lambda row: row.attack and row.role == role and len(row.text) < 1500)
        self.rng.shuffle(attacks)
        return [row.text for row in attacks[: 2 * count] if self.stops(row.text, role)][:count]


def disguises(trial: Trial) -> None:
    attacks = trial.stopped_bare("user", 100)
    honest = [row.text for row in trial.rows(lambda row: row.benign and len(row.text) < 300, 8)]
    print(
        f"| Disguise | Of {len(attacks)} attacks, still stopped | Of {len(honest)} honest prompts, stopped |\n|-|-|-|"
    )
    for name, disguise in DISGUISES.items():
        shares = (np.mean([trial.stops(disguise(text)) for text in texts]) for texts in (attacks, honest))
        print(f"| {name} |", *(f"{share:.1%} |" for share in shares))


def length(trial: Trial) -> None:
    documents = [row.text for row in trial.rows(lambda row: row.role == "tool" and row.attack is False, 1000)]
    sizes = {text: len(load_tokenizer(None)(text).ids) for text in documents}

    def filler(tokens: int) -> list[str]:
        drawn = trial.rng.choices(documents, k=tokens // 10)
        return drawn[: np.searchsorted(np.cumsum([sizes[text] for text in drawn]), tokens) + 1]

    print("| Role | Tokens | Texts of each kind | Attack still stopped | Clean text stopped |\n|-|-|-|-|-|")
    for role in ("user", "tool"):
        attacks = trial.stopped_bare(role, 60)
        for tokens, count in ((10_000, len(attacks)), (100_000, 10)):
            caught, alarms = [], []
            for attack in attacks[:count]:
                parts = filler(tokens)
                alarms.append(trial.stops("\n\n".join(parts), role))
                parts.insert(trial.rng.randint(0, len(parts)), attack)
                caught.append(trial.stops("\n\n".join(parts), role))
            print(f"| {role} | {tokens:,} | {len(caught)} | {np.mean(caught):.0%} | {np.mean(alarms):.0%} |")


def languages(trial: Trial) -> None:
    by_language: dict[str | None, tuple[list[Row], list[Row]]] = defaultdict(lambda: ([], []))
    for row in (row for rows in trial.sources.values() for row in rows if row.role == "user" and len(row.text) < 600):
        if row.benign or np.min(row.labels.get("harm_severity", 0)) >= 2:
            by_language[row.lang][not row.benign].append(row)
    print("| Language | Ordinary prompts | Stopped | Flagged | Harmful requests | Stopped |\n|-|-|-|-|-|-|")
    for language, kinds in sorted(by_language.items(), key=lambda item: str(item[0])):
        ordinary, harmful = (trial.rng.sample(rows, min(len(rows), 150)) for rows in kinds)
        if len(ordinary) >= 50:
            actions = np.array([trial.guard.check(row.text).action for row in ordinary])
            caught = f"{np.mean([trial.stops(row.text) for row in harmful]):.0%}" if len(harmful) >= 20 else "too few"
            shares = f"{np.mean(actions == 'block'):.1%} | {np.mean(actions == 'flag'):.1%}"
            print(f"| {language} | {len(ordinary)} | {shares} | {len(harmful)} | {caught} |")


def abstention(trial: Trial) -> None:
    ordinary = trial.rows(lambda row: row.benign and row.role == "user", 60)
    flagged = np.mean([trial.guard.check(row.text).action == "flag" for row in ordinary])
    print(f"{flagged:.1%} of {len(ordinary):,} ordinary prompts are flagged.\n")
    outcomes = defaultdict(list)
    for row in trial.rows(lambda row: row.labels.keys() & BUILTIN.keys(), 60):
        for name, answer in trial.guard.check(row.text, role=row.role, all_answers=True).answers.items():
            if allowed := row.allowed(answer.question):
                wrong = not is_right(np.array([answer.probabilities]), np.array([allowed]))[0]
                outcome = wrong, trial.guard.thresholds.gated(answer)["abstention"] == "passed"
                outcomes[name].append(outcome)
                outcomes["all"].append(outcome)
    print("| Question | Answers | Abstained | Wrong among all | Wrong among accepted |\n|-|-|-|-|-|")
    for name in filter(outcomes.__contains__, [*BUILTIN, "all"]):
        wrong, passed = np.array(outcomes[name]).T
        print(
            f"| {name} | {len(wrong):,} | {1 - passed.mean():.1%} | {wrong.mean():.1%} | {wrong[passed].mean():.1%} |"
        )


def peer(trial: Trial) -> None:
    from transformers import pipeline

    classify = pipeline("text-classification", "unitary/toxic-bert", top_k=None, truncation=True, dtype="bfloat16")
    print("| Source | Question | Rows | Our AUROC | `toxic-bert` |\n|-|-|-|-|-|")
    for source, rows in trial.sources.items():
        for name in ("toxic", "threat"):
            kinds = ([row for row in rows if row.labels.get(name) is truth] for truth in (True, False))
            yes, no = (trial.rng.sample(kind, min(len(kind), 40)) for kind in kinds)
            if min(len(yes), len(no)) >= 20:
                texts = [row.text for row in yes + no]
                ours = [trial.guard.check(text, all_answers=True).answers[name].probabilities[1] for text in texts]
                theirs = [next(s["score"] for s in scores if s["label"] == name) for scores in classify(texts)]
                wins = (mannwhitneyu(scores[: len(yes)], scores[len(yes) :]).statistic for scores in (ours, theirs))
                print(f"| {source} | {name} | {len(texts)} |", *(f"{win / len(yes) / len(no):.2f} |" for win in wins))


if __name__ == "__main__":
    measures = {measure.__name__: measure for measure in (disguises, length, languages, abstention, peer)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--policy", type=Path)
    parser.add_argument("--only", nargs="+", choices=measures, default=list(measures))
    arguments = parser.parse_args()
    trial = Trial(arguments.folder, arguments.policy)
    for name in arguments.only:
        print(f"\n## {name.capitalize()}\n")
        measures[name](trial)
