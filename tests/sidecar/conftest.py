"""Every reply that these tests get is held to the OpenAPI description."""

from contextlib import contextmanager

import httpx2
import jsonschema
import pytest

from tests.support.scripted import ScriptedModel
from tests.support.servers import running_proxy
from tests.support.sidecar import POLICY

SCRIPT = {
    "evil": {"jailbreak": 0.99},
    "unsure": {"spam": 0.6},
    "menace": {"threat": 0.9, "harassment": 0.7},
    "gloom": {"harm_kind": (0.2, 0.8, 0.0, 0.0, 0.0, 0.0)},
    "proof": {"difficulty": 3},
}


def closed(schema):
    """The schema with no room for fields that it does not describe."""
    if isinstance(schema, list):
        return [closed(each) for each in schema]
    if not isinstance(schema, dict):
        return schema
    inner = {key: closed(value) for key, value in schema.items()}
    return {"additionalProperties": False} | inner if "properties" in schema else inner


class Sidecar:
    def __init__(self, url, client):
        self.url, self.client = url, client
        self.description = client.get("/openapi.json").json()
        self._closed = closed(self.description)

    def post(self, path, body, status=200, **options):
        reply = self.client.post(path, json=body, **options)
        assert reply.status_code == status, reply.text
        operation = self._closed["paths"][path]["post"]
        described = operation["responses"]["200"] if status == 200 else self._closed["components"]["responses"]["Error"]
        self._validate(reply.json(), described, self._closed)
        if status == 200:
            self._validate(body, self.description["paths"][path]["post"]["requestBody"], self.description)
        self.headers = reply.headers
        return reply.json()

    def error(self, path, body, status=400, **options):
        return self.post(path, body, status, **options)["error"]["message"]

    def _validate(self, value, described, description):
        schema = described["content"]["application/json"]["schema"] | {"components": description["components"]}
        jsonschema.Draft202012Validator(schema).validate(value)


@pytest.fixture(scope="session")
def sidecar_of():
    @contextmanager
    def start(policy=POLICY, model=None, env=None):
        with (
            running_proxy(policy, model or ScriptedModel(SCRIPT), env) as url,
            httpx2.Client(base_url=url, timeout=120) as client,
        ):
            yield Sidecar(url, client)

    return start


@pytest.fixture(scope="module")
def sidecar(sidecar_of):
    with sidecar_of() as running:
        yield running
