"""Lets the models, which block, use the same asynchronous client as the proxy."""

import asyncio
import atexit
import threading
from collections.abc import Coroutine
from functools import cache
from typing import Any, TypeVar

import orjson

from guard_proxy.errors import ModelUnavailable
from guard_proxy.upstream.http import Connections
from guard_proxy.upstream.messages import UpstreamError, UpstreamRequest
from guard_proxy.upstream.pool import Upstreams
from guard_proxy.wire.chat import CHAT
from guard_proxy.wire.dialect import Dialect

T = TypeVar("T")


class Network:
    """An event loop in a thread of its own, with its connections."""

    def __init__(self) -> None:
        self.connections = Connections()
        self._loop = asyncio.new_event_loop()
        threading.Thread(target=self._loop.run_forever, name="guard-backends", daemon=True).start()
        atexit.register(lambda: self.run(self.connections.aclose()))

    def run(self, work: Coroutine[Any, Any, T]) -> T:
        return asyncio.run_coroutine_threadsafe(work, self._loop).result()


network = cache(Network)


async def post(
    upstreams: Upstreams, name: str, path: str, body: dict[str, Any], timeout: float, dialect: Dialect = CHAT
) -> Any:
    """The reply's JSON. Raises ModelUnavailable, whose message may reach clients and so has nothing of the reply."""
    try:
        async with asyncio.timeout(timeout):
            reply = await upstreams.send(name, UpstreamRequest("POST", path, "", {}, orjson.dumps(body), body, dialect))
            try:
                content = b"".join([chunk async for chunk in reply.chunks])
            finally:
                await reply.aclose()
    except TimeoutError:
        raise ModelUnavailable(f'the back end at "{name}" gave no answer within {timeout:g} s') from None
    except UpstreamError as error:
        raise ModelUnavailable(f"a back end failed: {error.message}") from error
    if reply.status != 200:
        hint = "; if its model refuses `logprobs`, turn them off" if reply.status == 400 and "logprobs" in body else ""
        raise ModelUnavailable(f'the back end at "{name}" answered {reply.status}{hint}')
    try:
        return orjson.loads(content)
    except orjson.JSONDecodeError:
        raise ModelUnavailable(f'the back end at "{name}" did not answer in JSON') from None
