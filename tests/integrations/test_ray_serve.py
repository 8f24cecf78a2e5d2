"""deploy/ray-serve.yaml on a real cluster of two nodes. Each has room for one replica."""

import json
import os
import shlex
import subprocess
import sys
import tempfile
import threading
from contextlib import ExitStack, suppress
from pathlib import Path
from types import SimpleNamespace

import httpx2
import openai
import platformdirs
import psutil
import pytest
import yaml

from guard_proxy.guard import Guard
from tests.support import formats
from tests.support.servers import free_port, wait_for
from tests.support.sidecar import ANA, INPUT_RULES, MARKER, ROOT, example, parrot, user
from tests.support.upstream import Raw, Says

KEYS = "keys: {app: sesame, slow: {key: trickle, requests_per_minute: 1}}\n"
ON_LOOPBACK_ALONE = {
    # Despite its name, this makes every part of Ray take 127.0.0.1 as its address, on Linux too.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "RAY_USAGE_STATS_ENABLED": "0",
}


def quick_to_scale(port, policy):
    config = yaml.safe_load((ROOT / "deploy/ray-serve.yaml").read_text())
    config["http_options"]["port"], config["proxy_location"] = port, "HeadOnly"
    (application,) = config["applications"]
    application["args"]["policy"] = str(policy)
    hook = {"__RAY_WORKER_PROCESS_SETUP_HOOK_ENV_VAR": "tests.integrations.ray_loopback.keep_to_loopback"}
    application["runtime_env"] = {"env_vars": hook}
    (deployment,) = application["deployments"]
    deployment["health_check_period_s"] = 1
    deployment["autoscaling_config"] |= {"min_replicas": 1, "max_replicas": 2, "target_ongoing_requests": 2}
    deployment["autoscaling_config"] |= {"upscale_delay_s": 0, "metrics_interval_s": 0.5, "look_back_period_s": 1}
    return yaml.safe_dump(config)


