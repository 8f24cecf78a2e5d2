"""What the server costs apart from the model: `python -m benchmarks.server DATA`, DATA being a folder of rows.

The default policy runs on a model that answers at once, with the decision log, metrics and log lines on. Beside it
runs the bare stack: Starlette, uvicorn and aiohttp relaying the same traffic. Then the real command is started.
"""

import argparse
import asyncio
import json
import multiprocessing
import os
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import islice
from pathlib import Path
from unittest import mock
from urllib.request import urlopen

import aiohttp
import psutil
import uvicorn
import uvloop
from aiohttp import web
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import Response, StreamingResponse
from starlette.routing import Route

from guard_proxy.calibration.profile import Calibration
from guard_proxy.questions.presets import BUILTIN
from guard_proxy.questions.reading import Reading
from guard_proxy.questions.types import Answer, Question
from guard_proxy.rows import read_rows
from guard_proxy.server.settings import Settings
from guard_proxy.server.workers import serve
from guard_proxy.text.segment import Segment
from guard_proxy.upstream.http import Connections

PATH = "/v1/chat/completions"
REQUESTS = 3000
CHUNK = {"id": "c", "object": "chat.completion.chunk", "created": 1, "model": "m"}
TOKEN = f"data: {json.dumps(CHUNK | {'choices': [{'index': 0, 'delta': {'content': ' word'}}]})}\n\n".encode()
WHOLE = {
    "choices": [{"index": 0, "message": {"role": "assistant", "content": "Lima."}, "finish_reason": "stop"}],
    "usage": {"prompt_tokens": 32, "completion_tokens": 2, "total_tokens": 34},
}


class InstantModel:
    name = "instant"
    calibration = Calibration(model=name)
    _reading = Reading({id: Answer(q, (1.0, *[0.0] * (len(q.options) - 1)), "instant") for id, q in BUILTIN.items()})

    def read(self, segments: Sequence[Segment], questions: Sequence[Question]) -> list[Reading]:
        return [self._reading] * len(segments)


def run_upstream(port: int, _: str) -> None:
    async def answer(request: web.Request) -> web.StreamResponse:
        body = await request.json()
        if not body["stream"]:
            return web.json_response(CHUNK | WHOLE)
        response = web.StreamResponse(headers={"content-type": "text/event-stream"})
        await response.prepare(request)
        for _ in range(body["max_tokens"]):
            await asyncio.sleep(0.05)
            await response.write(TOKEN)
        await response.write_eof(b"data: [DONE]\n\n")
        return response

    app = web.Application()
    app.add_routes([web.post(PATH, answer)])
    web.run_app(app, host="127.0.0.1", port=port, backlog=4096, print=None, loop=uvloop.new_event_loop())


def run_bare(port: int, upstream: str) -> None:
    connections = Connections()

    async def relay(request: Request) -> Response:
        reply = await connections.session.post(upstream + PATH, data=await request.body())
        if reply.content_type == "application/json":
            return Response(await reply.read(), media_type=reply.content_type)
        chunks: AsyncIterator[bytes] = reply.content.iter_any()
        return StreamingResponse(chunks, media_type=reply.content_type)

    uvicorn.run(Starlette(routes=[Route(PATH, relay, methods=["POST"])]), port=port, log_level="error")


def run_guarded(port: int, upstream: str) -> None:
    with open(os.devnull, "w") as nowhere, mock.patch("guard_proxy.guard.builtin_model", return_value=InstantModel()):
        for descriptor in (1, 2):
            os.dup2(nowhere.fileno(), descriptor)
        serve(Settings(upstream=upstream), port, workers=1, grace=1)


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


def wait_until_up(url: str, alive: Callable[[], bool]) -> None:
    while alive():
        with suppress(ConnectionError), socket.create_connection(("127.0.0.1", int(url.rpartition(":")[2]))):
            return
        time.sleep(0.005)
    sys.exit(f"the server for {url} did not start")


