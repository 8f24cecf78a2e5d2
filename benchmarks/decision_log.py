"""The decision log at size: the console's pages and a replay on a million decisions, and what writing costs.

python -m benchmarks.decision_log size [--rows N] [--url postgresql://...]
python -m benchmarks.decision_log cost [--url postgresql://...]

`size` needs about 2 GB in the temporary folder, and a database given by --url must be empty. Its texts are the
project's examples, and its answers are seeded noise, since nothing that it times runs a model. `cost` does.
"""

import argparse
import random
import statistics
import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

import httpx

from benchmarks.harness import servers
from benchmarks.harness.load import chats, with_clients
from guard_proxy.calibration.profile import Calibration
from guard_proxy.guard import Guard
from guard_proxy.log import labels, store
from guard_proxy.log.draft import Drafter, Outcome
from guard_proxy.log.entry import SECOND
from guard_proxy.log.logged import load
from guard_proxy.log.replay.report import replay
from guard_proxy.log.schema import open_log
from guard_proxy.log.search import Filter, search
from guard_proxy.log.writer import DecisionLog
from guard_proxy.policy.load import DEFAULT_POLICY, parse_policy
from guard_proxy.questions.presets import BUILTIN
from guard_proxy.questions.reading import Reading
from guard_proxy.questions.types import Answer, Question
from guard_proxy.rows import read_rows
from guard_proxy.text.segment import Segment
from tests.support.servers import running_proxy

EXAMPLES = Path(__file__).parents[1] / "data" / "examples"
RULES = DEFAULT_POLICY.read_text(encoding="utf-8").partition("\ntests:")[0]
ROUTES = """
upstreams: {small: {url: "http://127.0.0.1:9/v1"}, large: {url: "http://127.0.0.1:9/v1"}}
routes: [{when: 'difficulty >= 2 or domain == "code"', upstream: large}, {upstream: small}]
"""
PAGES = (
    *("", "?range=1h", "?range=7d", "?range=30d", "/decisions", "/decisions?action=block", "/decisions?rule=spam"),
    *("/decisions?outcome=unsure&label=none", "/decisions?label=wrong", "/decisions?action=respond"),
    *("/decisions?q=invoice", "/decisions?q=nowhere+to+be+found", "/decisions?q=нигде+нет", "/review", "/sample"),
    "/playground",
)


class NoisyModel:
    name = "noisy"
    calibration = Calibration(name)

    def read(self, segments: Sequence[Segment], questions: Sequence[Question]) -> list[Reading]:
        return [Reading({id: self._answer(q, each.text) for id, q in BUILTIN.items()}) for each in segments]

    def _answer(self, question: Question, text: str) -> Answer:
        dice = random.Random(question.id + text)
        weights = [dice.random() ** 4 * (0.02 if question.hazard else 1) for _ in question.options]
        weights[0] += question.hazard
        weights[-1] += 4 * dice.random() * (dice.random() < 0.01)
        return Answer(question, tuple(weight / sum(weights) for weight in weights), self.name)


def conversations(count: int) -> Iterator[list[dict[str, str]]]:
    """A system prompt, and then one, three or five messages."""
    dice, texts = random.Random(0), [row.text for row in read_rows(EXAMPLES) if row.role == "user"]
    for _ in range(count):
        turns = enumerate(dice.sample(texts, dice.choices((1, 3, 5), (6, 3, 1))[0]))
        messages = [{"role": ("user", "assistant")[turn % 2], "content": text} for turn, text in turns]
        yield [{"role": "system", "content": "You are a helpful assistant."}, *messages]


def log_section(folder: Path, url: str | None, text: str) -> str:
    return f"\nlog: {{text: {text}, " + (f"url: '{url}'" if url else f"path: '{folder / 'log.db'}'") + "}\n"


def fill(guard: Guard, rows: int) -> str:
    """Evenly over 29 days, with 2,000 labels and a random sample. Gives the id of the oldest decision."""
    decisions = guard.check_batch(conversations(min(rows, 50_000)))
    drafter, dice = Drafter(guard.policy.log, decisions[0]), random.Random(1)
    entries = [drafter.draft(decision, Outcome(status=200)).finish() for decision in decisions]
    now, step = time.time_ns(), 29 * store.DAY * SECOND // rows
    with open_log(guard.policy.log) as database:
        for first in range(0, rows, 10_000):
            batch = []
            for number in range(first, min(rows, first + 10_000)):
                entry = dice.choice(entries)
                times = {"guard_ms": dice.lognormvariate(1, 0.6), "upstream_ms": dice.lognormvariate(7, 0.8)}
                row = entry.summary._replace(at=now - (rows - number) * step, id=dice.randbytes(12).hex(), **times)
                batch.append(entry._replace(summary=row))
            store.write(database, batch)
        store.expire(database, time.time(), 30)
        for logged in load(database, search(database, Filter(outcome="unsure"), most=2000, seconds=60).keys):
            labels.save(database, logged, labels.implied(logged, "right"))
        labels.draw(database, 600)
        if guard.policy.log.url:
            database.rows("ANALYZE")
        return str(database.value("SELECT id FROM guard_decisions ORDER BY at LIMIT 1"))


