"""How well entities are learnt from marked examples: python -m benchmarks.slots FOLDER

FOLDER holds snips_train.jsonl.gz and snips_test.jsonl.gz. A slot counts only with its exact span and kind.
"""

import argparse
import random
import time
from pathlib import Path

from guard_proxy.entities.config import EntitiesConfig
from guard_proxy.entities.finders import Finders
from guard_proxy.rows import Row, read_rows


def slots(row: Row) -> list[tuple[int, int, str]]:
    """Without the spaces that some spans include."""
    found = []
    for span in row.spans or []:
        words = row.text[span["start"] : span["end"]]
        start = span["start"] + len(words) - len(words.lstrip())
        found.append((start, start + len(words.strip()), span["type"]))
    return sorted(slot for slot in found if slot[0] < slot[1])


def marked(row: Row) -> str:
    text = row.text.replace("[", "(").replace("]", ")")
    for start, end, kind in reversed(slots(row)):
        text = f"{text[:start]}[{text[start:end]}]({kind}){text[end:]}"
    return text


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--examples", type=int, nargs="+", default=[140, 490, 0], help="how many to learn from; 0: all")
    args = parser.parse_args()
    train = list(read_rows(args.folder / "snips_train.jsonl.gz"))
    test = list(read_rows(args.folder / "snips_test.jsonl.gz"))
    random.Random(0).shuffle(train)
    print("| Examples | Precision | Recall | F1 | CPU to load | CPU a sentence |\n|-|-|-|-|-|-|")
    for count in args.examples:
        examples = tuple(marked(row) for row in train[: count or None])
        began = time.process_time()
        finders = Finders(EntitiesConfig(examples=examples))
        loaded = time.process_time()
        found = {(i, f.start, f.end, f.kind) for i, row in enumerate(test) for f in finders.find(row.text)}
        each = (time.process_time() - loaded) / len(test)
        truth = {(i, *slot) for i, row in enumerate(test) for slot in slots(row)}
        right = len(found & truth)
        print(
            f"| {len(examples):,} | {right / len(found):.3f} | {right / len(truth):.3f} "
            f"| {2 * right / (len(found) + len(truth)):.3f} | {loaded - began:.1f} s | {each * 1e3:.2f} ms |",
            flush=True,
        )


if __name__ == "__main__":
    main()
