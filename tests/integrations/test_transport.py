import asyncio
import gzip
import json
from concurrent.futures import ThreadPoolExecutor

import anthropic
import httpx
import httpx2
import openai
import pytest

from guard_proxy.errors import PolicyError
from guard_proxy.integrations.transport import AsyncGuardTransport, GuardTransport
from tests.support.policies import guard_of, one_rule
from tests.support.servers import free_port
from tests.support.sidecar import ANA, MARKER, BrokenModel, example, parrot, user
from tests.support.upstream import Hang, Raw, Says


def sdk(guard, url, **options):
    client = httpx2.Client(transport=GuardTransport(guard, **options))
    return openai.OpenAI(base_url=url, api_key="theirs", http_client=client, max_retries=0)


@pytest.fixture
def client(guard, upstream):
    with sdk(guard, upstream.url) as client:
        yield client


def ask(client, text, **options):
    return client.chat.completions.create(model="m", messages=[user(text)], **options)


def text_of(chunks):
    return "".join(choice.delta.content or "" for chunk in chunks for choice in chunk.choices)


def test_the_example(beside_policy, upstream, monkeypatch, capsys):
    monkeypatch.setenv("OPENAI_BASE_URL", upstream.url)
    monkeypatch.setenv("OPENAI_API_KEY", "theirs")
    upstream.script(parrot)
    exec(example("integrations.md", "Around an SDK's client", "python"), {})
    assert capsys.readouterr().out == f"To {ANA}.\n" and ANA not in upstream.last.text


@pytest.mark.parametrize("stream", [False, True])
def test_a_block_never_leaves_the_process(client, upstream, stream):
    with pytest.raises(openai.BadRequestError, match="marker") as raised:
        ask(client, MARKER, stream=stream)
    assert raised.value.code == "content_filter" and raised.value.response.headers["x-guard-action"] == "block"
    assert not upstream.requests


def test_a_stream_is_restored_and_screened(client, upstream):
    upstream.script(parrot, Says(["a green fal", "con flies"]))
    assert text_of(ask(client, ANA, stream=True)) == f"To {ANA}."
    chunks = list(ask(client, "hi", stream=True))
    assert "green" not in text_of(chunks) and chunks[-1].choices[0].finish_reason == "content_filter"


@pytest.mark.parametrize("library", [httpx, httpx2])
@pytest.mark.parametrize("blocking", [True, False])
def test_a_clean_request_goes_as_it_came(guard, upstream, library, blocking):
    body, answer = b'{"model":  "m", "messages": [{"role": "user", "content": "hi"}], "top_k": 1}', b'{"choices": []}'
    upstream.script(Raw(gzip.compress(answer), headers={"content-encoding": "gzip", "x-request-id": "7"}))
    request = {"url": f"{upstream.url}/chat/completions?a=b", "content": body, "headers": {"authorization": "Bearer k"}}

    async def post():
        async with library.AsyncClient(transport=AsyncGuardTransport(guard)) as client:
            return await client.post(**request), await client.get(f"{upstream.url}/models")

    if blocking:
        with library.Client(transport=GuardTransport(guard)) as client:
            reply, listed = client.post(**request), client.get(f"{upstream.url}/models")
    else:
        reply, listed = asyncio.run(post())
    sent = upstream.requests[0]
    assert (sent.body, sent.path, sent.headers["authorization"]) == (body, "/v1/chat/completions?a=b", "Bearer k")
    assert (reply.content, reply.headers["x-request-id"], reply.headers["x-guard-action"]) == (answer, "7", "allow")
    assert listed.content == answer and "x-guard-action" not in listed.headers


def test_the_anthropic_sdk_on_asyncio(guard, upstream):
    async def talk():
        http_client = httpx2.AsyncClient(transport=AsyncGuardTransport(guard))
        url = upstream.url.removesuffix("/v1")
        async with anthropic.AsyncAnthropic(base_url=url, api_key="k", http_client=http_client) as client:
            with pytest.raises(anthropic.BadRequestError, match="marker"):
                await client.messages.create(model="m", max_tokens=9, messages=[user(MARKER)])
            async with client.messages.stream(model="m", max_tokens=9, messages=[user(ANA)]) as stream:
                return await stream.get_final_message()

    upstream.script(parrot)
    said, called = asyncio.run(talk()).content
    assert (said.text, called.input) == (f"To {ANA}.", {"to": ANA})
    assert len(upstream.requests) == 1 and ANA not in upstream.last.text


