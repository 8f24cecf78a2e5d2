"""The real LiteLLM between real SDKs and a mock provider. `model` picks the provider's dialect."""

import subprocess
import sys

import anthropic
import httpx2
import openai
import pytest

from guard_proxy.errors import PolicyError
from tests.support.scripted import ScriptedModel
from tests.support.servers import chat, running_proxy, wait_for
from tests.support.upstream import Raw, Says, ToolCall, running_upstream

pytestmark = pytest.mark.filterwarnings("ignore:::pydantic", "ignore::DeprecationWarning")

HELLO = [{"role": "user", "content": "Write to ana@example.com"}]
PROVIDERS = {"gpt": "/v1/chat/completions", "claude": "/v1/messages"}


@pytest.fixture(scope="module")
def provider():
    with running_upstream() as upstream:
        yield upstream


@pytest.fixture(scope="module")
def proxy(provider):
    policy = f"""
    version: 1
    upstreams:
      gpt:
        litellm: hosted_vllm/small
        url: {provider.url}
        api_key: sk-held
        params: {{use_chat_completions_api: true}}
      claude: {{litellm: anthropic/claude-sonnet-4-5, url: "{provider.url.removesuffix("/v1")}", api_key: sk-held}}
      flaky: {{litellm: hosted_vllm/small, url: "{provider.url}", fallback: [claude]}}
    rules: [{{name: private, when: has("email"), action: redact}}]
    routes:
      - {{when: model == "claude", upstream: claude}}
      - {{when: model == "flaky", upstream: flaky}}
      - upstream: gpt
    """
    with running_proxy(policy, ScriptedModel()) as url:
        yield url


def ask_chat(url, model, stream):
    completions = openai.OpenAI(base_url=f"{url}/v1", api_key="x", max_retries=0).chat.completions
    if not stream:
        return completions.create(model=model, messages=HELLO).choices[0].message.content
    with completions.stream(model=model, messages=HELLO) as events:
        return events.get_final_completion().choices[0].message.content


def ask_responses(url, model, stream):
    responses = openai.OpenAI(base_url=f"{url}/v1", api_key="x", max_retries=0).responses
    if not stream:
        return responses.create(model=model, input=HELLO).output_text
    with responses.stream(model=model, input=HELLO) as events:
        return events.get_final_response().output_text


def ask_messages(url, model, stream):
    messages = anthropic.Anthropic(base_url=url, api_key="x", max_retries=0).messages
    if not stream:
        return messages.create(model=model, max_tokens=50, messages=HELLO).content[0].text
    with messages.stream(model=model, max_tokens=50, messages=HELLO) as events:
        return events.get_final_text()


def repeat_placeholder(received):
    placeholder = received.text[received.text.index("<EMAIL") :].partition(">")[0] + ">"
    return Says(["Sent to ", placeholder[:4], placeholder[4:], "."])


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("model", PROVIDERS)
@pytest.mark.parametrize("ask", [ask_chat, ask_responses, ask_messages])
def test_every_chat_dialect_reaches_every_provider_redacted_and_restored(proxy, provider, ask, model, stream):
    provider.script(repeat_placeholder)
    assert ask(proxy, model, stream) == "Sent to ana@example.com."
    assert "ana@example.com" not in provider.last.text
    assert "sk-held" in str(provider.last.headers)


@pytest.mark.parametrize("model", PROVIDERS)
@pytest.mark.parametrize("ask", [ask_chat, ask_responses, ask_messages])
def test_a_provider_that_stops_mid_stream_is_an_error(proxy, provider, ask, model):
    provider.script(Says(list("abcdefgh"), keep=6))
    with pytest.raises((openai.APIError, anthropic.APIError)):
        ask(proxy, model, True)


def test_tool_calls_are_translated(proxy, provider):
    provider.script(Says(calls=[ToolCall("search", '{"q": "owls"}')]))
    tools = [{"type": "function", "function": {"name": "search", "parameters": {"type": "object", "properties": {}}}}]
    (call,) = chat(proxy, model="claude", tools=tools).json()["choices"][0]["message"]["tool_calls"]
    assert call["function"] == {"name": "search", "arguments": '{"q": "owls"}'}
    assert (provider.last.path, provider.last.json["tools"][0]["name"]) == ("/v1/messages", "search")


def test_embeddings_and_legacy_completions(proxy, provider):
    provider.script(Says(["Hel", "lo"]))
    client = openai.OpenAI(base_url=f"{proxy}/v1", api_key="x", max_retries=0)
    assert client.embeddings.create(model="gpt", input="hi").data[0].embedding
    assert client.completions.create(model="gpt", prompt="hi").choices[0].text == "Hello"
    chunks = client.completions.create(model="gpt", prompt="hi", stream=True)
    assert "".join(chunk.choices[0].text or "" for chunk in chunks) == "Hello"


def test_a_client_cannot_set_litellms_own_options(proxy, provider):
    provider.script("From the provider.")
    with running_upstream() as other:
        reply = chat(proxy, api_base=other.url, base_url=other.url, mock_response="Made up.", temperature=0.5)
        assert other.requests == []
    assert reply.json()["choices"][0]["message"]["content"] == "From the provider."
    assert provider.last.json["temperature"] == 0.5


def test_a_providers_error_keeps_its_status_and_is_tried_once(proxy, provider):
    provider.script(Raw(b'{"error": {"message": "slow down"}}', 429, {"retry-after": "7"}))
    reply = chat(proxy)
    assert (reply.status_code, reply.headers["retry-after"], len(provider.requests)) == (429, "7", 1)
    assert "slow down" in reply.json()["error"]["message"]


@pytest.mark.parametrize("stream", [False, True])
def test_fallback(proxy, provider, stream):
    provider.script(Raw(b"{}", 500), "Second try.")
    assert ask_chat(proxy, "flaky", stream) == "Second try."
    assert [request.path for request in provider.requests] == list(PROVIDERS.values())


@pytest.mark.parametrize("model", PROVIDERS)
@pytest.mark.parametrize("path", ["chat/completions", "responses", "messages"])
def test_a_client_that_leaves_hangs_up_on_the_provider(proxy, provider, model, path):
    provider.script(Says(list("abcdefgh"), keep=6, end="hang"))
    body = {"model": model, "stream": True, "input" if path == "responses" else "messages": HELLO}
    with httpx2.stream("POST", f"{proxy}/v1/{path}", json=body | {"max_tokens": 9}, timeout=60) as reply:
        next(reply.iter_bytes())
    assert wait_for(lambda: provider.requests)[-1].hung_up.wait(10)


def test_an_unknown_provider_is_refused_at_load():
    with (
        pytest.raises(PolicyError, match="provider/model"),
        running_proxy("version: 1\nupstreams: {a: {litellm: nobody/nothing}}", ScriptedModel()),
    ):
        pass


def test_the_server_does_not_import_litellm_unless_it_is_used():
    code = (
        "import sys, guard_proxy.server.app; print({'litellm', 'torch', 'redis', 'opentelemetry'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


def test_an_upstream_that_no_route_uses_does_not_need_litellm(monkeypatch):
    monkeypatch.setitem(sys.modules, "litellm", None)
    upstreams = "upstreams: {near: {url: 'http://127.0.0.1:9/v1'}, claude: {litellm: anthropic/claude-sonnet-4-5}}"
    with running_proxy(f"version: 1\n{upstreams}", ScriptedModel()) as url:
        assert "claude" in httpx2.get(f"{url}/v1/models").text
