"""`guard-proxy serve` as a user runs it: real processes, real signals and the real model."""

import asyncio
import json
import os
import re
import shlex
import signal
import socket
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import httpx2
import pytest
from starlette.applications import Starlette
from starlette.responses import StreamingResponse
from starlette.routing import Route

from guard_proxy.cli import main
from tests.support.servers import chat, is_listening, metric, running_app, serve_command, wait_for

BLOCKING = """
version: 1
keys: {{free: free-key, rated: {{key: rated-key, requests_per_minute: 1}}}}
rules: [{{name: word, when: matches("{}"), action: block}}]
"""
FREE = {"x-guard-key": "free-key"}


@pytest.fixture
def held_upstream():
    """Streams one event, and the rest once it is released."""
    release = threading.Event()

    async def events():
        yield b'data: {"choices": [{"index": 0, "delta": {"content": "Hel"}}]}\n\n'
        await asyncio.to_thread(release.wait, 120)
        yield b'data: {"choices": [{"index": 0, "delta": {"content": "lo"}, "finish_reason": "stop"}]}\n\n'
        yield b"data: [DONE]\n\n"

    async def answer(request):
        return StreamingResponse(events(), media_type="text/event-stream")

    with running_app(Starlette(routes=[Route("/v1/chat/completions", answer, methods=["POST"])])) as url:
        yield url, release
        release.set()


def decisions(server):
    lines = [json.loads(line) for line in server.output.split("\n")[:-1]]
    return {line["id"]: line for line in lines if line.get("event") == "decision"}


def answers_by_worker(server, text):
    """The status that each of the two workers gives this text."""

    def from_both():
        with ThreadPoolExecutor(8) as clients:
            replies = list(clients.map(lambda _: chat(server.url, text, FREE), range(16)))
        ids = {reply.headers["x-guard-decision-id"] for reply in replies}
        wait_for(lambda: ids <= decisions(server).keys())
        statuses.update({line["pid"]: line["status"] for id, line in decisions(server).items() if id in ids})
        return len(statuses) == 2

    statuses = {}
    wait_for(from_both)
    return statuses


def test_it_says_what_it_loaded_and_the_request_to_try_is_blocked():
    with serve_command() as server:
        banner = wait_for(lambda: "-d '" in server.output and server.output)
        assert f"listening on {server.url}" in banner and "the default policy" in banner and "echo" in banner
        curl = shlex.split(banner[banner.index("curl") :].replace("\\\n", ""))
        reply = httpx2.post(curl[2], content=curl[curl.index("-d") + 1], timeout=120)
        assert (reply.status_code, reply.json()["error"]["code"]) == (400, "content_filter")
        server.process.send_signal(signal.SIGINT)
        assert server.process.wait(60) == 0
        (line,) = server.output.removeprefix(banner).splitlines()
    assert re.fullmatch(rf"\d\d:\d\d:\d\d block .* ms .* id={reply.headers['x-guard-decision-id']}", line)


@pytest.mark.parametrize("workers", [1, 2])
def test_sigterm_lets_a_stream_finish_and_takes_no_new_one(held_upstream, workers):
    url, release = held_upstream
    body = {"model": "m", "stream": True, "messages": [{"role": "user", "content": "Hello"}]}
    with serve_command("--upstream", url, "--workers", workers) as server:
        with httpx2.stream("POST", f"{server.url}/v1/chat/completions", json=body, timeout=120) as reply:
            server.process.terminate()
            wait_for(lambda: not is_listening(server.port))
            release.set()
            assert reply.read().endswith(b'"stop"}]}\n\ndata: [DONE]\n\n')
        assert server.process.wait(60) == 0
        assert reply.headers["x-guard-decision-id"] in server.output


def test_workers_share_rates_metrics_and_reloads_and_a_killed_one_is_replaced(tmp_path):
    policy = tmp_path / "policy.yaml"
    policy.write_text(BLOCKING.format("apple"))
    with serve_command("--policy", policy, "--workers", 2, "--log-format", "json") as server:
        wait_for(lambda: metric(server.url, "guard_workers") == 2)
        assert set(answers_by_worker(server, "apple").values()) == {400}
        assert metric(server.url, "guard_decisions_total", action="block") == len(decisions(server))
        with ThreadPoolExecutor(8) as clients:
            rated = clients.map(
                lambda _: chat(server.url, "Hello", {"x-guard-key": "rated-key"}).status_code, range(24)
            )
            assert sorted(rated) == [200] + [429] * 23

        policy.write_text(BLOCKING.format("melon"))
        wait_for(lambda: metric(server.url, "guard_policy_reloads_total", result="taken") == 2)
        before = answers_by_worker(server, "melon")
        assert set(before.values()) == {400}

        # The new worker finds a broken policy on disk, and must take the one that is in force.
        policy.write_text("version: 1\nrulez: []")
        wait_for(lambda: metric(server.url, "guard_policy_reloads_total", result="refused") == 2)
        wait_for(lambda: server.output.count("is refused") == 2)
        counted = metric(server.url, "guard_decisions_total")
        # Stopped first, so that it dies with a health check unanswered.
        os.kill(min(before), signal.SIGSTOP)
        time.sleep(1)
        os.kill(min(before), signal.SIGKILL)
        wait_for(lambda: "starting another" in server.output, 30)
        wait_for(lambda: server.output.count("is refused") == 3)
        wait_for(lambda: metric(server.url, "guard_workers") == 2)
        assert metric(server.url, "guard_decisions_total") == counted
        after = answers_by_worker(server, "melon")
        assert (after.keys() & before.keys(), set(after.values())) == ({max(before)}, {400})

        server.process.kill()
        assert wait_for(lambda: not is_listening(server.port))


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ([], "the port is in use"),
        (["--port", "0", "--upstream", "localhost:11434"], "starts with http://"),
        (["--port", "0", "--policy", "no-such.yaml"], "no-such.yaml: cannot read"),
        (["--port", "0", "--policy", "no-such.yaml", "--workers", "2"], "no-such.yaml: cannot read"),
    ],
)
def test_a_mistake_is_one_line_that_names_the_cause(arguments, cause, capsys, monkeypatch):
    monkeypatch.setattr("guard_proxy.server.workers.configure_logging", lambda log_format: None)
    with socket.create_server(("127.0.0.1", 0)) as busy:
        assert main(["serve", "--port", str(busy.getsockname()[1]), *arguments]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert cause in line


def test_a_first_start_with_no_network_says_what_to_do(tmp_path):
    # Told that it is offline, the hub's client leaves out half a minute of retries.
    empty = {"HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": str(tmp_path / "hub"), "GUARD_PROXY_CACHE": str(tmp_path / "built")}
    command = [sys.executable, "-m", "guard_proxy", "serve", "--port", "0"]
    done = subprocess.run(command, env=os.environ | empty, capture_output=True, text=True, timeout=120)
    assert done.returncode == 2
    assert "The first start needs the network" in done.stderr
    assert "Traceback" not in done.stderr
