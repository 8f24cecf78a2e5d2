"""Try to break guard-proxy, on loopback. Exits with 1 if a claim fails. Its figures go into docs/stress.md."""

import sys
import time

from benchmarks.harness.command import arguments, prepared
from benchmarks.harness.page import fill, machine
from benchmarks.harness.prompts import Prompts
from benchmarks.harness.servers import ROOT, mock_upstream
from benchmarks.stress.faults import faults
from benchmarks.stress.linearity import linearity
from benchmarks.stress.overload import overload
from benchmarks.stress.soak import soak
from benchmarks.stress.trial import Rig

TRIALS = {trial.__name__: trial for trial in (overload, faults, soak, linearity)}


def main() -> int:
    args, held = arguments("python -m benchmarks.stress", __doc__, TRIALS), True
    with prepared(), mock_upstream() as upstream:
        rig = Rig(Prompts(args.prompts), upstream, args.scale)
        for name in args.only or TRIALS:
            began = time.perf_counter()
            result = TRIALS[name](rig)
            claims = (f"- {claim}: {'held' if true else '**failed**'}." for claim, true in result.claims.items())
            block = "\n".join([result.table, "", *claims])
            print(f"\n{name}, {time.perf_counter() - began:.0f} s\n\n{block}", flush=True)
            held &= all(result.claims.values())
            if args.scale == 1:
                fill(ROOT / "docs" / "stress.md", {name: block, "machine": f"Measured on {machine()}."})
    return not held


if __name__ == "__main__":
    sys.exit(main())
