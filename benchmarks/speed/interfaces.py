"""Every other way in, small and large. The cache is off, so that all of them can read the same texts."""

import asyncio
import csv
import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path

import orjson
import yaml

from benchmarks.harness import servers
from benchmarks.harness.clock import SERVER_CORE, cpu_seconds
from benchmarks.harness.load import CHAT, Request, asking, request, with_clients
from benchmarks.harness.page import duration
from benchmarks.harness.servers import ROOT, Server
from benchmarks.harness.upstream import PRIVATE_DOMAIN
from benchmarks.speed.bench import Bench
from benchmarks.speed.streams import OUTPUT_PATTERN
from guard_proxy.guard import Guard
from guard_proxy.policy.load import parse_policy
from guard_proxy.questions.presets import guard_questions, triage_questions
from guard_proxy.rows import Row

Cost = Callable[[Sequence[str]], float]
"""The CPU seconds for all these texts."""

_UNCACHED = partial(servers.policy, cache_size=0)
_OUTPUT_QUESTION = {"name": "rude", "when": "toxic", "action": "block", "stage": "output", "on_abstain": "allow"}
_PATHS = ("/v1/chat/completions", "/v1/responses", "/v1/messages", "/v1/completions", "/v1/embeddings")


def interfaces(bench: Bench) -> None:
    small, large = bench.prompts.short(bench.count(200)), bench.prompts.documents(bench.count(4), 10_000)
    rows = []
    for name, cost in (*_over_http(bench), *_in_process()):
        cost(small[:5])
        rows.append((name, *(duration(cost(texts) / len(texts)) for texts in (small, large))))
    bench.table("interfaces", ("CPU for one text of", "32 tokens", "10,000 tokens"), rows)


def _over_http(bench: Bench) -> Iterator[tuple[str, Cost]]:
    def each(server: Server, make: Callable[[str], Request]) -> Cost:
        return lambda texts: with_clients(server, list(map(make, texts)), 4).cpu

    plain = bench.ours(_UNCACHED())
    for path in _PATHS:
        yield f"`{path}`", each(plain, partial(asking, path))
    yield "Chat, with an address in every 200 characters, redacted and restored", each(plain, _with_addresses)
    for name, rule in (("a pattern", OUTPUT_PATTERN), ("`toxic`", _OUTPUT_QUESTION)):
        yield f"Chat, with {name} on a reply about as long", each(bench.ours(_UNCACHED(rule)), _with_equal_reply)
    questions = {
        id: {"preset": "triage", "examples": f"{ROOT}/policies/examples/triage.csv"} for id in triage_questions()
    }
    upset = {
        "name": "upset",
        "when": "is_urgent or refund_requested or churn_risk or frustration >= 2",
        "action": "flag",
    }
    yield (
        "Chat, with the triage questions, taught by example",
        each(bench.ours(_UNCACHED(upset, questions=questions)), partial(asking, CHAT)),
    )
    yield "`/v1/guard`", each(plain, lambda text: request("/v1/guard", text=text))
    yield "`/v1/guard`, in one batch", lambda texts: with_clients(plain, [request("/v1/guard", batch=texts)], 1).cpu
    yield "`/v1/moderations`", each(plain, lambda text: request("/v1/moderations", input=text))
    yield "`/v1/systemone`", each(plain, lambda text: request("/v1/systemone", state=text, questions=guard_questions()))
    hook = partial(request, "/beta/litellm_basic_guardrail_api", input_type="request")
    yield "LiteLLM's guardrail API", each(plain, lambda text: hook(texts=[text]))


def _with_addresses(text: str) -> Request:
    lines = (f"{text[at : at + 200]} user{at}{PRIVATE_DOMAIN}" for at in range(0, len(text), 200))
    return asking(CHAT, "\n".join(lines))


def _with_equal_reply(text: str) -> Request:
    return asking(CHAT, text, max_tokens=len(text) // 5)


def _in_process() -> Iterator[tuple[str, Cost]]:
    guard = Guard(parse_policy(yaml.safe_dump(_UNCACHED())))

    async def awaited(texts: Sequence[str]) -> None:
        for text in texts:
            await guard.acheck(text)

    yield "`Guard.check`", lambda texts: cpu_seconds(lambda: list(map(guard.check, texts)))
    yield "`Guard.acheck`", lambda texts: cpu_seconds(lambda: asyncio.run(awaited(texts)))
    yield "`Guard.check_batch`", lambda texts: cpu_seconds(lambda: guard.check_batch(texts))


def commands(bench: Bench) -> None:
    folder, prompts = bench.folder, bench.prompts
    few, many = bench.count(100), bench.count(2000)
    short = set(prompts.short(many))
    labelled = [row for row in prompts.rows if row.labels and len(row.text) < 300]
    files = {
        "check": partial(_rows_file, folder, [row for row in prompts.rows if row.text in short]),
        "eval": partial(_rows_file, folder, labelled),
    }
    taught = [row for row in prompts.rows if row.intent]
    (document,) = prompts.documents(1, bench.count(100_000))
    times = {
        "`check`, one text: 32 tokens, and 100,000": [
            _run(folder, "check", "-", given=text) for text in (min(short), document)
        ],
        "`check --file`: 100 rows, and 2,000": [
            _run(folder, "check", "--file", files["check"](n)) for n in (few, many)
        ],
        "`eval`: 100 rows, and 2,000": [_run(folder, "eval", files["eval"](n)) for n in (few, many)],
        "`train`: 100 examples, and 2,000": [
            _run(folder, "train", "--policy", _lesson(folder, taught[:n])) for n in (few, many)
        ],
    }
    bench.table(
        "commands",
        ("From start to exit", "Small", "Large"),
        ((name, *map(duration, each)) for name, each in times.items()),
    )


def _rows_file(folder: Path, rows: Sequence[Row], count: int) -> Path:
    lines = (orjson.dumps({"text": row.text, "role": row.role, "labels": row.labels}) for row in rows[:count])
    (file := folder / "rows.jsonl").write_bytes(b"\n".join(lines))
    return file


def _lesson(folder: Path, rows: Sequence[Row]) -> Path:
    with (folder / "intents.csv").open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([("text", "intent"), *((row.text, row.intent) for row in rows)])
    intent = {"type": "choice", "criteria": sorted({row.intent or "" for row in rows}), "examples": "intents.csv"}
    (policy := folder / "policy.yaml").write_text(yaml.safe_dump({"version": 1, "questions": {"intent": intent}}))
    return policy


def _run(folder: Path, *arguments: object, given: str = "") -> float:
    command, began = servers.pinned(SERVER_CORE, sys.executable, "-m", "guard_proxy", *arguments), time.perf_counter()
    env = os.environ | {"PYTHONPATH": str(ROOT)}
    done = subprocess.run(command, input=given, text=True, capture_output=True, cwd=folder, env=env)
    if done.returncode > 1 or "Traceback" in done.stderr:
        raise RuntimeError(done.stderr)
    return time.perf_counter() - began
