"""uvicorn's server, taking in new connections as fast as they come.

uvloop accepts one connection in each turn of the loop. With hundreds of streams open a turn is long, so that a burst of
clients would wait for seconds in the kernel's queue, unseen, and could not even be told that we are overloaded.
"""

import asyncio
import logging
import socket
import sys

import uvicorn

from guard_proxy.server.connection import BoundedConnection

logger = logging.getLogger(__name__)

_MOST_AT_ONCE = 128
_PAUSE_SECONDS = 1


class Server(uvicorn.Server):
    _listeners: tuple[socket.socket, ...] = ()

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        if sys.platform == "win32":
            # There is no uvloop, and asyncio's own loop has no such limit.
            return await super().startup(sockets)
        await super().startup([])
        self._listeners = tuple(sockets or ())
        self._opening: set[asyncio.Task[object]] = set()
        for listener in self._listeners:
            listener.setblocking(False)
            self._watch(listener)
        return None

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        if self._listeners:
            for listener in self._listeners:
                asyncio.get_running_loop().remove_reader(listener)
            await asyncio.gather(*self._opening, return_exceptions=True)
        await super().shutdown(sockets)

    def _watch(self, listener: socket.socket) -> None:
        if not self.should_exit:
            asyncio.get_running_loop().add_reader(listener, self._accept, listener)

    def _accept(self, listener: socket.socket) -> None:
        loop = asyncio.get_running_loop()
        # A quiet worker takes one at a time, which spreads a client's pool of connections over all the workers.
        for _ in range(min(1 + len(self.server_state.connections) // 4, _MOST_AT_ONCE)):
            try:
                connection, _ = listener.accept()
            except (BlockingIOError, ConnectionAbortedError):
                return
            except OSError as error:
                logger.error("no new connections are taken for a second: %s", error.strerror)
                loop.remove_reader(listener)
                loop.call_later(_PAUSE_SECONDS, self._watch, listener)
                return
            opening = loop.create_task(loop.connect_accepted_socket(self._protocol, connection))
            self._opening.add(opening)
            opening.add_done_callback(self._opening.discard)

    def _protocol(self) -> BoundedConnection:
        return BoundedConnection(self.config, self.server_state, self.lifespan.state)
