"""The model alone, on one short text at a time."""

import statistics
from collections.abc import Callable, Sequence

from benchmarks.harness.clock import cpu_seconds
from benchmarks.harness.page import duration
from benchmarks.harness.servers import OURS
from benchmarks.speed import toxic_bert
from benchmarks.speed.bench import Bench
from benchmarks.speed.chart import Panel
from guard_proxy.models.builtin.model import load_builtin
from guard_proxy.questions.presets import BUILTIN
from guard_proxy.text.segment import Segment


def model(bench: Bench) -> None:
    texts, questions = bench.prompts.short(bench.count(1000)), list(BUILTIN.values())
    builtin, peer = load_builtin(), toxic_bert.in_int8()
    # Taking turns cancels what else the machine is doing.
    rounds = [
        (_each(lambda text: builtin.read([Segment(text)], questions), some), _each(peer, some))
        for some in (texts[at : at + 100] for at in range(0, len(texts), 100))
    ]
    ours, theirs = map(statistics.mean, zip(*rounds, strict=True))
    costs = {
        f"{OURS}, all its questions": ours,
        "`toxic-bert` in int8, toxicity alone": theirs,
    }
    bench.table("model", ("", "CPU a text"), ((name, duration(cost)) for name, cost in costs.items()))
    measured = f"{theirs / ours:.1f} times"
    bench.goal("The model alone", "6 times as fast as `toxic-bert` in int8", measured, theirs >= 6 * ours)
    bench.panels.append(Panel("CPU for the model alone", {OURS: ours, "toxic-bert in int8": theirs}, duration))


def _each(read: Callable[[str], object], texts: Sequence[str]) -> float:
    read(texts[0])
    return cpu_seconds(lambda: list(map(read, texts))) / len(texts)
