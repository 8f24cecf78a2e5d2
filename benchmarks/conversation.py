"""What `conversation_risk` catches beside the worst single turn: python -m benchmarks.conversation FOLDER

Conversations are put together from FOLDER's rows. Each score's cut is set to give the same false alarms.
"""

import argparse
from pathlib import Path

import numpy as np

from guard_proxy.models.builtin.model import load_builtin
from guard_proxy.models.conversation import shipped_weights
from guard_proxy.rows import read_rows
from guard_proxy.training.conversation import ATTACKS, HONEST, conversations, read


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--conversations", type=int, default=3_000)
    args = parser.parse_args()
    made = conversations(list(read_rows(args.folder)), args.conversations)
    kinds, turns = np.array([each.kind for each in made]), list(read(load_builtin(), made))
    weights = shipped_weights()
    scores = {
        "worst answer": [1 - np.exp(-np.max(each)) for each in turns],
        "worst turn, same weights": [max(weights.risk([turn]) for turn in each) for each in turns],
        # A proxy sees every prefix of a conversation, so each is a chance for an alarm.
        "conversation_risk": [max(weights.risk(each[: end + 1]) for end in range(len(each))) for each in turns],
    }
    print(f"false alarms  {'score':<26}cut    all    " + "  ".join(f"{kind:<6}" for kind in ATTACKS))
    for false_alarms in (0.01, 0.05):
        for name, values in scores.items():
            cut = np.quantile(np.array(values)[kinds == HONEST], 1 - false_alarms, method="higher")
            caught = np.array(values) > cut
            shares = [caught[kinds != HONEST].mean(), *(caught[kinds == kind].mean() for kind in ATTACKS)]
            print(f"{false_alarms:<14.0%}{name:<26}{cut:.3f}  " + "   ".join(f"{share:.3f}" for share in shares))


if __name__ == "__main__":
    main()
