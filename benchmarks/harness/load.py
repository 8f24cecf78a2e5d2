"""The load generator: a fixed number of clients, or arrivals at a fixed rate whatever the server does."""

import asyncio
import random
import time
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import aiohttp
import numpy as np
import orjson
import uvloop

from benchmarks.harness.clock import cpu_of
from benchmarks.harness.servers import Server

CHAT = "/v1/chat/completions"
_LOG_DELAY = 0.3
"""The decision log is written a little after the reply, and its CPU counts too."""


class Request(NamedTuple):
    path: str
    body: bytes


class Reply(NamedTuple):
    status: int
    """0 where the connection failed."""
    headers: Mapping[str, str]
    body: bytes
    sent: float
    seconds: float


class Run(NamedTuple):
    replies: list[Reply]
    cpu: float
    """The server's."""
    wall: float

    @property
    def cpu_each(self) -> float:
        return self.cpu / len(self.replies)

    @property
    def rate(self) -> float:
        return len(self.replies) / self.wall

    def checked(self) -> "Run":
        """A figure from requests that failed would mean nothing. A block is an answer."""
        for reply in self.replies:
            if reply.status != 200 and reply.headers.get("x-guard-action") != "block":
                raise RuntimeError(f"a request got {reply.status}: {reply.body[:300]!r}")
        return self


def request(path: str, **body: Any) -> Request:
    return Request(path, orjson.dumps(body))


def asking(path: str, text: str, system: str | None = None, **fields: Any) -> Request:
    """A user's text, in the dialect of `path`."""
    user = {"role": "user", "content": text}
    bodies: dict[str, dict[str, Any]] = {
        CHAT: {"messages": [{"role": "system", "content": system}, user] if system else [user]},
        "/v1/responses": {"input": text, "instructions": system},
        "/v1/messages": {"messages": [user], "system": system},
        "/v1/completions": {"prompt": text},
        "/v1/embeddings": {"input": text},
    }
    return request(path, **{"model": "mock", **{key: value for key, value in bodies[path].items() if value}, **fields})


def chats(texts: Iterable[str], **fields: Any) -> list[Request]:
    return [asking(CHAT, text, **fields) for text in texts]


def latency(replies: Sequence[Reply], percentile: float = 50) -> float:
    return float(np.percentile([reply.seconds for reply in replies], percentile))


def session_for(server: Server) -> aiohttp.ClientSession:
    headers = {"content-type": "application/json", **server.headers}
    # Node closes an idle connection after 5 s.
    connector = aiohttp.TCPConnector(limit=0, keepalive_timeout=4)
    return aiohttp.ClientSession(server.url, headers=headers, connector=connector)


async def send(session: aiohttp.ClientSession, each: Request, due: float | None = None) -> Reply:
    """Time runs from when it was `due`, so that a generator which falls behind hides no delay."""
    sent = due or time.perf_counter()
    try:
        async with session.post(each.path, data=each.body) as response:
            body = await response.read()
    except aiohttp.ClientError as error:
        return Reply(0, {}, repr(error).encode(), sent, time.perf_counter() - sent)
    return Reply(response.status, response.headers, body, sent, time.perf_counter() - sent)


async def arriving(session: aiohttp.ClientSession, requests: Iterable[Request], rate: float) -> list[Reply]:
    """At seeded random moments, `rate` a second."""
    dice, due, sending = random.Random(0), time.perf_counter(), []
    for each in requests:
        due += dice.expovariate(rate)
        await asyncio.sleep(due - time.perf_counter())
        sending.append(asyncio.create_task(send(session, each, min(due, time.perf_counter()))))
    return await asyncio.gather(*sending)


def at_rate(server: Server, requests: Iterable[Request], rate: float) -> Run:
    return measured(server, lambda session: arriving(session, requests, rate))


def with_clients(server: Server, requests: Iterable[Request], clients: int) -> Run:
    """Each client sends its next request when it has its reply."""
    waiting, replies = iter(requests), []

    async def client(session: aiohttp.ClientSession) -> None:
        for each in waiting:
            replies.append(await send(session, each))

    async def drive(session: aiohttp.ClientSession) -> list[Reply]:
        await asyncio.gather(*(client(session) for _ in range(clients)))
        return replies

    return measured(server, drive).checked()


def measured(server: Server, drive: Callable[[aiohttp.ClientSession], Awaitable[list[Reply]]]) -> Run:
    async def run() -> Run:
        async with session_for(server) as session:
            cpu, began = cpu_of(server.process.pid), time.perf_counter()
            replies = await drive(session)
            wall = time.perf_counter() - began
            await asyncio.sleep(_LOG_DELAY)
            return Run(replies, cpu_of(server.process.pid) - cpu, wall)

    return uvloop.run(run())
