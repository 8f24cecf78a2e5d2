"""Broken upstreams, slow clients and a killed worker, each in the midst of honest traffic."""

import asyncio
import time
from collections import Counter
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial

import aiohttp
import uvloop

from benchmarks.harness import servers
from benchmarks.harness.load import CHAT, Reply, arriving, asking, chats, latency, send, session_for
from benchmarks.harness.page import duration, table
from benchmarks.harness.servers import Server
from benchmarks.stress.trial import Result, Rig
from tests.support.servers import metric, wait_for

Fault = Callable[[Server, aiohttp.ClientSession], Awaitable[str]]
"""Gives what the client at fault saw."""

_PATIENCE, _RATE = 1.5, 100
_HEAD = f"POST {CHAT} HTTP/1.1\r\nhost: 127.0.0.1\r\n".encode()


def faults(rig: Rig) -> Result:
    cases: dict[str, tuple[int, Fault]] = {
        "None": (0, partial(_upstream, "mock")),
        "The upstream hangs": (100, partial(_upstream, "hang")),
        "It drips bytes for ever": (100, partial(_upstream, "drip")),
        "It resets in mid-event": (100, partial(_upstream, "reset")),
        "It sends what is not HTTP": (100, partial(_upstream, "garbage")),
        "It sends an endless line, fast": (2, partial(_upstream, "endless")),
        "A client drips its headers": (500, partial(_dripping, _HEAD + b"x-slow: ")),
        "A client drips its body": (500, partial(_dripping, _HEAD + b"content-length: 9999\r\n\r\n")),
    }
    policy, rows, all_served = servers.policy(limits={"client_timeout": _PATIENCE}, cache_size=0), [], True
    with servers.ours(rig.upstream, policy, timeout=_PATIENCE, max_reply_seconds=_PATIENCE + 0.5) as server:
        for name, (times, fault) in cases.items():
            saw, took, others = uvloop.run(_amid_traffic(rig, server, times, fault))
            all_served &= not _failed(others)
            rows.append((name, str(times), saw, duration(took) if times else "", *_figures(others)))
        left = metric(server.url, "guard_open_requests")
    with servers.ours(rig.upstream, policy, workers=2) as server:
        wait_for(lambda: metric(server.url, "guard_workers") == 2)
        saw, took, others = uvloop.run(_amid_traffic(rig, server, 1, _kill_a_worker))
        rows.append(("One of two workers is killed", "1", saw, duration(took), *_figures(others)))
    header = ("Fault", "At once", "What came of it", "After", "Others that failed", "Their median", "99th")
    return Result(
        table(header, rows),
        {
            "No honest request failed beside a broken upstream or a slow client": all_served,
            "No request was left open": not left,
            "The killed worker lost no request that came after it": all(
                reply.sent < others[0].sent + 0.6 for reply in others if _failed([reply])
            ),
        },
    )


async def _amid_traffic(rig: Rig, server: Server, times: int, fault: Fault) -> tuple[str, float, list[Reply]]:
    async with session_for(server) as session:
        traffic = asyncio.create_task(arriving(session, chats(rig.prompts.short(3 * _RATE)), _RATE))
        await asyncio.sleep(0.5)
        began = time.perf_counter()
        saw = Counter(await asyncio.wait_for(asyncio.gather(*(fault(server, session) for _ in range(times))), 60))
        return "; ".join(saw), time.perf_counter() - began, await traffic


async def _upstream(fault: str, server: Server, session: aiohttp.ClientSession) -> str:
    reply = await send(session, asking(CHAT, "Hello", model=fault, stream=True))
    if reply.status != 200:
        return str(reply.status)
    return "The stream ends in an error" if b"upstream_error" in reply.body else "The stream just ends"


async def _dripping(start: bytes, server: Server, session: aiohttp.ClientSession) -> str:
    reader, writer = await asyncio.open_connection("127.0.0.1", int(server.url.rpartition(":")[2]))
    writer.write(start)
    line = b""
    with suppress(ConnectionError):
        while not (line or reader.at_eof()):
            with suppress(TimeoutError):
                line = await asyncio.wait_for(reader.readline(), 0.4)
            if not (line or reader.at_eof() or writer.is_closing()):
                writer.write(b" ")
    writer.close()
    return line.split()[1].decode() if line else "Hung up on"


async def _kill_a_worker(server: Server, session: aiohttp.ClientSession) -> str:
    worker = max(server.process.children(), key=lambda child: child.memory_info().rss)
    worker.kill()
    await asyncio.to_thread(wait_for, lambda: not worker.is_running())
    await asyncio.sleep(0.05)
    await asyncio.to_thread(wait_for, lambda: metric(server.url, "guard_workers") == 2)
    return "Replaced"


def _failed(replies: list[Reply]) -> int:
    return sum("x-guard-decision-id" not in reply.headers or reply.status >= 500 for reply in replies)


def _figures(others: list[Reply]) -> tuple[str, ...]:
    return f"{_failed(others)} of {len(others)}", duration(latency(others)), duration(latency(others, 99))