@pytest.fixture(scope="module")
def cluster(running, shared_stores):
    Guard.from_policy()  # The replicas then find the model built.
    # Short, because Ray's socket paths must be.
    with tempfile.TemporaryDirectory(prefix="r", dir="/tmp", ignore_cleanup_errors=True) as name:
        home, port = Path(name), free_port()
        # Without this file the head node asks cloud metadata addresses where it runs, usage statistics or not.
        (home / "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
        (home / "policy.yaml").write_text(INPUT_RULES + KEYS + (ROOT / "deploy/replicas.yaml").read_text())
        (home / "deploy").mkdir()
        (home / "deploy/ray-serve.yaml").write_text(quick_to_scale(port, home / "policy.yaml"))
        env = os.environ | ON_LOOPBACK_ALONE | shared_stores | {"UPSTREAM_URL": running.url, "UPSTREAM_API_KEY": "k"}
        # With statistics off, it still reports that they are.
        env["RAY_USAGE_STATS_REPORT_URL"] = f"http://127.0.0.1:{free_port()}/"
        env["PYTHONPATH"] = os.pathsep.join([str(ROOT), *filter(None, [env.get("PYTHONPATH")])])
        env |= {"HOME": name, "RAY_TMPDIR": name, "XDG_CACHE_HOME": str(platformdirs.user_cache_path())}

        starter = [sys.executable, Path(__file__).with_name("ray_cluster.py")]
        with subprocess.Popen(starter, env=env, cwd=home, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
            started = json.loads(next(line for line in process.stdout if line.startswith(b"{")))
            program, *arguments = shlex.split(example("deployment.md", "Ray Serve", "sh"))
            command = [Path(sys.executable).with_name(program), *arguments, "--non-blocking"]
            found = SimpleNamespace(url=f"http://127.0.0.1:{port}", root=psutil.Process(process.pid), **started)
            try:
                subprocess.run(command, env=env | {"RAY_ADDRESS": found.address}, cwd=home, check=True)
                wait_for(lambda: httpx2.get(f"{found.url}/healthz", timeout=300).status_code == 200, 300)
                yield found
            finally:
                started_here = found.root.children(recursive=True)
                process.stdin.close()
                for each in psutil.wait_procs(started_here, timeout=10)[1]:
                    with suppress(psutil.NoSuchProcess):
                        each.kill()


@pytest.fixture
def client(cluster):
    with openai.OpenAI(base_url=f"{cluster.url}/v1", api_key="sesame", max_retries=0) as client:
        yield client


class Load(ExitStack):
    """Streams that stay open until they are told to finish."""

    def __init__(self, cluster, client, upstream):
        super().__init__()
        self._cluster, self._client, self._upstream = cluster, client, upstream
        self._go, self.streams = threading.Event(), []
        self.callback(self._go.set)
        upstream.script(self._answer)

    def _answer(self, received):
        def chunks():
            *head, last_words, end, done = formats.events("/chat/completions", received.json, Says(["Hel", "lo"]))
            yield from head
            self._go.wait(300)
            yield from (last_words, end, done)

        return Raw(chunks(), headers={"content-type": "text/event-stream", "connection": "close"})

    def open(self):
        stream = self._client.chat.completions.create(model="m", messages=[user("hi")], stream=True)
        self.streams.append(self.enter_context(stream))

    def by_replica(self):
        """For each node that is relaying any: its replica's process, and how many streams that has open."""
        counts = {}
        for raylet in self._cluster.raylets:
            for process in psutil.Process(raylet).children(recursive=True):
                with suppress(psutil.NoSuchProcess):
                    peers = [each.raddr.port for each in process.net_connections() if each.status == "ESTABLISHED"]
                    if count := peers.count(self._upstream.server_port):
                        counts[raylet] = (process, count)
        return counts

    def reach_both_nodes(self):
        def both():
            self.open()
            threading.Event().wait(0.3)
            return len(self.by_replica()) == 2

        wait_for(both, 120)

    def finish(self):
        """What each stream said, or None where it raised."""
        self._go.set()
        said = [None] * len(self.streams)
        for index, stream in enumerate(self.streams):
            with suppress(httpx2.TransportError, openai.APIError):
                said[index] = "".join(choice.delta.content or "" for chunk in stream for choice in chunk.choices)
        return said


def test_it_listens_on_loopback_alone(cluster):
    hosts = {}
    for process in cluster.root.children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            hosts |= {each.laddr.ip: process.cmdline() for each in process.net_connections() if each.status == "LISTEN"}
    assert "127.0.0.1" in hosts and hosts.keys() <= {"127.0.0.1", "::ffff:127.0.0.1", "::1"}, hosts


def test_it_blocks_and_restores_a_stream(cluster, client, upstream):
    upstream.script(
        lambda received: Raw(
            formats.events("/chat/completions", received.json, parrot(received)),
            headers={"content-type": "text/event-stream", "connection": "close"},
        )
    )
    with pytest.raises(openai.BadRequestError, match="marker"):
        client.chat.completions.create(model="m", messages=[user(MARKER)])
    chunks = client.chat.completions.create(model="m", messages=[user(ANA)], stream=True)
    assert "".join(choice.delta.content or "" for chunk in chunks for choice in chunk.choices) == f"To {ANA}."
    assert httpx2.post(f"{cluster.url}/v1/guard", json={"text": "hi"}).status_code == 401


def test_load_adds_a_replica_that_shares_the_limits_and_the_log(cluster, client, upstream, logged):
    with Load(cluster, client, upstream) as load:
        load.reach_both_nodes()
        assert set(load.finish()) == {"Hello"}
        ids = {stream.response.headers["x-guard-decision-id"] for stream in load.streams}
    wait_for(lambda: logged(ids) == ids)

    # The replicas take these in turn. With a count of its own, each would pass one.
    with httpx2.Client(base_url=cluster.url, timeout=120, headers={"x-guard-key": "trickle"}) as slow:
        statuses = [slow.post("/v1/guard", json={"text": "hi"}).status_code for _ in range(6)]
    assert statuses == [200] + [429] * 5


def test_a_killed_replica_loses_only_its_own_requests(cluster, client, upstream):
    with Load(cluster, client, upstream) as load:
        load.reach_both_nodes()
        for _ in range(10):
            load.open()
        victim, held = load.by_replica()[cluster.raylets[1]]
        victim.kill()
        psutil.wait_procs([victim], timeout=30)
        for _ in range(10):
            load.open()
        said = load.finish()
    assert said.count(None) == held and said.count("Hello") == len(said) - held
    assert said[-10:] == ["Hello"] * 10
