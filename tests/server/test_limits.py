import json
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress

import httpx2
import pytest

from tests.support.scripted import ScriptedModel
from tests.support.servers import chat, metric, running_proxy, running_redis, wait_for
from tests.support.upstream import Raw, Says, running_upstream

HEAD = b"POST /v1/chat/completions HTTP/1.1\r\nhost: localhost\r\n"


def limited(upstream=None, model=None, **limits):
    policy = {"version": 1, "limits": limits, "rules": [{"name": "attacks", "when": "jailbreak", "action": "block"}]}
    return running_proxy(json.dumps(policy), model or ScriptedModel(), upstream=upstream)


@contextmanager
def connected(url, sent=b""):
    with socket.create_connection(("127.0.0.1", httpx2.URL(url).port), timeout=60) as connection:
        connection.sendall(sent)
        yield connection


def request_bytes(text="Hello"):
    body = json.dumps({"model": "m", "stream": True, "messages": [{"role": "user", "content": text}]}).encode()
    return HEAD + b"content-length: %d\r\n\r\n%b" % (len(body), body)


def until_closed(connection):
    received = b""
    with suppress(ConnectionError):
        while chunk := connection.recv(65536):
            received += chunk
    return received


def test_each_key_has_its_own_request_rate():
    policy = """
    version: 1
    keys: {web: web-key, other: other-key, batch: {key: batch-key, requests_per_minute: 1}}
    limits: {requests_per_minute: 2}
    """
    with running_proxy(policy, ScriptedModel()) as proxy:
        replies = {
            name: [chat(proxy, headers={"x-guard-key": f"{name}-key"}) for _ in range(3)]
            for name in ("web", "other", "batch")
        }
        assert metric(proxy, "guard_refusals_total", code="rate_limit_exceeded") == 4
    statuses = {name: [reply.status_code for reply in each] for name, each in replies.items()}
    assert statuses == {"web": [200, 200, 429], "other": [200, 200, 429], "batch": [200, 429, 429]}
    assert 0 < int(replies["web"][2].headers["retry-after"]) <= 30
    assert '2 requests a minute for key "web"' in replies["web"][2].json()["error"]["message"]


def test_prompts_count_against_the_token_rate():
    with limited(tokens_per_minute=100) as proxy:
        never = chat(proxy, "word " * 100)
        assert (never.status_code, never.headers["x-should-retry"]) == (429, "false")
        assert [chat(proxy, "word " * 70).status_code for _ in range(2)] == [200, 429]


def test_replies_count_against_the_token_rate():
    with running_upstream() as upstream, limited(upstream.url, tokens_per_minute=1000) as proxy:
        upstream.script(Raw(b'{"choices": [], "usage": {"prompt_tokens": 1, "completion_tokens": 5000}}'))
        assert chat(proxy).status_code == 200
        refused = wait_for(lambda: (reply := chat(proxy)).status_code == 429 and reply)
    assert int(refused.headers["retry-after"]) > 120


def test_replicas_share_a_rate_through_redis_and_still_limit_when_it_goes_away(monkeypatch):
    monkeypatch.setattr("guard_proxy.server.store._REDIS_TIMEOUT", 10)
    with ExitStack() as servers:
        with running_redis() as redis:
            one, two = (servers.enter_context(limited(requests_per_minute=2, redis=redis)) for _ in range(2))
            assert [chat(proxy).status_code for proxy in (one, two, one, two)] == [200, 200, 429, 429]
        assert [chat(one).status_code for _ in range(3)] == [200, 200, 429]
        assert metric(one, "guard_redis_away") == 1


def test_an_oversized_body_is_refused_without_waiting_for_it():
    with limited(max_body_bytes=1000) as proxy:
        with connected(proxy, HEAD + b"content-length: 1000000000\r\n\r\n") as connection:
            assert connection.recv(100).startswith(b"HTTP/1.1 413")
        unstated = httpx2.post(f"{proxy}/v1/messages", content=iter([b" " * 600] * 2))
        assert (unstated.status_code, unstated.json()["type"]) == (413, "error")
        sent_whole = chat(proxy, "x" * 5_000_000)
        assert "1,000 bytes (limits.max_body_bytes)" in sent_whole.json()["error"]["message"]
        assert chat(proxy).status_code == 200


@pytest.mark.parametrize(
    ("sent", "answer"),
    [
        (b"", b""),
        (HEAD, b""),
        (HEAD + b"content-length: 50\r\n\r\n{", b"HTTP/1.1 408"),
        (b"GET /healthz HTTP/1.1\r\n\r\n" + HEAD, b"HTTP/1.1 200"),
    ],
    ids=["nothing", "half a head", "half a body", "half a second head"],
)
def test_a_client_that_stalls_is_hung_up_on(sent, answer):
    with limited(client_timeout=0.2) as proxy, connected(proxy, sent) as connection:
        connection.settimeout(20)
        assert until_closed(connection)[:12] == answer


def test_headers_without_end_are_refused():
    with limited() as proxy, connected(proxy, HEAD + b"x-long: ") as connection, pytest.raises(ConnectionError):
        for _ in range(10_000):
            connection.sendall(b"a" * 10_000)


def test_a_client_that_stops_reading_frees_its_upstream():
    with running_upstream() as upstream, limited(upstream.url, client_timeout=0.3) as proxy:
        upstream.script(Says(["x" * 100_000] * 400, keep=-1, end="hang"))
        with connected(proxy, request_bytes()):
            wait_for(lambda: metric(proxy, "guard_upstream_replies_total", status="499"))
            assert metric(proxy, "guard_open_requests") == 0


@pytest.mark.parametrize("limits", [{"max_open_requests": 2}, {"max_body_bytes": 2500, "max_held_bytes": 2500}])
def test_past_what_a_worker_may_hold_comes_a_503_until_there_is_room(limits):
    with running_upstream() as upstream, limited(upstream.url, **limits) as proxy:
        upstream.script(Says("a", keep=1, end="hang"), Says("a", keep=1, end="hang"), "Room again.")
        with connected(proxy, request_bytes("x" * 1000)), connected(proxy, request_bytes("x" * 1000)):
            wait_for(lambda: len(upstream.requests) == 2)
            refused = chat(proxy, "x" * 1000)
            assert (refused.status_code, refused.headers["retry-after"]) == (503, "1")
            assert httpx2.get(f"{proxy}/healthz").status_code == 200
        wait_for(lambda: metric(proxy, "guard_open_requests") == 0)
        assert chat(proxy, "x" * 1000).status_code == 200


def test_a_full_queue_refuses_the_excess_at_once_and_nothing_passes_unscreened():
    release = threading.Event()

    class Slow(ScriptedModel):
        def read(self, segments, questions):
            release.wait(60)
            return super().read(segments, questions)

    policy = "version: 1\nqueue: {depth: 2}\nrules: [{name: attacks, when: jailbreak, action: block}]"
    with running_proxy(policy, Slow({"evil": {"jailbreak": 0.99}})) as proxy, ThreadPoolExecutor(2) as clients:
        accepted = [clients.submit(chat, proxy, text) for text in ("evil", "fine")]
        wait_for(lambda: metric(proxy, "guard_queue_depth") == 2)
        refused = chat(proxy, "evil too")
        release.set()
        assert [each.result().status_code for each in accepted] == [400, 200]
    assert (refused.status_code, refused.headers["retry-after"]) == (503, "1")
    assert refused.json()["error"]["code"] == "overloaded"
