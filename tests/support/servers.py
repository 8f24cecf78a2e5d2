"""Real servers on real sockets: the proxy in a thread or as a command, and Redis."""

import os
import shutil
import socket
import subprocess
import sys
import tempfile
import textwrap
import threading
import time
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

import httpx2
import pytest
import uvicorn
from prometheus_client.parser import text_string_to_metric_families

from guard_proxy.server.acceptor import Server
from guard_proxy.server.app import create_app
from guard_proxy.server.settings import Settings
from guard_proxy.server.workers import server_config

# A new connection each time, so that requests are spread over a server's workers.
_CLIENT = httpx2.Client(timeout=120, limits=httpx2.Limits(max_keepalive_connections=0))
# Without these, LiteLLM fetches the latest of each from its makers.
LITELLM_OFFLINE = {"LITELLM_MODE": "PRODUCTION"} | {
    f"LITELLM_LOCAL_{name}": "True"
    for name in ("MODEL_COST_MAP", "ANTHROPIC_BETA_HEADERS", "AUTOROUTER_PRESETS", "BLOG_POSTS", "POLICY_TEMPLATES")
}


class RunningProxy(str):
    """The base URL, without /v1. `context` is the server's own, and `policy_file` can be saved to reload it."""

    context = None
    policy_file = None


def wait_for(condition, seconds=60):
    """The first true value of `condition()`. The limit is generous: it is there to end a failing test."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"still not so after {seconds} s"
        time.sleep(0.02)
    return value


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def private_environment(folder):
    """Keeps the decision log and the redaction key out of the user's own folders."""
    return {f"XDG_{kind}_HOME": str(Path(folder, kind.lower())) for kind in ("DATA", "STATE", "CONFIG")}


def missing(what):
    """Skip the test, except in CI, where everything must be there."""
    (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(f"{what} is not installed")


def program(name):
    """The path of an outside program."""
    return shutil.which(name) or missing(name)


@contextmanager
def running_app(app, **options):
    """Serve any ASGI app from a thread, and give its base URL. `options` are uvicorn's."""
    config = uvicorn.Config(app, log_config=None, access_log=False, timeout_graceful_shutdown=1, **options)
    with _serving(uvicorn.Server(config)) as url:
        yield url


@contextmanager
def running_proxy(policy=None, model=None, env=None, **settings):
    """`policy` is YAML, the Path of a file, or None for the default. With no `model`, the real one is loaded.

    `env` holds while the server is built, and for its reloads. `settings` are further fields of Settings.
    """
    with tempfile.TemporaryDirectory() as folder:
        file = policy
        if isinstance(policy, str):
            file = Path(folder, "policy.yaml")
            file.write_text(textwrap.dedent(policy), encoding="utf-8")
        with mock.patch.dict(os.environ, private_environment(folder) | (env or {})):
            app = create_app(Settings(file, **settings), model)
        with _serving(Server(server_config(app, grace=1))) as url:
            proxy = RunningProxy(url)
            proxy.context, proxy.policy_file = app.state.context, file
            yield proxy


@contextmanager
def _serving(server):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        try:
            wait_for(lambda: server.started or not thread.is_alive())
            assert server.started, "the server did not start"
            yield url
        finally:
            server.should_exit = True
            thread.join(30)


@dataclass
class RunningProcess:
    process: subprocess.Popen
    port: int
    log: Path

    @property
    def url(self):
        return f"http://127.0.0.1:{self.port}"

    @property
    def output(self):
        return self.log.read_text(encoding="utf-8")


@contextmanager
def running_process(command, port, env=None):
    """A server in a process of its own, once it listens on `port`."""
    with tempfile.TemporaryDirectory() as folder, Path(folder, "output.txt").open("wb") as log:
        environment = os.environ | private_environment(folder) | {"TMPDIR": folder} | (env or {})
        process = subprocess.Popen(command, env=environment, stdout=log, stderr=subprocess.STDOUT)
        running = RunningProcess(process, port, Path(log.name))
        try:
            wait_for(lambda: is_listening(port) or process.poll() is not None, 600)
            assert process.poll() is None, running.output
            yield running
        finally:
            process.terminate()
            try:
                process.wait(30)
            finally:
                process.kill()


def serve_command(*arguments, env=None):
    """`guard-proxy serve`, as a context manager that gives a RunningProcess."""
    port = free_port()
    command = [sys.executable, "-m", "guard_proxy", "serve", "--port", str(port), *map(str, arguments)]
    return running_process(command, port, env)


@contextmanager
def running_redis(port=None):
    """A Redis of its own, which keeps nothing on disk. Gives its URL."""
    port = port or free_port()
    with running_process([program("redis-server"), "--bind", "127.0.0.1", "--port", str(port), "--save", ""], port):
        yield f"redis://127.0.0.1:{port}"


def chat(url, text="Hello", headers=None, **fields):
    """The raw reply to one chat message."""
    body = {"model": "asked", "messages": [{"role": "user", "content": text}], **fields}
    return _CLIENT.post(f"{url}/v1/chat/completions", json=body, headers=headers)


def metric(url, name, **labels):
    """The sum of the samples of this name that have these labels."""
    families = text_string_to_metric_families(_CLIENT.get(f"{url}/metrics").text)
    samples = (sample for family in families for sample in family.samples if sample.name == name)
    return sum(sample.value for sample in samples if labels.items() <= sample.labels.items())
