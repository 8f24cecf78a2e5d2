"""Streams: what relaying one chunk costs, and a thousand open at once."""

from benchmarks.harness import servers
from benchmarks.harness.load import CHAT, asking, at_rate, chats, with_clients
from benchmarks.harness.page import duration
from benchmarks.harness.servers import BARE, LITELLM, OURS, PORTKEY, Server
from benchmarks.harness.upstream import PACE, PRIVATE_DOMAIN
from benchmarks.speed.bench import Bench
from benchmarks.speed.chart import Panel

OUTPUT_PATTERN = {"name": "codename", "when": 'matches("(?i)project falcon")', "action": "block", "stage": "output"}
_PATHS = (CHAT, "/v1/responses", "/v1/messages", "/v1/completions")
_PLAIN, _PRIVATE = "When will my order come?", f"When will my order come? Write to ana{PRIVATE_DOMAIN}"


def chunk(bench: Bench) -> None:
    plain = bench.ours()
    ruled = bench.ours(servers.policy(OUTPUT_PATTERN))
    ways = {
        OURS: (plain, _PLAIN),
        f"{OURS}, restoring": (plain, _PRIVATE),
        f"{OURS}, an output pattern": (ruled, _PLAIN),
    }
    costs = {name: [_chunk_cpu(bench, *way, path) for path in _PATHS] for name, way in ways.items()}
    costs |= {name: [_chunk_cpu(bench, bench.peer(name), _PLAIN, CHAT)] for name in (LITELLM, PORTKEY, BARE)}
    bench.table(
        "chunk",
        ("", "Chat", "Responses", "Messages", "Completions"),
        ((name, *map(_microseconds, each), *[""] * (len(_PATHS) - len(each))) for name, each in costs.items()),
    )
    relayed, restored = (costs[name][0] / costs[PORTKEY][0] for name in list(ways)[:2])
    bench.goal("Streamed chunk", "Half of Portkey's CPU", f"{relayed:.2f} times", relayed <= 0.5)
    bench.goal("", "With restoring, no more than Portkey's", f"{restored:.2f} times", restored <= 1)
    bars = {name: costs[name][0] for name in (OURS, LITELLM, PORTKEY)}
    bench.panels.append(Panel("CPU for a streamed chunk", bars, _microseconds))
    bench.workloads["Streaming a reply of 300 chunks, on top"] = 300 * costs[OURS][0]


def _chunk_cpu(bench: Bench, server: Server, text: str, path: str) -> float:
    """The difference between long streams and short ones, so that opening a stream does not count."""
    count, more = bench.count(80), 60 if path == CHAT else 24

    def cpu(chunks: int) -> float:
        run = at_rate(server, [asking(path, text, stream=True, max_tokens=chunks)] * count, 80).checked()
        assert all(reply.body.count(b"data:") >= chunks - 4 for reply in run.replies)
        assert text == _PLAIN or all(PRIVATE_DOMAIN.encode() in reply.body for reply in run.replies)
        return run.cpu

    with_clients(server, [asking(path, text, stream=True)] * 8, 4)
    return (cpu(4 + more) - cpu(4)) / (count * more)


def many(bench: Bench) -> None:
    count = bench.count(1000)
    requests = chats(bench.prompts.short(count), stream=True, max_tokens=round(1.6 / PACE))
    ours = bench.ours()
    walls = {name: with_clients(ours, requests, count).wall for name in (OURS, f"{OURS}, the same prompts again")}
    walls |= {name: with_clients(bench.peer(name), requests, count).wall for name in (LITELLM, PORTKEY, BARE)}
    bench.table("streams", ("", "Until the last has ended"), ((name, duration(wall)) for name, wall in walls.items()))
    new, cached = (wall / walls[BARE] for wall in list(walls.values())[:2])
    measured = f"{new:.2f} times; {cached:.2f} with cached prompts"
    bench.goal("1,000 streams opened at once", "Within 1.5 times the bare stack", measured, new <= 1.5)
    bars = {name: walls[name] for name in (OURS, LITELLM, PORTKEY, BARE)}
    bench.panels.append(Panel("1,000 streams of 1.6 s, opened at once", bars, duration))


def _microseconds(seconds: float) -> str:
    return f"{seconds * 1e6:.0f} µs"
