import hashlib

import anthropic
import httpx2
import openai
import pytest

from guard_proxy.errors import PolicyError
from tests.support.scripted import ScriptedModel
from tests.support.servers import chat, running_proxy
from tests.support.upstream import running_upstream

HELLO = [{"role": "user", "content": "Hello"}]
HOLDS_KEY = "version: 1\nupstreams: {a: {url: '%s', api_key: sk-held}}"


@pytest.fixture(scope="module")
def upstream():
    with running_upstream() as mock:
        yield mock


@pytest.fixture(scope="module")
def proxy(upstream):
    policy = f"""
    version: 1
    keys:
      web: ${{WEB_KEY}}
      batch: {{sha256: {hashlib.sha256(b"batch-key").hexdigest().upper()}}}
    rules: [{{name: from-batch, when: key == "batch", action: flag}}]
    """
    env = {"WEB_KEY": "web-key\n", "GUARD_PROXY_KEY": "shared-key"}
    with running_proxy(policy, ScriptedModel(), env, upstream=upstream.url) as url:
        yield url


@pytest.mark.parametrize("headers", [{}, {"authorization": "Bearer wrong-key"}, {"x-guard-key": "é".encode()}])
@pytest.mark.parametrize("path", ["/v1/chat/completions", "/v1/messages", "/v1/embeddings", "/v1/guard", "/v1/models"])
def test_without_a_right_key_nothing_is_served(proxy, upstream, path, headers):
    upstream.script()
    reply = httpx2.request("GET" if path == "/v1/models" else "POST", proxy + path, json={}, headers=headers)
    assert (reply.status_code, upstream.requests) == (401, [])
    assert "wrong-key" not in reply.text


def test_each_sdk_raises_its_own_error_and_health_needs_no_key(proxy):
    with pytest.raises(openai.AuthenticationError, match="does not know this API key"):
        openai.OpenAI(base_url=f"{proxy}/v1", api_key="no").chat.completions.create(model="m", messages=HELLO)
    with pytest.raises(anthropic.AuthenticationError) as caught:
        anthropic.Anthropic(base_url=proxy, api_key="no").models.list()
    assert caught.value.body["type"] == "error"
    assert httpx2.get(f"{proxy}/healthz").status_code == 200


@pytest.mark.parametrize("key", ["web-key", "batch-key", "shared-key"])
@pytest.mark.parametrize("header", ["authorization", "x-api-key", "api-key", "x-guard-key"])
def test_our_keys_are_taken_in_any_form_and_never_go_upstream(proxy, upstream, header, key):
    reply = chat(proxy, headers={header: f"bearer {key}" if header == "authorization" else key})
    assert reply.headers["x-guard-rules"] == ("from-batch" if key == "batch-key" else "")
    assert key not in str(upstream.last.headers)


def test_the_clients_own_key_goes_up_beside_ours_with_its_account(proxy, upstream):
    theirs = {"authorization": "Bearer sk-theirs", "openai-organization": "org-1"}
    assert chat(proxy, headers=theirs | {"x-guard-key": "web-key", "x-api-key": "batch-key"}).status_code == 200
    assert theirs.items() <= upstream.last.headers.items()
    assert "-key" not in str(upstream.last.headers)


def test_without_forward_key_the_clients_key_stays_here(upstream):
    with running_proxy(f"version: 1\nupstreams: {{a: {{url: '{upstream.url}'}}}}", ScriptedModel()) as url:
        chat(url, headers={"authorization": "Bearer sk-theirs"})
    assert "authorization" not in upstream.last.headers


@pytest.mark.parametrize("env", [{}, {"GUARD_PROXY_KEY": ""}, {"GUARD_PROXY_ADMIN_KEY": "console-only"}])
def test_holding_a_key_beyond_loopback_requires_one(upstream, env):
    with (
        pytest.raises(PolicyError, match="Set GUARD_PROXY_KEY"),
        running_proxy(HOLDS_KEY % upstream.url, ScriptedModel(), env, host="0.0.0.0"),
    ):
        pass


def test_a_key_in_an_upstreams_url_is_held_too(upstream):
    policy = "version: 1\nupstreams: {a: {url: '%s?%s'}}"
    with running_proxy(policy % (upstream.url, "api-version=1"), ScriptedModel(), host="0.0.0.0") as url:
        assert chat(url).status_code == 200
    with (
        pytest.raises(PolicyError, match="Set GUARD_PROXY_KEY"),
        running_proxy(policy % (upstream.url, "v=1&subscription-key=held"), ScriptedModel(), host="0.0.0.0"),
    ):
        pass


def test_beyond_loopback_is_allowed_with_a_key_or_with_nothing_to_spend(upstream):
    with running_proxy(HOLDS_KEY % upstream.url, ScriptedModel(), {"GUARD_PROXY_KEY": "k"}, host="0.0.0.0") as url:
        assert chat(url, headers={"x-guard-key": "k"}).status_code == 200
    with running_proxy("version: 1", ScriptedModel(), host="0.0.0.0", upstream=upstream.url) as url:
        assert chat(url).status_code == 200


def test_a_page_on_another_site_cannot_spend_a_held_key(upstream):
    origins = {"https://example.com": 403, "null": 403, "http://localhost:3000": 200, "app://chat": 200}
    origins |= {"http://tauri.localhost": 200, "http://localhost.example.com": 403}
    with running_proxy(HOLDS_KEY % upstream.url, ScriptedModel()) as url:
        assert {origin: chat(url, headers={"origin": origin}).status_code for origin in origins} == origins


def test_two_names_for_one_key_are_refused():
    with pytest.raises(PolicyError, match="same key"), running_proxy("version: 1\nkeys: {a: k, b: k}", ScriptedModel()):
        pass
