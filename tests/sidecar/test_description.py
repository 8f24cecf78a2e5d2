"""The OpenAPI description and the docs' examples. conftest.py holds every reply to the description."""

import json
import subprocess

import pytest
from openapi_spec_validator import validate

from guard_proxy.server.sidecar.guard import Check
from guard_proxy.server.sidecar.litellm_inputs import Inputs
from guard_proxy.server.sidecar.routes import routes
from tests.support.servers import program
from tests.support.sidecar import ANA, examples

USUAL_URL = "http://127.0.0.1:8080"


def test_it_is_valid_and_has_every_route(sidecar):
    validate(sidecar.description)
    served = {route.path for route in routes(sidecar.url.context)}
    assert sidecar.description["paths"].keys() == served - {"/openapi.json"} | {"/healthz"}
    health = sidecar.description["paths"]["/healthz"]["get"]["responses"]["200"]["content"]["application/json"]
    assert sidecar.client.get("/healthz").json().keys() == health["schema"]["properties"].keys()


@pytest.mark.parametrize(("name", "model"), [("Check", Check), ("LiteLLMInputs", Inputs)])
def test_it_lists_the_fields_that_are_read(sidecar, name, model):
    assert sidecar.description["components"]["schemas"][name]["properties"].keys() == model.model_fields.keys()


@pytest.mark.parametrize(("heading", "printed"), [("/v1/guard", f"Done: Write to {ANA}"), ("/v1/moderations", "False")])
def test_the_python_examples(sidecar, capsys, heading, printed):
    (code,) = examples("sidecar.md", heading, "python")
    exec(code.replace(USUAL_URL, sidecar.url), {})
    assert capsys.readouterr().out.strip() == printed


def test_the_curl_examples(sidecar):
    program("curl")
    commands = [*examples("sidecar.md", "/v1/guard", "sh"), *examples("sidecar.md", "/v1/systemone", "sh")]
    one, batch, asked = (
        json.loads(subprocess.check_output(c.replace(USUAL_URL, sidecar.url), shell=True)) for c in commands
    )
    assert one["action"] == "redact" and len(batch["results"]) == 2 and asked["answers"]["spam"]["noul"] < 0.5
