"""A conversation stays on the upstream that holds its state."""

import pytest

from tests.proxy.clients import CALLING, Called, Messages, Responses
from tests.support.scripted import ScriptedModel
from tests.support.servers import running_proxy

POLICY = """
version: 1
upstreams:
  local: {{url: "{url}", dialect: any, model: local}}
  large: {{url: "{url}", dialect: any, model: large}}
  small: {{url: "{url}", dialect: any, model: small}}
routes:
  - {{when: is_sensitive, upstream: local}}
  - {{when: 'domain == "code" or tokens > 500', upstream: large}}
  - {{upstream: small}}
"""
SCRIPT = {"Python": {"domain": "code"}, "diagnosis": {"is_sensitive": 0.99}, "": {"domain": "chitchat"}}
LONG = "sunny " * 1000


@pytest.fixture(scope="module")
def url(shared_upstream):
    with running_proxy(POLICY.format(url=shared_upstream.url), ScriptedModel(SCRIPT)) as url:
        yield url


def served(upstream):
    return [request.json["model"] for request in upstream.requests]


@pytest.mark.parametrize("dialect", CALLING)
def test_a_tool_loop_stays_until_a_hazard_or_a_person_moves_it(dialect, url, upstream):
    api, start = dialect(url), [("user", "The weather?")]
    api.ask(start, tools=api.tools)
    looping = api.ask([*start, Called("{}", LONG)], tools=api.tools)
    api.ask([*start, Called("{}", "a diagnosis")], tools=api.tools)
    api.ask([*start, Called("{}", LONG), ("user", "Thanks")], tools=api.tools)
    assert served(upstream) == ["small", "small", "local", "large"]
    assert looping.headers["x-guard-upstream"] == "small"


def test_a_reminder_beside_a_result_does_not_end_the_loop(url, upstream):
    api, first = Messages(url), {"role": "user", "content": "Fix my Python"}
    use = {"role": "assistant", "content": [{"type": "tool_use", "id": "t", "name": "f", "input": {}}]}
    blocks = [{"type": "tool_result", "tool_use_id": "t", "content": "ok"}, {"type": "text", "text": "Be brief."}]
    for messages in ([first], [first, use, {"role": "user", "content": blocks}]):
        api.resource.create(model="auto", max_tokens=9, messages=messages, tools=api.tools)
    assert served(upstream) == ["large", "large"]


@pytest.mark.parametrize(("latest", "expected"), [("Thanks", "large"), ("My diagnosis", "local")])
def test_signed_reasoning_is_routed_by_the_first_turn(url, upstream, latest, expected):
    first, last = {"role": "user", "content": "Some Python"}, {"role": "user", "content": latest}
    thought = {"role": "assistant", "content": [{"type": "thinking", "thinking": "Hm.", "signature": "c2ln"}]}
    reasoning = {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "c2ln"}
    Messages(url).resource.create(model="auto", max_tokens=9, messages=[first, thought, last])
    Responses(url).resource.create(model="auto", input=[first, reasoning, last])
    Responses(url).resource.create(model="auto", input=[first, {"role": "user", "content": "Thanks"}])
    assert served(upstream) == [expected, expected, "small"]


def test_a_previous_response_is_found_where_it_was_issued(url, upstream, stream):
    api = Responses(url)
    first = api.resource.create(model="auto", input="Some Python", stream=stream)
    issued = list(first)[-1].response.id if stream else first.id
    api.ask("Thanks", previous_response_id=issued)
    assert upstream.last.json["previous_response_id"] == issued
    api.ask("My diagnosis", previous_response_id=issued)
    api.ask("Thanks", previous_response_id="resp_unknown")
    assert served(upstream) == ["large", "large", "local", "small"]


def test_a_stored_conversation_stays_where_it_began(url, upstream):
    api = Responses(url)
    api.ask("Some Python", conversation="conv_1")
    api.ask("Thanks", conversation={"id": "conv_1"})
    assert served(upstream) == ["large", "large"]
