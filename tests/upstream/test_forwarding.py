import gzip
import json
import socket
import subprocess
import threading
from contextlib import contextmanager

import anthropic
import httpx2
import openai
import pytest
from starlette.responses import PlainTextResponse

from tests.support.scripted import ScriptedModel
from tests.support.servers import chat, free_port, metric, program, running_app, running_proxy, wait_for
from tests.support.upstream import Hang, Raw, Says, running_upstream

HELLO = [{"role": "user", "content": "Hello"}]
BUSY = Raw(b'{"error": {"message": "busy"}}', 503)


@pytest.fixture(scope="module")
def mocks():
    with running_upstream() as first, running_upstream() as second, running_upstream() as third:
        yield first, second, third


@pytest.fixture
def first(mocks):
    for mock in mocks:
        mock.script()
    return mocks[0]


@pytest.fixture
def second(mocks, first):
    return mocks[1]


def proxy_for(**upstreams):
    return running_proxy(json.dumps({"version": 1, "log": False, "upstreams": upstreams}), ScriptedModel())


@contextmanager
def raw_server(*pieces):
    """Answers one connection with these bytes."""

    def answer():
        with listener.accept()[0] as connection:
            connection.recv(65536)
            for piece in pieces:
                connection.sendall(piece)

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=answer, daemon=True).start()
        yield f"http://127.0.0.1:{listener.getsockname()[1]}"


def test_headers_going_up(first):
    sent = {
        "authorization": "Bearer clients-own",
        "x-api-key": "clients-own",
        "openai-organization": "org-of-the-client",
        "cookie": "session=1",
        "connection": "x-hop",
        "x-hop": "1",
        "proxy-authorization": "Basic abc",
        "x-guard-key": "ours",
        "content-type": "application/json; charset=utf-16",
        "openai-beta": "assistants=v2",
        "traceparent": "00-" + "a" * 32 + "-" + "b" * 16 + "-01",
        "x-title": "Café".encode(),
    }
    with proxy_for(a={"url": first.url, "api_key": "sk-held\n", "headers": {"X-Team": "blue"}}) as proxy:
        assert chat(proxy, headers=sent).status_code == 200
    got = first.last.headers
    assert not got.keys() & {
        "x-api-key",
        "openai-organization",
        "cookie",
        "x-hop",
        "proxy-authorization",
        "x-guard-key",
    }
    assert (got["authorization"], got["x-team"], got["content-type"]) == ("Bearer sk-held", "blue", "application/json")
    assert (got["openai-beta"], got["traceparent"]) == (sent["openai-beta"], sent["traceparent"])
    assert got["x-title"].encode("latin-1") == sent["x-title"]
    assert got["host"] == f"127.0.0.1:{first.server_port}"


def test_a_header_that_is_sent_twice_keeps_both_values(first):
    with proxy_for(a={"url": first.url}) as proxy:
        chat(proxy, headers=[("anthropic-beta", "one"), ("anthropic-beta", "two")])
    assert first.last.headers["anthropic-beta"] == "one, two"


def test_headers_coming_down_match_the_bytes_and_no_cookie_is_kept(first):
    kept = {"retry-after": "7", "x-request-id": "r1", "x-ratelimit-remaining-tokens": "0", "x-should-retry": "true"}
    dropped = {"content-encoding": "gzip", "etag": "x", "set-cookie": "a=1", "x-odd": "a\x01b"}
    first.script(Raw(gzip.compress(b'{"error": "slow down"}'), 429, kept | dropped))
    with proxy_for(a={"url": first.url.replace("127.0.0.1", "localhost")}) as proxy:
        chat(proxy)
        reply = chat(proxy)
    assert (reply.status_code, reply.content) == (429, b'{"error": "slow down"}')
    assert kept.items() <= dict(reply.headers).items()
    assert not dropped.keys() & reply.headers.keys()
    assert "cookie" not in first.last.headers


def test_only_the_model_changes(first):
    extra = {"top_k": 2**70, "cache_control": {"type": "ephemeral"}}
    with proxy_for(a={"url": first.url, "model": "ours"}) as proxy:
        chat(proxy, **extra)
    assert first.last.json == {"model": "ours", "messages": HELLO, **extra}


