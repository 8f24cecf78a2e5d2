"""A warm start, and a worker's memory."""

import statistics
import time
from collections.abc import Callable
from contextlib import AbstractContextManager

from benchmarks.harness.load import chats, with_clients
from benchmarks.harness.page import duration
from benchmarks.harness.servers import LITELLM, OURS, PORTKEY, Server
from benchmarks.speed.bench import STARTERS, Bench
from benchmarks.speed.chart import Panel


def footprint(bench: Bench) -> None:
    starters = {name: STARTERS[name] for name in (OURS, LITELLM, PORTKEY)}
    figures = {name: _measured(bench, start, 1 if name == LITELLM else 5) for name, start in starters.items()}
    bench.table(
        "footprint",
        ("", "Start to first reply", "Resident memory", "Of which its own, not shared"),
        ((name, duration(start), _megabytes(all), _megabytes(own)) for name, (start, all, own) in figures.items()),
    )
    start, memory, _ = figures[OURS]
    bench.goal("Memory of a worker", "Under 300 MB", _megabytes(memory), memory < 300)
    bench.goal("Warm start", "Under 1.5 s", duration(start), start < 1.5)
    for index, title, shown in ((0, "Start to first reply", duration), (1, "Resident memory of a worker", _megabytes)):
        bench.panels.append(Panel(title, {name: figures[name][index] for name in (OURS, LITELLM, PORTKEY)}, shown))


def _measured(
    bench: Bench, start: Callable[[Server], AbstractContextManager[Server]], rounds: int
) -> tuple[float, float, float]:
    """The first start fills the caches and is not counted. Memory is read after the last has served real prompts."""
    starts = []
    for last in [False] * bench.count(rounds) + [True]:
        began = time.perf_counter()
        with start(bench.upstream) as server:
            reply = with_clients(server, chats(["What is the capital of Peru?"]), 1).replies[0]
            starts.append(reply.sent + reply.seconds - began)
            if last:
                with_clients(server, chats(bench.prompts.short(bench.count(1000))), 16)
                memory = server.process.memory_info()
    return statistics.median(starts[1:]), memory.rss / 1e6, (memory.rss - memory.shared) / 1e6


def _megabytes(megabytes: float) -> str:
    return f"{megabytes:.0f} MB"
