"""guard-proxy, its peers and the mock upstream, each in a process on loopback and held to one core."""

import json
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import psutil
import yaml

from benchmarks.harness.clock import CLIENT_CORE, SERVER_CORE
from guard_proxy.policy.load import DEFAULT_POLICY
from tests.support.servers import LITELLM_OFFLINE, free_port, running_process

ROOT = Path(__file__).parents[2]
OURS, LITELLM, PORTKEY, BARE = "guard-proxy", "LiteLLM", "Portkey", "Bare stack"
_KEY = "sk-only-for-this-benchmark-0123456789abcdef"
_LITELLM = ROOT / ".venv/litellm-proxy/bin/litellm"
_PORTKEY = ROOT / "benchmarks/portkey"
_GATEWAY = _PORTKEY / "node_modules/@portkey-ai/gateway"


@dataclass(frozen=True)
class Server:
    url: str
    process: psutil.Process
    headers: Mapping[str, str] = field(default_factory=dict)
    """What a client must send."""
    policy_file: Path | None = None

    @property
    def megabytes(self) -> float:
        return float(self.process.memory_info().rss) / 1e6


def policy(*rules: Mapping[str, Any], **settings: Any) -> dict[str, Any]:
    """The default policy, with more rules and other settings."""
    default = yaml.safe_load(DEFAULT_POLICY.read_text(encoding="utf-8"))
    return {"version": 1, "rules": [*default["rules"], *rules], **settings}


def pinned(core: int, *command: object) -> list[str]:
    return ["taskset", "--cpu-list", str(core), *map(str, command)]


@contextmanager
def _started(core: int, port: int, *command: object, **env: str) -> Iterator[Server]:
    with running_process(pinned(core, *command), port, env) as running:
        yield Server(running.url, psutil.Process(running.process.pid))


def mock_upstream() -> AbstractContextManager[Server]:
    port = free_port()
    return _started(CLIENT_CORE, port, sys.executable, "-m", "benchmarks.harness.upstream", port)


def bare(upstream: Server) -> AbstractContextManager[Server]:
    port = free_port()
    return _started(SERVER_CORE, port, sys.executable, "-m", "benchmarks.harness.bare", port, upstream.url)


@contextmanager
def ours(
    upstream: Server, given: Mapping[str, Any] | None = None, workers: int = 1, **bounds: float
) -> Iterator[Server]:
    """`guard-proxy serve`, with its log, metrics and log lines on. `bounds` are settings of the upstream."""
    port, mock = free_port(), {"url": f"{upstream.url}/v1", "dialect": "any", **bounds}
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "policy.yaml")
        file.write_text(yaml.safe_dump({**(given or policy()), "upstreams": {"mock": mock}}), encoding="utf-8")
        options = ("--policy", file, "--port", port, "--workers", workers, "--grace", 1)
        with _started(SERVER_CORE, port, sys.executable, "-m", "guard_proxy", "serve", *options) as server:
            yield replace(server, policy_file=file)


@contextmanager
def litellm(upstream: Server) -> Iterator[Server]:
    """With no guardrail, database or callback, and at its quietest log level."""
    port, target = free_port(), {"model": "openai/mock", "api_base": f"{upstream.url}/v1", "api_key": "none"}
    config = {
        "model_list": [{"model_name": "mock", "litellm_params": target}],
        "general_settings": {"master_key": _KEY},
    }
    with tempfile.TemporaryDirectory() as folder:
        (file := Path(folder, "config.yaml")).write_text(yaml.safe_dump(config), encoding="utf-8")
        options = ("--config", file, "--host", "127.0.0.1", "--port", port)
        with _started(SERVER_CORE, port, _LITELLM, *options, **LITELLM_OFFLINE, LITELLM_LOG="ERROR") as server:
            yield replace(server, headers={"authorization": f"Bearer {_KEY}"})


@contextmanager
def portkey(upstream: Server) -> Iterator[Server]:
    """With no guardrail. It has no telemetry, and calls only the host that a request names."""
    port, headers = free_port(), {"x-portkey-provider": "openai", "x-portkey-custom-host": f"{upstream.url}/v1"}
    command = ("node", "--import", _PORTKEY / "loopback.js", _GATEWAY / "build/start-server.js")
    with _started(SERVER_CORE, port, *command, "--headless", f"--port={port}", NODE_ENV="production") as server:
        yield replace(server, headers={**headers, "authorization": f"Bearer {_KEY}"})


def install_peers() -> str:
    """Those that are missing. Gives their versions."""
    if not _LITELLM.exists():
        subprocess.run([ROOT / "tests/integrations/install-litellm-proxy"], check=True)
    if not _GATEWAY.exists():
        subprocess.run(["npm", "ci", "--silent", "--ignore-scripts", "--no-audit"], cwd=_PORTKEY, check=True)
    installed = next(_LITELLM.parents[1].glob("lib/*/site-packages/litellm-*.dist-info"))
    gateway = json.loads((_GATEWAY / "package.json").read_bytes())
    return f"LiteLLM {installed.stem.partition('-')[2]} and Portkey's gateway {gateway['version']}"
