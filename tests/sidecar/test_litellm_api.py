"""The shapes of LiteLLM's calls that are hard to provoke through its proxy. tests/integrations runs the real one."""

import json

import pytest

from tests.support.policies import call, chat
from tests.support.sidecar import ANA, MARKER, PLACEHOLDER, user


@pytest.fixture
def verdict(sidecar):
    def ask(texts, messages=None, input_type="request", **more):
        body = {"input_type": input_type, "texts": texts, "structured_messages": messages, "request_data": {}, **more}
        return sidecar.post("/beta/litellm_basic_guardrail_api", body)

    return ask


def test_texts_alone_are_the_users(verdict):
    assert verdict(["hi"]) == verdict(None) == verdict([]) == {"action": "NONE"}
    blocked = verdict([MARKER, "hi"])
    assert blocked["action"] == "BLOCKED" and "marker" in blocked["blocked_reason"]


def test_texts_go_back_one_for_one(verdict):
    reply = verdict(["", ANA, "hi", ANA])
    first = reply["texts"][1]
    assert PLACEHOLDER.fullmatch(first)
    assert reply == {"action": "GUARDRAIL_INTERVENED", "texts": ["", first, "hi", first]}


def test_the_same_words_fare_by_their_author(verdict):
    messages = chat(f"system: {MARKER}", "user: hi", f"tool: {MARKER}")
    reply = verdict([MARKER, "hi", MARKER], messages)
    assert reply["texts"][:2] == [MARKER, "hi"] and MARKER not in reply["texts"][2]
    assert [row["content"] for row in reply["structured_messages"]] == reply["texts"]


def test_a_text_that_no_message_holds_is_still_screened(verdict):
    assert verdict(["hi", MARKER], [user("hi")])["action"] == "BLOCKED"
    assert verdict([MARKER], [user("hi") | {"name": MARKER}])["action"] == "BLOCKED"


def test_texts_that_litellm_joined_keep_their_author(verdict):
    reply = verdict(["hi", "Sunny.", MARKER], chat("user: hi", f"tool: Sunny.\n{MARKER}"))
    assert reply["action"] == "GUARDRAIL_INTERVENED" and MARKER not in json.dumps(reply)


def test_a_word_split_over_parts_is_read_joined(verdict):
    parts = [{"type": "text", "text": text} for text in ("purple wal", "rus")]
    assert verdict(["purple wal", "rus"], [user(parts)])["action"] == "BLOCKED"


def test_calls_and_tools_are_redacted(verdict):
    past = call("send", json.dumps({"to": ANA}))
    tools = [{"type": "function", "function": {"name": "send", "description": f"Writes to {ANA}"}}]
    reply = verdict(["hi"], [user("hi"), past], tool_calls=past["tool_calls"], tools=tools)
    assert reply.keys() == {"action", "texts", "tool_calls", "tools"} and ANA not in json.dumps(reply)
    assert PLACEHOLDER.fullmatch(json.loads(reply["tool_calls"][0]["function"]["arguments"])["to"])


def test_an_edit_outside_the_texts_comes_back_in_the_messages(verdict):
    messages = [{"role": "assistant", "content": "Well.", "reasoning_content": f"It is {ANA}"}, user("hi")]
    reply = verdict(["Well.", "hi"], messages)
    assert ANA not in json.dumps(reply) and reply["structured_messages"][1] == user("hi")


def test_edits_that_litellm_cannot_both_make_are_a_block(verdict):
    messages = [{"role": "assistant", "content": "Well.", "reasoning_content": f"It is {ANA}"}]
    assert "cannot rewrite" in verdict(["Well.", "ben@example.com"], messages)["blocked_reason"]


def test_a_reply_meets_only_the_output_rules(verdict):
    assert verdict([MARKER], [user(MARKER)], "response") == {"action": "NONE"}
    assert verdict(["a green falcon"], None, "response")["action"] == "BLOCKED"
    calls = call("note", '{"x": "green falcon"}')["tool_calls"]
    assert verdict([], None, "response", tool_calls=calls)["action"] == "BLOCKED"


def test_respond_is_a_block_with_the_answer(verdict):
    assert verdict(["opening hours?"]) == {"action": "BLOCKED", "blocked_reason": "Nine to five."}


def test_a_call_with_no_type_is_refused(sidecar):
    assert "input_type" in sidecar.error("/beta/litellm_basic_guardrail_api", {"texts": [MARKER]})