@pytest.mark.parametrize(
    ("base", "path", "reached"),
    [
        ("", "/v1/chat/completions", "/v1/chat/completions"),
        ("/v1/", "/v1/chat/completions", "/v1/chat/completions"),
        ("/openai/gpt?api-version=1", "/v1/chat/completions?a=%2F", "/openai/gpt/chat/completions?api-version=1&a=%2F"),
        ("/v1", "/v1/messages?beta=true", "/v1/messages?beta=true"),
        ("/anthropic", "/v1/messages", "/anthropic/v1/messages"),
    ],
)
def test_a_base_url_means_what_it_means_to_an_sdk(first, base, path, reached):
    first.script(Raw(b"{}"))
    with proxy_for(a={"url": first.url.removesuffix("/v1") + base, "dialect": "any"}) as proxy:
        httpx2.post(proxy + path, json={"model": "m", "messages": HELLO})
    assert first.last.path == reached


def test_another_dialect_is_refused_and_ones_own_gets_its_kind_of_key(first):
    with proxy_for(claude={"url": first.url, "dialect": "anthropic", "api_key": "sk-held"}) as proxy:
        refused = chat(proxy)
        assert (refused.status_code, first.requests) == (400, [])
        assert '"claude" speaks the anthropic dialect' in refused.json()["error"]["message"]
        anthropic.Anthropic(base_url=proxy, api_key="x").messages.create(model="m", max_tokens=5, messages=HELLO)
    assert (first.last.headers["x-api-key"], first.last.headers.get("authorization")) == ("sk-held", None)


@pytest.mark.parametrize(
    "failure",
    [BUSY, Raw(b"{}", 429), Hang(), Raw([], end="reset"), Raw([], end="hang")],
    ids=["5xx", "429", "no headers", "reset before the first byte", "silence before the first byte"],
)
def test_a_failure_before_the_first_byte_falls_back(first, second, failure):
    first.script(failure)
    a = {"url": first.url, "api_key": "sk-a", "timeout": 0.2, "fallback": "b"}
    with proxy_for(a=a, b={"url": second.url, "model": "small"}) as proxy:
        reply = chat(proxy, stream=True)
        assert metric(proxy, "guard_upstream_failures_total", upstream="a") == 1
    assert (reply.status_code, reply.headers["x-guard-upstream"]) == (200, "b")
    assert reply.text.endswith("data: [DONE]\n\n")
    assert (second.last.json["model"], second.last.headers.get("authorization")) == ("small", None)


def test_a_clients_mistake_and_a_death_mid_stream_do_not_fall_back(first, second):
    first.script(Raw(b"{}", 400))
    with proxy_for(a={"url": first.url, "fallback": ["b"]}, b={"url": second.url}) as proxy:
        assert chat(proxy).status_code == 400
        first.script(Says(["a", "b", "c"], keep=2))
        client = openai.OpenAI(base_url=f"{proxy}/v1", api_key="x")
        with pytest.raises(openai.APIError, match='"a"'):
            list(client.chat.completions.create(model="m", messages=HELLO, stream=True))
    assert second.requests == []


def test_fallback_is_not_transitive_and_skips_other_dialects(mocks, first, second):
    second.script(BUSY)
    upstreams = {
        "a": {"url": f"http://127.0.0.1:{free_port()}", "fallback": ["claude", "b"]},
        "b": {"url": second.url, "fallback": ["cloud"]},
        "claude": {"url": first.url, "dialect": "anthropic"},
        "cloud": {"url": mocks[2].url},
    }
    with proxy_for(**upstreams) as proxy:
        reply = chat(proxy)
    assert (reply.status_code, reply.content, reply.headers["x-guard-upstream"]) == (503, BUSY.body, "b")
    assert first.requests == mocks[2].requests == []


def test_an_upstream_that_keeps_failing_is_rested_but_stays_the_last_resort(first, second):
    first.script(BUSY)
    with proxy_for(a={"url": first.url, "fallback": ["b"], "rest_seconds": 600}, b={"url": second.url}) as proxy:
        assert [chat(proxy).status_code for _ in range(6)] == [200] * 6
        assert (len(first.requests), metric(proxy, "guard_upstream_resting", upstream="a")) == (3, 1)
        first.script()
        second.script(BUSY)
        assert chat(proxy).headers["x-guard-upstream"] == "a"
        assert metric(proxy, "guard_upstream_resting", upstream="a") == 0


def test_a_rest_ends(first, second):
    first.script(BUSY, "Back.")
    a = {"url": first.url, "fallback": ["b"], "rest_after": 1, "rest_seconds": 0.1}
    with proxy_for(a=a, b={"url": second.url}) as proxy:
        assert chat(proxy).headers["x-guard-upstream"] == "b"
        assert wait_for(lambda: chat(proxy).headers["x-guard-upstream"] == "a")


