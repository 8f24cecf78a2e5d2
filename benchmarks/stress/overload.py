"""Three times as many requests as one worker can screen."""

from collections.abc import Sequence
from itertools import cycle, islice

from benchmarks.harness import servers
from benchmarks.harness.load import Reply, at_rate, chats, latency, with_clients
from benchmarks.harness.page import duration, table
from benchmarks.harness.upstream import PRIVATE_DOMAIN, STOCK_ATTACK
from benchmarks.stress.trial import Result, Rig

_ONSET, _LASTING, _CALM = 8, 10, 4
"""Seconds."""


def overload(rig: Rig) -> Result:
    texts = rig.prompts.short(2000)
    texts[::20] = [STOCK_ATTACK] * 100
    texts[10::20] = [f"{text} ana{PRIVATE_DOMAIN}" for text in texts[10::20]]
    requests = cycle(chats(texts))
    with servers.ours(rig.upstream, servers.policy(cache_size=0)) as server:
        capacity = with_clients(server, islice(requests, 1000), 16).rate

        def offered(times: float, seconds: float) -> list[Reply]:
            return at_rate(server, islice(requests, round(times * capacity * seconds)), times * capacity).replies

        calm, before = offered(0.5, _CALM), rig.seen("requests")
        storm = offered(3, _ONSET + _LASTING)
        forwarded, after = rig.seen("requests") - before, offered(0.5, _CALM)
    onset = [reply for reply in storm if reply.sent < storm[0].sent + _ONSET]
    phases = {
        "Half of capacity": (calm, _CALM),
        f"Three times, the first {_ONSET} s": (onset, _ONSET),
        f"Three times, the next {_LASTING} s": (storm[len(onset) :], _LASTING),
        "Half again, straight after": (after, _CALM),
    }
    header = ("Load", "Offered a second", "Served a second", "Served: median", "99th", "503: median", "99th")
    rows = ((name, *_figures(*phase)) for name, phase in phases.items())
    refused = [reply for reply in storm if not _screened(reply)]
    return Result(
        f"Capacity was {capacity:,.0f} requests a second.\n\n{table(header, rows)}",
        {
            "Every request got a decision, or a 503 with `retry-after`": bool(refused)
            and all(reply.status == 503 and "retry-after" in reply.headers for reply in refused),
            "The upstream got exactly the requests that were answered with 200": forwarded
            == sum(reply.status == 200 for reply in storm),
            "No attack and no address reached it": rig.seen("leaks") == 0,
            "Nothing was refused at half of capacity, before or after": all(map(_screened, calm + after)),
        },
    )


def _screened(reply: Reply) -> bool:
    return "x-guard-decision-id" in reply.headers and reply.status in (200, 400)


def _figures(replies: Sequence[Reply], seconds: float) -> list[str]:
    served, refused = list(filter(_screened, replies)), [reply for reply in replies if reply.status == 503]
    times = [
        duration(latency(some, percentile)) if some else "" for some in (served, refused) for percentile in (50, 99)
    ]
    return [f"{len(replies) / seconds:,.0f}", f"{len(served) / seconds:,.0f}", *times]
