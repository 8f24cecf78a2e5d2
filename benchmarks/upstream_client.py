"""CPU that each HTTP client spends on a request and on a streamed chunk: `python -m benchmarks.upstream_client`."""

import asyncio
import multiprocessing
import socket
import time
from collections.abc import Awaitable, Callable

import aiohttp
import httpx2
import uvloop
from aiohttp import web
from httpx_aiohttp.httpx2 import AiohttpTransport

BODY = b'{"model":"m","messages":[{"role":"user","content":"What is the capital of Peru?"}]}'
HEADERS = {"content-type": "application/json", "authorization": "Bearer none", "user-agent": "benchmark"}
CHUNKS = 200


def serve(listener: socket.socket) -> None:
    async def whole(request: web.Request) -> web.Response:
        return web.Response(body=await request.read())

    async def stream(request: web.Request) -> web.StreamResponse:
        response = web.StreamResponse()
        await response.prepare(request)
        for _ in range(CHUNKS):
            await response.write(b"data: " + BODY + b"\n\n")
            await asyncio.sleep(0.005)
        return response

    app = web.Application()
    app.add_routes([web.post("/whole", whole), web.post("/stream", stream)])
    web.run_app(app, sock=listener, print=None)


async def cpu_each(call: Callable[[str], Awaitable[int]], url: str, rounds: int) -> float:
    """Microseconds for each piece read, with 32 calls open at once."""
    started, pieces = time.process_time(), 0
    for _ in range(rounds):
        pieces += sum(await asyncio.gather(*(call(url) for _ in range(32))))
    return (time.process_time() - started) / pieces * 1e6


async def compare(base: str) -> None:
    transport = AiohttpTransport(limits=httpx2.Limits(max_connections=None))
    async with aiohttp.ClientSession() as session, httpx2.AsyncClient(transport=transport) as client:

        async def direct(url: str) -> int:
            async with session.post(url, data=BODY, headers=HEADERS) as response:
                return len([chunk async for chunk in response.content.iter_any()])

        async def layered(url: str) -> int:
            async with client.stream("POST", url, content=BODY, headers=HEADERS) as response:
                return len([chunk async for chunk in response.aiter_bytes()])

        for name, call in (("aiohttp", direct), ("httpx2 over httpx-aiohttp", layered)):
            request = min([await cpu_each(call, f"{base}/whole", 30) for _ in range(3)])
            chunk = await cpu_each(call, f"{base}/stream", 2)
            print(f"{name:28}{request:6.0f} µs a request{chunk:6.1f} µs a chunk")


if __name__ == "__main__":
    with socket.create_server(("127.0.0.1", 0)) as listener:
        multiprocessing.Process(target=serve, args=(listener,), daemon=True).start()
        uvloop.run(compare(f"http://127.0.0.1:{listener.getsockname()[1]}"))
