import asyncio
import socket
from contextlib import ExitStack

import pytest

from guard_proxy.server.acceptor import Server
from guard_proxy.server.app import create_app
from guard_proxy.server.settings import Settings
from guard_proxy.server.workers import server_config
from tests.support.scripted import ScriptedModel

uvloop = pytest.importorskip("uvloop")


def test_a_burst_of_connections_is_taken_in_few_turns_of_the_loop():
    server = Server(server_config(create_app(Settings(), ScriptedModel()), grace=1))
    connections = server.server_state.connections

    async def count_turns(listener):
        serving, turns = asyncio.create_task(server.serve([listener])), 0
        while len(connections) < 120:
            await asyncio.sleep(0)
            turns += bool(connections)
        sockets = [each.transport.get_extra_info("socket") for each in connections]
        assert all(each.getsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY) for each in sockets)
        server.should_exit = True
        await serving
        return turns

    with socket.create_server(("127.0.0.1", 0), backlog=128) as listener, ExitStack() as clients:
        for _ in range(120):
            clients.enter_context(socket.create_connection(listener.getsockname()))
        assert uvloop.run(count_turns(listener)) < 40
