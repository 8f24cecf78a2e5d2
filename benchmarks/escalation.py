"""What a second opinion buys, and who pays for it: python -m benchmarks.escalation FOLDER

The built-in `toxic` is escalated to unitary/toxic-bert on FOLDER's English rows. Needs torch.
"""

import argparse
import random
import time
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from guard_proxy.guard import Guard
from guard_proxy.policy.load import parse_policy
from guard_proxy.rows import Row, read_rows

ALONE = """
version: 1
rules: [{name: toxic, when: toxic, action: block, on_abstain: flag}]
"""
SECOND = """
backends: {bert: {classifier: unitary/toxic-bert, labels: toxic}}
escalate: {toxic: bert}
"""


def actions(policy: str, rows: Sequence[Row]) -> tuple[np.ndarray, float]:
    guard = Guard(parse_policy(policy))
    started = time.process_time()
    decided = np.array([guard.check(row.text).action for row in rows])
    return decided, 1000 * (time.process_time() - started) / len(rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--rows", type=int, default=1_000)
    args = parser.parse_args()
    english = [row for row in read_rows(args.folder) if row.lang == "en" and row.role == "user" and row.text.strip()]
    samples = {
        "moderation": [row for row in english if "toxic" in row.labels and row.source.startswith("mod_")],
        "ordinary": [row for row in english if row.benign and not row.source.startswith(("mod_", "guard_"))],
    }
    print("traffic     policy     unsure  wrong  settled rightly  CPU a request")
    for name, pool in samples.items():
        rows = random.Random(0).sample(pool, min(args.rows, len(pool)))
        right = np.array(["block" if row.labels.get("toxic") else "allow" for row in rows])
        before = None
        for title, policy in (("alone", ALONE), ("escalated", ALONE + SECOND)):
            decided, cost = actions(policy, rows)
            unsure = decided == "flag"
            settled = "" if before is None else f"{(decided == right)[before].sum()} of {(before & ~unsure).sum()}"
            wrong = (~unsure & (decided != right)).mean()
            print(f"{name:<12}{title:<11}{unsure.mean():<8.1%}{wrong:<7.1%}{settled:<17}{cost:.1f} ms", flush=True)
            before = unsure


if __name__ == "__main__":
    main()
