"""deploy/ and the Dockerfile, as far as they can be checked with no container engine and no cluster."""

import json
import os
import re
import subprocess
import sys

import httpx2
import kubernetes_validate
import pytest
import yaml

from tests.support.servers import free_port, program, serve_command, wait_for
from tests.support.sidecar import ROOT, examples, user

DOCKERFILE = (ROOT / "Dockerfile").read_text()
MANIFESTS = {
    f"{path.stem} {resource['kind']}": resource
    for path in sorted((ROOT / "deploy/kubernetes").iterdir())
    for resource in yaml.safe_load_all(path.read_text())
}
GATEWAY, WITH_SIDECAR = (MANIFESTS[f"{name} Deployment"]["spec"]["template"] for name in ("gateway", "sidecar"))
COMPOSED = yaml.safe_load((ROOT / "deploy/compose.yaml").read_text())["services"]["guard-proxy"]


@pytest.fixture
def prepared(tmp_path):
    """A copy of the project's folders, after the docs' steps up to starting Compose."""
    subprocess.run(["cp", "-r", ROOT / "deploy", ROOT / "policies", tmp_path], check=True)
    page = (ROOT / "docs/deployment.md").read_text()
    policy = re.search(r"```sh\n(.*?)```", page, re.DOTALL)[1]
    variables = examples("deployment.md", "Compose", "sh")[0].partition("docker compose")[0]
    subprocess.run(
        ["sh", "-ec", policy + variables], cwd=tmp_path, env=os.environ | {"OPENAI_API_KEY": "k"}, check=True
    )
    return tmp_path / "deploy"


def on_this_machine(arguments, **moved):
    """A container's arguments for `serve`, with its addresses and paths swapped for the test's."""
    command, *rest = arguments
    assert command == "serve"
    return [({"0.0.0.0": "127.0.0.1"} | moved).get(argument, argument) for argument in rest]


def exit_code(probe, port):
    python, *arguments = (argument.replace("8080", str(port)) for argument in probe)
    assert python == "python"
    return subprocess.run([sys.executable, *arguments], capture_output=True).returncode


@pytest.mark.parametrize("name", MANIFESTS)
@pytest.mark.parametrize("version", ["1.30", "1.37"])
def test_a_manifest_meets_the_schema(name, version):
    assert kubernetes_validate.validate(MANIFESTS[name], version, strict=True) == version


def test_the_schema_would_catch_a_misspelt_key():
    with pytest.raises(kubernetes_validate.ValidationError):
        kubernetes_validate.validate(MANIFESTS["gateway Service"] | {"spec": {"selecter": {}}}, "1.37", strict=True)


def test_the_manifests_agree_with_each_other_and_the_image():
    labels, deployment = GATEWAY["metadata"]["labels"], MANIFESTS["gateway Deployment"]
    assert MANIFESTS["gateway Service"]["spec"]["selector"] == labels
    assert MANIFESTS["gateway PodDisruptionBudget"]["spec"]["selector"] == deployment["spec"]["selector"]
    assert (
        MANIFESTS["gateway HorizontalPodAutoscaler"]["spec"]["scaleTargetRef"]["name"] == deployment["metadata"]["name"]
    )
    (container,) = GATEWAY["spec"]["containers"]
    assert f"\nUSER {GATEWAY['spec']['securityContext']['runAsUser']}\n" in DOCKERFILE
    assert f"\nEXPOSE {container['ports'][0]['containerPort']}\n" in DOCKERFILE
    pause = container["lifecycle"]["preStop"]["sleep"]["seconds"]
    assert pause + int(container["args"][-1]) < GATEWAY["spec"]["terminationGracePeriodSeconds"]


def test_the_image_copies_only_what_exists_and_is_not_ignored():
    kept = {line[1:] for line in (ROOT / ".dockerignore").read_text().split() if line.startswith("!")}
    copied = {
        name for line in re.findall(r"^COPY (?!--from)(.*)", DOCKERFILE, re.MULTILINE) for name in line.split()[:-1]
    }
    assert copied == kept and all((ROOT / name).exists() for name in copied)


def test_compose_accepts_its_file(prepared):
    command = [program("docker-compose"), "-f", prepared / "compose.yaml", "config"]
    service = yaml.safe_load(subprocess.check_output(command))["services"]["guard-proxy"]
    assert len(service["environment"]["GUARD_PROXY_KEY"]) == 48
    assert set(re.findall(r"\$\{(\w+)", (prepared / "replicas.yaml").read_text())) <= service["environment"].keys()


@pytest.mark.parametrize(
    "arguments", [COMPOSED["command"], GATEWAY["spec"]["containers"][0]["args"]], ids=["compose", "pod"]
)
def test_a_gateways_command_serves_the_shared_policy(prepared, upstream, shared_stores, logged, arguments):
    env = dict(line.split("=") for line in (prepared / ".env").read_text().split())
    moved = {"/etc/guard-proxy/policy.yaml": prepared / "policy/policy.yaml"}
    with serve_command(
        *on_this_machine(arguments, **moved), env=env | shared_stores | {"UPSTREAM_URL": upstream.url}
    ) as server:
        assert httpx2.get(f"{server.url}/healthz", timeout=120).status_code == 200
        body, key = {"model": "m", "messages": [user("What is 2+2?")]}, {"x-guard-key": env["GUARD_PROXY_KEY"]}
        reply = httpx2.post(f"{server.url}/v1/chat/completions", json=body, headers=key, timeout=120)
        assert reply.status_code == 200 and upstream.last.headers["authorization"] == "Bearer k"
        wait_for(lambda: logged([reply.headers["x-guard-decision-id"]]))


def test_the_sidecars_command_and_the_health_checks(upstream):
    (container,) = WITH_SIDECAR["spec"]["initContainers"]
    probes = [container["startupProbe"]["exec"]["command"], json.loads(re.search(r"    CMD (.*)", DOCKERFILE)[1])]
    with serve_command(*on_this_machine(container["args"], **{"https://api.openai.com/v1": upstream.url})) as server:
        assert [exit_code(probe, server.port) for probe in probes] == [0, 0]
        body, key = {"model": "m", "messages": [user("What is 2+2?")]}, {"authorization": "Bearer the-apps"}
        assert httpx2.post(f"{server.url}/v1/chat/completions", json=body, headers=key, timeout=120).status_code == 200
        assert upstream.last.headers["authorization"] == "Bearer the-apps"
    assert [exit_code(probe, free_port()) for probe in probes] == [1, 1]