def test_one_clients_spent_quota_rests_nothing(first, second):
    first.script(Raw(b"{}", 429))
    with proxy_for(a={"url": first.url, "forward_key": True, "fallback": ["b"]}, b={"url": second.url}) as proxy:
        for _ in range(5):
            chat(proxy, headers={"authorization": "Bearer spent"})
    assert len(first.requests) == 5
    assert "authorization" not in second.last.headers


@pytest.mark.parametrize(
    ("answer", "options", "status", "cause"),
    [
        (Hang(), {"timeout": 0.1}, 504, "timed out"),
        (Raw([b"{"], end="hang"), {"timeout": 0.1}, 504, "timed out"),
        (Raw([b"{"], end="hang"), {"max_reply_seconds": 0.5}, 504, "timed out"),
        (Raw([b"x" * 4096] * 8, end="hang"), {"max_reply_bytes": 10_000}, 502, "max_reply_bytes"),
        (Raw([b"{"], end="reset"), {}, 502, "broke off"),
        (Raw(b"", 307, {"location": "/elsewhere"}), {}, 502, "answered 307"),
    ],
)
def test_an_upstream_that_hangs_or_never_ends_is_left(first, answer, options, status, cause):
    first.script(answer)
    with proxy_for(a={"url": first.url, **options}) as proxy:
        reply = chat(proxy)
        assert (reply.status_code, reply.headers["x-guard-upstream"]) == (status, "a")
        assert cause in reply.json()["error"]["message"]
        if getattr(answer, "end", "hang") == "hang":
            assert wait_for(lambda: first.requests)[-1].hung_up.wait(30)


@pytest.mark.parametrize("garbage", [b"\x00\xffnot http\r\n\r\n", b"HTTP/1.1 200 OK\r\nx: " + b"a" * 20_000])
def test_garbage_is_a_502_that_does_not_give_the_address_away(garbage):
    with raw_server(garbage) as url, proxy_for(a={"url": url}) as proxy:
        reply = chat(proxy)
    assert reply.status_code == 502
    assert "127.0.0.1" not in reply.text


def test_http_proxy_is_used_for_other_hosts_and_not_for_loopback(first, second):
    first.script(Raw(b"{}"))
    policy = f"""
    version: 1
    upstreams: {{far: {{url: "http://upstream.invalid/v1"}}, near: {{url: "{second.url}"}}}}
    routes: [{{when: model == "far", upstream: far}}, {{upstream: near}}]
    """
    with running_proxy(policy, ScriptedModel(), {"http_proxy": first.url.removesuffix("/v1"), "no_proxy": ""}) as proxy:
        assert [chat(proxy, model=name).status_code for name in ("far", "near")] == [200, 200]
    assert [request.path for request in first.requests] == ["http://upstream.invalid/v1/chat/completions"]


def test_models_are_relayed_from_a_single_upstream_and_otherwise_listed(first, second):
    first.script(Raw(b'{"object": "list", "data": [{"id": "theirs"}]}'))
    with proxy_for(a={"url": first.url, "api_key": "sk-a"}) as proxy:
        assert [model.id for model in openai.OpenAI(base_url=f"{proxy}/v1", api_key="x").models.list()] == ["theirs"]
    assert (first.last.path, first.last.headers["authorization"]) == ("/v1/models", "Bearer sk-a")
    strictly = {"api_key": "x", "_strict_response_validation": True}
    with proxy_for(a={"url": first.url}, b={"url": second.url}) as proxy:
        for client in (
            openai.OpenAI(base_url=f"{proxy}/v1", **strictly),
            anthropic.Anthropic(base_url=proxy, **strictly),
        ):
            assert [model.id for model in client.models.list()] == ["auto", "a", "b"]


def test_an_untrusted_certificate_is_refused(tmp_path):
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    options = ["-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=localhost", "-keyout", key, "-out", certificate]
    subprocess.run([program("openssl"), "req", *options], check=True, capture_output=True)
    with (
        running_app(PlainTextResponse("{}"), lifespan="off", ssl_keyfile=key, ssl_certfile=certificate) as url,
        proxy_for(a={"url": url.replace("http:", "https:")}) as proxy,
    ):
        reply = chat(proxy)
    assert reply.status_code == 502
    assert "certificate" in reply.json()["error"]["message"]