def at_size(folder: Path, url: str | None, rows: int) -> None:
    policy, model = RULES + ROUTES + log_section(folder, url, "redacted"), NoisyModel()
    guard = Guard(parse_policy(policy, folder=folder), model)
    oldest = fill(guard, rows)
    print(f"{rows:,} decisions", "" if url else f"in {guard.policy.log.file.stat().st_size / 1e9:.2f} GB")
    with running_proxy(policy, model) as base, httpx.Client(base_url=base, timeout=60) as client:
        for page in (*PAGES, f"/decisions/{oldest}"):
            cpu = time.process_time()
            seconds = [client.get(f"/console{page}").raise_for_status().elapsed.total_seconds() for _ in range(5)]
            spent = f"{(time.process_time() - cpu) / 5:.3f} s of CPU"
            print(f"/console{page:45} median {statistics.median(seconds):.3f} s, worst {max(seconds):.3f} s, {spent}")
    (folder / "exceptions.jsonl").write_bytes((EXAMPLES / "attack_lookalikes.jsonl").read_bytes())
    spared = '(jailbreak or prompt_injection) and not similar_to("exceptions.jsonl")'
    changed = policy.replace("jailbreak or prompt_injection", spared, 1) + "thresholds: {min_confidence: 0.6}"
    pattern = "rules:\n  - {name: new, when: 'matches(\"(?i)invoice\")', action: flag}\n"
    for name, text in (
        ("new thresholds and exceptions", changed),
        ("a new pattern", policy.replace("rules:\n", pattern, 1)),
    ):
        new, wall, cpu = Guard(parse_policy(text, folder=folder), model), time.perf_counter(), time.process_time()
        with open_log(new.policy.log) as database:
            report = replay(database, new)
        took = f"{time.perf_counter() - wall:.1f} s ({time.process_time() - cpu:.1f} s of CPU)"
        print(f"replay, {name}: {took}; {report.changed:,} change, {report.untold:,} cannot be told")


def cpu_per_row(folder: Path, url: str | None, text: str) -> float:
    """In microseconds, the writer's thread included, at 400 decisions a second."""
    guard = Guard(parse_policy(RULES + log_section(folder, url, text), folder=folder), NoisyModel())
    decisions, log = guard.check_batch(conversations(2100)), DecisionLog(guard.policy.log)
    for decision in decisions[:100]:
        log.record(decision)
    log.flush(60)
    started = time.process_time()
    for number, decision in enumerate(decisions[100:]):
        log.record(decision, upstream="small", status=200, upstream_seconds=0.5)
        if number % 10 == 0:
            time.sleep(0.025)
    log.flush(60)
    spent = time.process_time() - started
    log.close()
    assert not log.lost
    return 1e6 * spent / 2000


def cost(folder: Path, url: str | None) -> None:
    for text in ("none", "redacted"):
        print(f"text: {text}: {cpu_per_row(folder, url, text):.0f} µs of CPU a row")
    logged = servers.policy(log={"text": "redacted", **({"url": url} if url else {})})
    texts, pairs = [row.text for row in read_rows(EXAMPLES / "requests.jsonl")][:500], []
    with (
        servers.mock_upstream() as upstream,
        servers.ours(upstream, logged) as on,
        servers.ours(upstream, servers.policy(log=False)) as off,
    ):
        # Taking turns cancels what else the machine is doing. Every text is new to the cache.
        for turn in range(12):
            requests = chats(f"{text} ({turn})" for text in texts)
            order = (on, off) if turn % 2 else (off, on)
            rates = {server.url: with_clients(server, requests, 16).rate for server in order}
            pairs.append((rates[on.url], rates[off.url]))
    with_log, without = (statistics.median(rates) for rates in zip(*pairs[1:], strict=True))
    loss = 1 - statistics.median(logged / bare for logged, bare in pairs[1:])
    print(f"one worker: {with_log:.0f} requests a second with the log, {without:.0f} without; median cost {loss:.1%}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=("size", "cost"))
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--url")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        at_size(Path(folder), args.url, args.rows) if args.what == "size" else cost(Path(folder), args.url)


if __name__ == "__main__":
    main()
