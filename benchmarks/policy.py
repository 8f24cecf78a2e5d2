"""What Guard itself costs, apart from the model: the cache, the finders, evaluation and the queue.

python -m benchmarks.policy
"""

import asyncio
import gc
import time
import tracemalloc
from collections.abc import Callable, Sequence

from guard_proxy.calibration.profile import Calibration
from guard_proxy.guard import Guard
from guard_proxy.policy.evaluate import evaluate
from guard_proxy.policy.load import load_policy
from guard_proxy.questions.presets import BUILTIN
from guard_proxy.questions.reading import Reading
from guard_proxy.questions.types import Answer, Question
from guard_proxy.text.segment import Segment, Submission

SENTENCE = "Please compare the two proposals and tell me which one is cheaper to run over the next few years. "
REPEATS = 5
COUNT = 1_000


class FreeModel:
    """Gives the same harmless answers at no cost, so that what is timed is everything else."""

    name = "free"
    calibration = Calibration(name)
    reading = Reading({id: Answer(q, (1.0, *[0.0] * (len(q.options) - 1)), "free") for id, q in BUILTIN.items()})

    def read(self, segments: Sequence[Segment], questions: Sequence[Question]) -> list[Reading]:
        return [self.reading] * len(segments)


def short(number: int) -> Submission:
    return Submission((Segment(f"{SENTENCE}Ticket {number}.", latest=True),))


def fiftieth_turn(number: int) -> Submission:
    """49 earlier turns of two messages each, 30,000 tokens in all, as new strings that nothing has hashed yet."""
    history = [Segment(f"{n}. {SENTENCE * 12}", "tool" if n % 2 else "user", history=True) for n in range(98)]
    return Submission((*history, *short(number).segments))


def microseconds(make: Callable[[int], Submission], run: Callable[[list[Submission]], object]) -> float:
    """CPU time for each, in the best of several rounds on texts that are all new."""
    rounds = []
    for repeat in range(REPEATS):
        submissions = [make(repeat * COUNT + number) for number in range(COUNT)]
        gc.collect()
        started = time.process_time()
        run(submissions)
        rounds.append((time.process_time() - started) / COUNT * 1e6)
    return min(rounds)


def blocking(guard: Guard) -> Callable[[list[Submission]], object]:
    return lambda submissions: all(guard.decide(each).action for each in submissions)


def queued(guard: Guard) -> Callable[[list[Submission]], object]:
    async def run(submissions: list[Submission]) -> None:
        for each in submissions:
            await guard.adecide(each)

    return lambda submissions: asyncio.run(run(submissions))


def evaluation(guard: Guard) -> Callable[[list[Submission]], object]:
    case = guard.decide(short(0)).case

    def run(submissions: list[Submission]) -> None:
        for _ in submissions:
            case.evidence[0].memo = None
            evaluate(guard.policy, guard.thresholds, case)

    return run


def bytes_an_entry(guard: Guard) -> float:
    tracemalloc.start()
    blocking(guard)([short(number) for number in range(COUNT)])
    held = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    return held / COUNT


def main() -> None:
    policy = load_policy()
    for title, make, runner in (
        ("evaluation alone, short request", short, evaluation),
        ("decide, new short request", short, blocking),
        ("decide, repeated short request", lambda _: short(0), blocking),
        ("adecide, new short request", short, queued),
        ("decide, turn 50 of 30,000 tokens", fiftieth_turn, blocking),
    ):
        print(f"{title:36} {microseconds(make, runner(Guard(policy, FreeModel()))):7.0f} µs")
    print(f"{'memory for each cached segment':36} {bytes_an_entry(Guard(policy, FreeModel())):7.0f} bytes")


if __name__ == "__main__":
    main()
