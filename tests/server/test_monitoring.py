import logging

import httpx2
import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from guard_proxy.errors import ModelUnavailable
from tests.support.scripted import ScriptedModel
from tests.support.servers import chat, metric, running_proxy
from tests.support.upstream import Raw, running_upstream

POLICY = "version: 1\nrules: [{name: attacks, when: jailbreak, action: block}]"
SCRIPT = {"evil": {"jailbreak": 0.99}, "odd": {"jailbreak": 0.5}}


class Broken(ScriptedModel):
    def read(self, segments, questions):
        raise ModelUnavailable("the model is out of order")


def test_metrics_and_one_line_for_each_decision_with_no_prompt_text(caplog):
    caplog.set_level(logging.INFO, "guard_proxy")
    with running_proxy(POLICY, ScriptedModel(SCRIPT)) as proxy:
        ids = [
            chat(proxy, f"{word} ana@example.com").headers["x-guard-decision-id"] for word in ("evil", "odd", "a", "a")
        ]
        assert [metric(proxy, "guard_decisions_total", action=name) for name in ("block", "flag", "allow")] == [1, 1, 2]
        assert metric(proxy, "guard_rules_fired_total", rule="attacks", outcome="abstained") == 1
        assert metric(proxy, "guard_abstentions_total") == 1
        assert [metric(proxy, f"guard_cache_{kind}_total") for kind in ("hits", "misses")] == [1, 3]
        assert metric(proxy, "guard_added_seconds_count") == 4
        assert metric(proxy, "guard_upstream_seconds_count", upstream="echo") == 3
        assert "example.com" not in httpx2.get(f"{proxy}/metrics").text + caplog.text
    lines = [record.getMessage() for record in caplog.records if record.name.startswith("guard_proxy")]
    assert [line.split("id=")[1] for line in lines] == ids
    assert lines[0].startswith("block") and "attacks (block)" in lines[0]
    assert "attacks (flag, unsure)  -> echo 200" in lines[1]


def test_a_failed_model_is_a_503_logged_as_an_error(caplog):
    with running_proxy(POLICY, Broken()) as proxy:
        reply = chat(proxy)
        assert metric(proxy, "guard_refusals_total", code="guard_unavailable") == 1
    assert (reply.status_code, reply.headers["retry-after"]) == (503, "1")
    assert [record.levelname for record in caplog.records if "out of order" in record.getMessage()] == ["ERROR"]


def test_a_malformed_request_is_counted_and_logged_without_its_words(caplog):
    with running_proxy(POLICY, ScriptedModel()) as proxy:
        httpx2.post(f"{proxy}/v1/chat/completions", content=b'{"ana@example.com": 1, "ana@example.com": 2}')
        httpx2.get(f"{proxy}/v1/ana@example.com")
        assert [metric(proxy, "guard_refusals_total", code=code) for code in ("invalid_request", "unknown_path")] == [
            1,
            1,
        ]
    assert caplog.messages == ["refused with 400: invalid_request", "refused with 404: unknown_path"]


def test_a_request_let_through_on_error_is_counted_and_logged_as_an_error(caplog):
    with running_proxy(f"{POLICY}\non_error: allow", Broken()) as proxy:
        assert chat(proxy).status_code == 200
        assert metric(proxy, "guard_unscreened_total") == 1
    assert [record.levelname for record in caplog.records if "UNSCREENED" in record.getMessage()] == ["ERROR"]


def test_a_rise_in_abstentions_shows_as_drift(caplog):
    with running_proxy(POLICY, ScriptedModel(SCRIPT)) as proxy:
        for _ in range(100):
            chat(proxy)
        assert metric(proxy, "guard_drift") == 0
        for _ in range(50):
            chat(proxy, "odd")
        assert (metric(proxy, "guard_drift"), metric(proxy, "guard_abstention_share")) == (1, pytest.approx(1 / 3))
    assert caplog.text.count("may have drifted") == 1


class Quoting(ScriptedModel):
    def read(self, segments, questions):
        raise ValueError(f"cannot read {segments[0].text}")


def traced_chat(model, headers=None):
    """The reply, what the upstream got, and what the collector got."""
    with running_upstream() as collector, running_upstream() as upstream:
        collector.script(Raw(b""))
        env = {
            "OTEL_EXPORTER_OTLP_ENDPOINT": collector.url.removesuffix("/v1"),
            "OTEL_EXPORTER_OTLP_COMPRESSION": "none",
        }
        with running_proxy(POLICY, model, env, upstream=upstream.url) as proxy:
            reply = chat(proxy, "odd ana@example.com", headers)
        return reply, upstream.requests, b"".join(request.body for request in collector.requests)


def test_a_models_error_that_quotes_the_prompt_reaches_no_span_log_or_client(caplog):
    reply, _, exported = traced_chat(Quoting())
    assert reply.status_code == 503 and b"guard.decide" in exported
    assert b"example.com" not in exported + reply.content + caplog.text.encode()


def test_spans_join_the_clients_trace_and_the_upstream_joins_ours():
    trace, parent = "a" * 32, "b" * 16
    reply, (forwarded,), exported = traced_chat(ScriptedModel(SCRIPT), {"traceparent": f"00-{trace}-{parent}-01"})
    resources = ExportTraceServiceRequest.FromString(exported).resource_spans
    spans = {span.name: span for resource in resources for scope in resource.scope_spans for span in scope.spans}
    request = spans["POST /v1/chat/completions"]
    assert (request.trace_id.hex(), request.parent_span_id.hex()) == (trace, parent)
    assert spans["guard.decide"].parent_span_id == request.span_id
    assert forwarded.headers["traceparent"] == f"00-{trace}-{request.span_id.hex()}-01"
    attributes = {each.key: each.value.string_value for each in request.attributes}
    assert (attributes["guard.action"], attributes["guard.id"]) == ("flag", reply.headers["x-guard-decision-id"])
    assert b"example.com" not in exported


@pytest.mark.parametrize(
    ("method", "path", "status", "hint"),
    [
        ("POST", "/v1/batches", 404, "cannot screen"),
        ("GET", "/v1/responses/resp_1", 404, "cannot screen"),
        ("POST", "/v1/files", 404, "cannot screen"),
        ("POST", "/v1/messages/batches", 404, "cannot screen"),
        ("POST", "/chat/completions", 404, "end the client's base URL with /v1"),
        ("GET", "/", 404, "console is at /console"),
        ("GET", "/v1", 404, "guard-proxy is running"),
        ("POST", "/v1/v1/messages", 404, "take the /v1 off"),
        ("GET", "/v1/chat/completions", 405, "does not take GET"),
    ],
)
def test_a_path_that_we_cannot_screen_is_never_forwarded(method, path, status, hint):
    with running_upstream() as upstream, running_proxy("version: 1", ScriptedModel(), upstream=upstream.url) as proxy:
        reply = httpx2.request(method, proxy + path, json={})
        assert (reply.status_code, upstream.requests) == (status, [])
    assert hint in reply.json()["error"]["message"]
