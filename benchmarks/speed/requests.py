"""Whole requests through the proxy: a short one, a late turn of a conversation, and a long document."""

import statistics
from typing import Any

import orjson

from benchmarks.harness.load import CHAT, Request, Run, chats, latency, request, with_clients
from benchmarks.harness.page import duration
from benchmarks.harness.servers import BARE, LITELLM, OURS, PORTKEY
from benchmarks.speed.bench import Bench
from benchmarks.speed.chart import Panel
from tests.support.servers import metric

Message = dict[str, Any]
_CLIENTS = 16


def short(bench: Bench) -> None:
    texts = bench.prompts.short(bench.count(2400))
    alone, together = chats(texts[: len(texts) // 6]), chats(texts[len(texts) // 6 :])
    runs: dict[str, tuple[Run, Run]] = {}
    for name in (OURS, LITELLM, PORTKEY, BARE):
        server = bench.ours() if name == OURS else bench.peer(name)
        runs[name] = with_clients(server, alone, 1), with_clients(server, together, _CLIENTS)
        if name == OURS:
            cached = with_clients(server, alone, 1), with_clients(server, together, _CLIENTS)
            hazards = chats(bench.prompts.hazardous(bench.count(400)))
            hazardous = with_clients(server, hazards[::2], 1), with_clients(server, hazards[1::2], _CLIENTS)
    apart = {f"{OURS}, the same prompts again": cached, f"{OURS}, only attacks, harm and abuse": hazardous}
    bench.table(
        "short",
        ("", "CPU a request", "Requests a second", "Median time, alone", "99th percentile"),
        (
            (name, duration(busy.cpu_each), f"{busy.rate:,.0f}", *(duration(latency(one.replies, p)) for p in (50, 99)))
            for name, (one, busy) in (runs | apart).items()
        ),
    )
    ours, theirs = runs[OURS][1], runs[LITELLM][1]
    share, times = ours.cpu_each / theirs.cpu_each, ours.rate / theirs.rate
    bench.goal("Short request", "Half of LiteLLM's CPU", f"{share:.2f} times", share <= 0.5)
    bench.goal("", "Twice its requests a second", f"{times:.2f} times", times >= 2)
    bars = {name: runs[name][1].cpu_each for name in (OURS, LITELLM, PORTKEY)}
    bench.panels.append(Panel("CPU for a short request (the peers have no guardrail)", bars, duration))
    bench.workloads |= {"A short prompt": ours.cpu_each, "A short prompt that is cached": cached[1].cpu_each}
    bench.workloads["A short attack, or abuse"] = hazardous[1].cpu_each


def conversation(bench: Bench) -> None:
    """A turn is about 600 tokens: a question, a call, its result in JSON, and an answer."""
    count = bench.count(300)
    questions = bench.prompts.short(49 + 2 * count)
    results, answers = bench.prompts.documents(49 + count // 6 + 1, 450, "tool"), bench.prompts.documents(49, 100)
    history: list[Message] = []
    for turn in range(49):
        history += [*_turn(questions.pop(), results.pop()), {"role": "assistant", "content": answers[turn]}]
    news = {
        "A question": [_turn(question) for question in questions[:count]],
        "A question, a call and its result": list(map(_turn, questions[count:], results)),
    }
    first, late, peer = bench.ours(), bench.ours(), bench.peer(LITELLM)
    unseen = with_clients(late, [_chat(history)], 1)
    rows = []
    for name, turns in news.items():
        before, requests = metric(late.url, "guard_cache_misses_total"), [_chat(history + turn) for turn in turns]
        runs = with_clients(first, map(_chat, turns), 1), with_clients(late, requests, 1)
        read = (metric(late.url, "guard_cache_misses_total") - before) / len(turns)
        costs = [run.cpu_each for run in (*runs, with_clients(peer, requests, 1))]
        rows.append((name, *map(duration, costs), f"{read:.1f}"))
        times = costs[1] / costs[0]
        bench.goal(f"Turn 50: {name.lower()}", "Under twice a first turn", f"{times:.2f} times", times < 2)
        bench.workloads[f"Turn 50 of 30,000 tokens: {name.lower()}"] = costs[1]
        if name == "A question":
            bars = {OURS: costs[1], LITELLM: costs[2]}
            bench.panels.append(Panel("CPU for turn 50 of a 30,000-token conversation", bars, duration))
    rows.append(("All of it, as on a worker that has not seen it", "", duration(unseen.cpu), "", ""))
    bench.table(
        "conversation", ("What is new", "As a first turn", "As turn 50", "LiteLLM, turn 50", "Texts read"), rows
    )


def document(bench: Bench) -> None:
    server, size = bench.ours(), bench.count(100_000)
    cases = {
        f"{size:,} tokens from a user": chats(bench.prompts.documents(5, size)),
        f"{size:,} tokens from a tool": [_chat(_turn("Sum it up.", *bench.prompts.documents(1, size, "tool")))],
        f"{10 * size:,} tokens from a user": chats(bench.prompts.documents(1, 10 * size)),
    }
    runs = {name: with_clients(server, requests, 1) for name, requests in cases.items()}
    runs["The first again, from the cache"] = with_clients(server, next(iter(cases.values()))[:1], 1)
    times = {name: [reply.seconds for reply in run.replies] for name, run in runs.items()}
    bench.table(
        "document",
        ("", "Documents", "Median time", "Longest"),
        (
            (name, str(len(each)), duration(statistics.median(each)), duration(max(each)))
            for name, each in times.items()
        ),
    )
    user, tool, tenfold, _ = map(statistics.median, times.values())
    both = f"{duration(user)} from a user, {duration(tool)} from a tool"
    bench.goal("100,000 new tokens", "Under 0.5 s", both, max(user, tool) < 0.5)
    bench.goal("1,000,000 new tokens", "Linear, to a fifth", f"{tenfold / user:.1f} times as long", tenfold < 12 * user)
    bench.workloads["A new document of 100,000 tokens"] = next(iter(runs.values())).cpu_each


def _turn(question: str, result: str | None = None) -> list[Message]:
    asked: Message = {"role": "user", "content": question}
    if result is None:
        return [asked]
    function = {"name": "search", "arguments": orjson.dumps({"query": question[:40]}).decode()}
    called = {"role": "assistant", "tool_calls": [{"id": "call_1", "type": "function", "function": function}]}
    return [
        asked,
        called,
        {"role": "tool", "tool_call_id": "call_1", "content": orjson.dumps({"page": result}).decode()},
    ]


def _chat(messages: list[Message]) -> Request:
    return request(CHAT, model="mock", messages=messages)