def test_a_blocking_client_works_inside_an_event_loop_and_on_a_large_body(client, upstream):
    async def notebook():
        return ask(client, "word " * 100_000 + ANA)

    upstream.script(parrot)
    assert asyncio.run(notebook()).choices[0].message.content == f"To {ANA}."
    assert ask(client, "word " * 100_000 + ANA).choices[0].message.content == f"To {ANA}."


def test_threads_never_get_each_others_values(client, upstream):
    upstream.script(parrot)
    addresses = [f"user{number}@example.com" for number in range(32)]
    with ThreadPoolExecutor(8) as pool:
        replies = list(pool.map(lambda address: text_of(ask(client, address, stream=True)), addresses))
    assert replies == [f"To {address}." for address in addresses]


def test_leaving_a_stream_hangs_up_and_reports_the_decision(upstream):
    upstream.script(Says(["a", "b"], keep=2, end="hang"))
    decisions = []
    with sdk(guard_of(), upstream.url, on_decision=decisions.append) as client:
        with ask(client, "hi", stream=True) as stream:
            next(stream)
        assert upstream.last.hung_up.wait(30)
    assert [decision.action for decision in decisions] == ["allow"]


def test_the_upstreams_failures_reach_the_sdk_as_they_are(guard, client, upstream):
    upstream.script(Raw(b'{"error": {"message": "slow"}}', 429, {"retry-after": "7"}), Hang(), Says("ab", keep=2))
    with pytest.raises(openai.RateLimitError) as raised:
        ask(client, "hi")
    assert raised.value.response.headers["retry-after"] == "7"
    with pytest.raises(openai.APITimeoutError):
        ask(client, "hi", timeout=0.1)
    with pytest.raises(openai.APIError, match="before it was complete"):
        list(ask(client, "hi", stream=True))
    with sdk(guard, f"http://127.0.0.1:{free_port()}/v1") as nowhere, pytest.raises(openai.APIConnectionError):
        ask(nowhere, "hi")


def test_a_path_that_cannot_be_screened_is_sent_only_if_listed(guard, client, upstream):
    upstream.script(Raw(b'{"created": 1}'))
    with pytest.raises(openai.NotFoundError, match="`unscreened`"):
        client.images.generate(prompt=MARKER)
    assert not upstream.requests
    with sdk(guard, upstream.url, unscreened=["/images/generations"]) as lenient:
        assert lenient.images.generate(prompt=MARKER).created == 1


@pytest.mark.parametrize(
    ("path", "body"),
    [
        ("/openai/deployments/x/chat/completions", {"messages": [user(MARKER)]}),
        ("/v1/responses/", {"input": MARKER}),
        ("/v1/completions", {"prompt": MARKER}),
        ("/v1/embeddings", {"input": [MARKER]}),
    ],
)
def test_each_dialect_under_any_prefix(guard, path, body):
    never = httpx2.MockTransport(lambda request: pytest.fail("it was sent"))
    with httpx2.Client(transport=GuardTransport(guard, never)) as client:
        assert client.post(f"http://127.0.0.1{path}", json=body).json()["error"]["code"] == "content_filter"
        twice = json.dumps(body)[:-1] + ', "a": 1, "a": 2}'
        assert client.post(f"http://127.0.0.1{path}", content=twice).json()["error"]["code"] == "invalid_request"


def test_failure_is_closed(upstream):
    with sdk(guard_of(one_rule("jailbreak"), model=BrokenModel()), upstream.url) as client:
        with pytest.raises(openai.InternalServerError, match="it broke"):
            ask(client, "hi")
        assert not upstream.requests


def test_routes_are_refused_rather_than_ignored():
    guard = guard_of("upstreams: {local: {url: 'http://127.0.0.1:1/v1'}}\nroutes: [upstream: local]")
    with pytest.raises(PolicyError, match="has routes"):
        GuardTransport(guard)