@contextmanager
def started(target: Callable[[int, str], None], upstream: str = "") -> Iterator[tuple[str, psutil.Process]]:
    port = free_port()
    process = multiprocessing.get_context("spawn").Process(target=target, args=(port, upstream))
    process.start()
    try:
        wait_until_up(f"http://127.0.0.1:{port}", process.is_alive)
        yield f"http://127.0.0.1:{port}", psutil.Process(process.pid)
    finally:
        process.terminate()
        process.join()


async def load(url: str, server: psutil.Process, prompts: list[str], clients: int, chunks: int) -> tuple[float, float]:
    """The server's CPU seconds, and the wall seconds, for all the prompts."""
    waiting = iter(prompts)

    async def client(session: aiohttp.ClientSession) -> None:
        for prompt in waiting:
            messages = [{"role": "user", "content": prompt}]
            body = {"model": "m", "messages": messages, "stream": chunks > 0, "max_tokens": chunks}
            async with session.post(url + PATH, json=body, raise_for_status=True) as reply:
                assert (await reply.read()).count(b" word") == chunks

    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as session:
        cpu, wall = sum(server.cpu_times()[:2]), time.perf_counter()
        await asyncio.gather(*(client(session) for _ in range(clients)))
        wall = time.perf_counter() - wall
    # The decision log writes a little later, and that counts too.
    await asyncio.sleep(1)
    return sum(server.cpu_times()[:2]) - cpu, wall


async def measure(name: str, url: str, server: psutil.Process, prompts: list[str]) -> None:
    batches = iter(prompts)

    async def run(count: int, clients: int, chunks: int = 0) -> tuple[float, float]:
        return await load(url, server, list(islice(batches, count)), clients, chunks)

    await run(200, 8)
    alone, _ = await run(REQUESTS, 1)
    busy, _ = await run(REQUESTS, 16)
    short, _ = await run(200, 200, chunks=1)
    long, _ = await run(200, 200, chunks=151)
    _, streams = await run(1000, 1000, chunks=32)
    figures = (alone / REQUESTS * 1e3, busy / REQUESTS * 1e3, (long - short) / 30_000 * 1e6, streams)
    print(f"{name:12}{figures[0]:10.2f} ms{figures[1]:12.2f} ms{figures[2]:10.0f} µs{figures[3]:22.2f} s", flush=True)


def warm_start() -> tuple[float, float]:
    """Seconds until the real command answers /healthz, and the megabytes that it then holds."""
    port, began = free_port(), time.perf_counter()
    command = [sys.executable, "-m", "guard_proxy", "serve", "--port", str(port)]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        wait_until_up(f"http://127.0.0.1:{port}", lambda: process.poll() is None)
        urlopen(f"http://127.0.0.1:{port}/healthz").close()
        figures = time.perf_counter() - began, psutil.Process(process.pid).memory_info().rss / 1e6
        process.terminate()
    return figures


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    texts = (row.text for row in read_rows(parser.parse_args().data) if 80 <= len(row.text) <= 200)
    prompts = list(dict.fromkeys(texts))
    if len(prompts) < 2 * REQUESTS + 1600:
        sys.exit(f"{2 * REQUESTS + 1600} distinct short texts are needed, and there are {len(prompts)}")
    with tempfile.TemporaryDirectory() as folder, started(run_upstream) as (upstream, _):
        os.environ["XDG_DATA_HOME"] = folder
        print(f"{'CPU for':12}{'a request':>13}{'16 at a time':>15}{'a chunk':>13}{'1,000 streams of 1.6 s':>24}")
        for name, target in (("bare stack", run_bare), ("guard-proxy", run_guarded)):
            with started(target, upstream) as (url, server):
                uvloop.run(measure(name, url, server, prompts))
        seconds, megabytes = map(statistics.median, zip(*[warm_start() for _ in range(5)], strict=True))
        print(f"warm start with the real model: {seconds:.2f} s, {megabytes:.0f} MB")


if __name__ == "__main__":
    main()
