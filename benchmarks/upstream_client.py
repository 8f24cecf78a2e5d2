"""CPU that each HTTP client spends on a request and on a streamed chunk: `python -m benchmarks.upstream_client`."""

import asyncio
import time
from collections.abc import Awaitable, Callable

import aiohttp
import httpx2
import uvloop
from httpx_aiohttp.httpx2 import AiohttpTransport

from benchmarks.harness.load import CHAT, asking
from benchmarks.harness.servers import mock_upstream

HEADERS = {"content-type": "application/json", "authorization": "Bearer none", "user-agent": "benchmark"}
WHOLE = asking(CHAT, "What is the capital of Peru?").body
STREAMED = asking(CHAT, "What is the capital of Peru?", stream=True, max_tokens=100).body


async def cpu_each(call: Callable[[bytes], Awaitable[int]], body: bytes, rounds: int) -> float:
    """Microseconds for each piece read, with 32 calls open at once."""
    started, pieces = time.process_time(), 0
    for _ in range(rounds):
        pieces += sum(await asyncio.gather(*(call(body) for _ in range(32))))
    return (time.process_time() - started) / pieces * 1e6


async def compare(url: str) -> None:
    transport = AiohttpTransport(limits=httpx2.Limits(max_connections=None))
    async with aiohttp.ClientSession() as session, httpx2.AsyncClient(transport=transport) as client:

        async def direct(body: bytes) -> int:
            async with session.post(url, data=body, headers=HEADERS) as response:
                return len([chunk async for chunk in response.content.iter_any()])

        async def layered(body: bytes) -> int:
            async with client.stream("POST", url, content=body, headers=HEADERS) as response:
                return len([chunk async for chunk in response.aiter_bytes()])

        for name, call in (("aiohttp", direct), ("httpx2 over httpx-aiohttp", layered)):
            request = min([await cpu_each(call, WHOLE, 30) for _ in range(3)])
            chunk = await cpu_each(call, STREAMED, 1)
            print(f"{name:28}{request:6.0f} µs a request{chunk:6.1f} µs a chunk")


if __name__ == "__main__":
    with mock_upstream() as upstream:
        uvloop.run(compare(upstream.url + CHAT))
