import logging
import threading
from concurrent.futures import ThreadPoolExecutor

import httpx2
import pytest

from guard_proxy.wire.chat import CHAT
from tests.support.scripted import ScriptedModel
from tests.support.servers import chat, metric, running_proxy, wait_for
from tests.support.upstream import Raw, Says, running_upstream


def blocking(word):
    return f'version: 1\nrules: [{{name: no-{word}, when: matches("{word}"), action: block}}]\n'


def blocks(proxy, word):
    status = chat(proxy, word).status_code
    assert status in (200, 400)
    return status == 400


def test_a_write_in_place_and_an_editors_replace_take_effect():
    with running_proxy(blocking("apple"), ScriptedModel()) as proxy:
        proxy.policy_file.write_text(blocking("melon"))
        wait_for(lambda: blocks(proxy, "melon"))
        draft = proxy.policy_file.with_suffix(".swp")
        draft.write_text(blocking("lemon"))
        draft.replace(proxy.policy_file)
        wait_for(lambda: blocks(proxy, "lemon"))
        assert not blocks(proxy, "apple melon")
        assert metric(proxy, "guard_policy_reloads_total", result="taken") == 2


def test_kubernetes_swapping_a_config_maps_symlink(tmp_path):
    for word in ("apple", "melon"):
        (tmp_path / word).mkdir()
        (tmp_path / word / "policy.yaml").write_text(blocking(word))
    (tmp_path / "..data").symlink_to("apple")
    (tmp_path / "policy.yaml").symlink_to("..data/policy.yaml")
    with running_proxy(tmp_path / "policy.yaml", ScriptedModel()) as proxy:
        (tmp_path / "..data_tmp").symlink_to("melon")
        (tmp_path / "..data_tmp").replace(tmp_path / "..data")
        assert wait_for(lambda: blocks(proxy, "melon"))


def test_a_file_that_the_policy_names_is_waited_for_and_then_watched():
    policy = """
version: 1
entities: {words: {fruit: fruit.txt}}
rules: [{name: fruit, when: has("fruit"), action: block}]
"""
    with running_proxy("version: 1", ScriptedModel()) as proxy:
        proxy.policy_file.write_text(policy)
        assert "fruit.txt" in wait_for(lambda: proxy.context.policy_error)
        for word in ("apple", "melon"):
            proxy.policy_file.with_name("fruit.txt").write_text(word)
            wait_for(lambda word=word: blocks(proxy, word))
        assert proxy.context.policy_error is None


@pytest.mark.parametrize(
    ("saved", "cause"),
    [
        ("version: 1\ntreshold: 0.9", "policy.yaml:2:1"),
        (None, "cannot read"),
        ("version: 1\nupstreams: {a: {url: 'http://localhost:1', api_key: sk-held}}", "Set GUARD_PROXY_KEY"),
    ],
)
def test_a_broken_policy_keeps_the_old_one_and_says_so(saved, cause, caplog):
    caplog.set_level(logging.INFO)
    with running_proxy(blocking("apple"), ScriptedModel(), host="0.0.0.0") as proxy:
        proxy.policy_file.write_text(saved) if saved else proxy.policy_file.unlink()
        assert cause in wait_for(lambda: proxy.context.policy_error)
        assert blocks(proxy, "apple")
        assert metric(proxy, "guard_policy_error") == 1
        assert httpx2.get(f"{proxy}/healthz").json()["policy_stale"]
        proxy.policy_file.write_text(blocking("melon"))
        wait_for(lambda: blocks(proxy, "melon"))
        assert (proxy.context.policy_error, metric(proxy, "guard_policy_error")) == (None, 0)
    assert [record.levelname for record in caplog.records if cause in record.getMessage()] == ["ERROR"]


def test_a_reload_cuts_no_stream_and_keeps_rates_and_revoked_keys_private():
    policy = "version: 1\nkeys: {%s}\nlimits: {requests_per_minute: 2}"
    with (
        running_upstream() as upstream,
        running_proxy(policy % "a: key-a, b: key-b", ScriptedModel(), upstream=upstream.url) as proxy,
    ):
        upstream.script(Says(["one", "two"], keep=2, end="hang"), "Hello.")
        body = {"model": "m", "stream": True, "messages": [{"role": "user", "content": "Hi"}]}
        with httpx2.stream("POST", f"{proxy}/v1/chat/completions", json=body, headers={"x-guard-key": "key-a"}):
            proxy.policy_file.write_text(policy % "a: key-a")
            wait_for(lambda: metric(proxy, "guard_policy_reloads_total"))
            assert not upstream.requests[0].hung_up.is_set()
        assert chat(proxy, headers={"x-guard-key": "key-b"}).status_code == 401
        both = {"x-guard-key": "key-a", "authorization": "Bearer key-b"}
        assert [chat(proxy, headers=both).status_code for _ in range(2)] == [200, 429]
        assert "authorization" not in upstream.last.headers


def test_an_upstream_that_a_reload_removes_is_no_longer_reported_as_resting():
    policy = "version: 1\nupstreams: {%s: {url: '%s', rest_after: 1}}"
    with running_upstream() as upstream, running_proxy(policy % ("old", upstream.url), ScriptedModel()) as proxy:
        upstream.script(Raw(b"{}", 500))
        chat(proxy)
        assert metric(proxy, "guard_upstream_resting") == 1
        proxy.policy_file.write_text(policy % ("new", upstream.url))
        wait_for(lambda: "new" in proxy.context.upstreams.configs)
        assert metric(proxy, "guard_upstream_resting") == 0


def test_a_large_request_keeps_its_route_when_a_reload_renames_the_upstream(monkeypatch):
    reading, reloaded, read = threading.Event(), threading.Event(), type(CHAT).read

    def slow_read(dialect, body):
        reading.set()
        reloaded.wait(60)
        return read(dialect, body)

    monkeypatch.setattr(type(CHAT), "read", slow_read)
    with running_upstream() as upstream, ThreadPoolExecutor(1) as client:
        policy = f"version: 1\nupstreams: {{%s: {{url: '{upstream.url}'}}}}"
        with running_proxy(policy % "old", ScriptedModel()) as proxy:
            pending = client.submit(chat, proxy, "word " * 100_000)
            reading.wait(60)
            proxy.policy_file.write_text(policy % "new")
            wait_for(lambda: "new" in proxy.context.upstreams.configs)
            reloaded.set()
            replies = [pending.result(), chat(proxy)]
    assert [(each.status_code, each.headers["x-guard-upstream"]) for each in replies] == [(200, "old"), (200, "new")]
