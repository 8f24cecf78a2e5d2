"""Time guard-proxy beside its peers, on Linux with two cores or more. A whole run writes its figures into docs/."""

import math
import time
from collections.abc import Mapping
from contextlib import ExitStack

from benchmarks.harness.command import arguments, prepared
from benchmarks.harness.page import fill, machine, table
from benchmarks.harness.prompts import Prompts
from benchmarks.harness.servers import ROOT, install_peers, mock_upstream
from benchmarks.speed import footprint, interfaces, models, requests, streams
from benchmarks.speed.bench import Bench
from benchmarks.speed.chart import chart

ROWS = {
    "short": requests.short,
    "model": models.model,
    "chunk": streams.chunk,
    "conversation": requests.conversation,
    "document": requests.document,
    "streams": streams.many,
    "footprint": footprint.footprint,
    "interfaces": interfaces.interfaces,
    "commands": interfaces.commands,
}
_BUSY = 0.7
"""The share of each core that the sizing page plans to use."""


def sizing(workloads: Mapping[str, float]) -> str:
    header = ("Each request", "A second, on a full core", f"Cores for 10,000 a second, {_BUSY:.0%} busy")
    rows = (
        (name, f"{1 / cpu:,.{1 if cpu > 0.1 else 0}f}", f"{math.ceil(1e4 * cpu / _BUSY):,}")
        for name, cpu in workloads.items()
    )
    return table(header, rows)


def main() -> None:
    args = arguments("python -m benchmarks", __doc__, ROWS)
    peers, began = install_peers(), time.perf_counter()
    with prepared() as folder, mock_upstream() as upstream, ExitStack() as stack:
        bench = Bench(Prompts(args.prompts), upstream, folder, args.scale, stack)
        for name in args.only or ROWS:
            bench.run(ROWS[name])
    bench.table("goals", ("Work", "Goal", "Measured", ""), bench.goals)
    print(f"\nThat took {time.perf_counter() - began:.0f} s.")
    if args.only or args.scale != 1:
        return
    docs = ROOT / "docs"
    fill(docs / "performance.md", bench.blocks | {"machine": f"Measured on {machine()}, beside {peers}."})
    fill(docs / "sizing.md", {"workloads": sizing(bench.workloads)})
    caption = f"One core each; shorter is better. {machine()}."
    (docs / "images" / "performance.svg").write_text(chart(bench.panels, caption), encoding="utf-8")


if __name__ == "__main__":
    main()
