"""Replies through the exchange with no socket, so that they can be cut at every byte and bent into any shape."""

import asyncio
import gc
import json
import re
import sys
from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from guard_proxy.guard import Guard
from guard_proxy.policy.load import parse_policy
from guard_proxy.server.proxy_exchange import Call, Exchange
from guard_proxy.upstream.messages import UpstreamReply
from guard_proxy.wire import sse
from guard_proxy.wire.dialects import DIALECTS
from tests.support import formats
from tests.support.formats import Says, ToolCall
from tests.support.scripted import ScriptedModel

ANA = "ana@example.com"
PATHS = ["/chat/completions", "/completions", "/responses", "/messages"]
REDACTING = "version: 1\nrules:\n- {name: private, when: 'has(\"email\")', action: redact}\n"
SCREENING = (
    REDACTING
    + "- {name: marker, when: 'matches(\"MARKER\")', action: block, stage: output}\n"
    + "- {name: phones, when: 'has(\"phone\")', action: redact, stage: output}\n"
)


@pytest.fixture(scope="module")
def guard():
    return Guard(parse_policy(SCREENING), ScriptedModel())


@pytest.fixture(scope="module")
def restoring():
    return Guard(parse_policy(REDACTING), ScriptedModel())


@pytest.fixture(scope="module")
def hidden(restoring):
    return restoring.check(ANA).text


@pytest.fixture(scope="module")
def relay():
    """What the client gets where the upstream sends these chunks."""

    async def run(guard, path, chunks, stream=True, **extra):
        async def produce():
            for chunk in chunks:
                yield chunk

        async def send(name, request):
            return UpstreamReply(name, 200, [], produce(), lambda: asyncio.sleep(0))

        asked = {"prompt": ANA} if path == "/completions" else {"messages": [{"role": "user", "content": ANA}]}
        body = json.dumps({**asked, "stream": stream, **extra}).encode()
        reply = await Exchange(guard, send).run(Call(DIALECTS[f"/v1{path}"], body, {}))
        return b"".join([chunk async for chunk in reply.chunks]).decode()

    with asyncio.Runner() as runner:
        yield lambda *arguments, **options: runner.run(run(*arguments, **options))


def events_of(stream):
    return [json.loads(data) for _, data in sse.parse(stream.encode()) if data and data != b"[DONE]"]


def text_of(stream):
    def delta(event):
        if "choices" in event:
            return event["choices"][0].get("text") or event["choices"][0].get("delta", {}).get("content")
        if event["type"] == "content_block_delta":
            return event["delta"].get("text")
        return event["delta"] if event["type"] == "response.output_text.delta" else ""

    return "".join(filter(None, map(delta, events_of(stream))))


def chat_stream(*deltas, finish="stop"):
    chunks = [{"choices": [{"index": 0, "delta": delta}]} for delta in deltas]
    chunks[-1]["choices"][0]["finish_reason"] = finish
    return [*map(sse.event, chunks), sse.DONE]


@pytest.mark.parametrize("path", PATHS)
@pytest.mark.parametrize("line_end", [b"\n", b"\r\n"])
def test_the_bytes_may_be_cut_anywhere(relay, restoring, hidden, path, line_end):
    stream = b"".join(formats.events(path, {}, Says([f"你好 {hidden[:4]}", f"{hidden[4:]} <"]))).replace(
        b"\n", line_end
    )
    whole = relay(restoring, path, [stream])
    assert text_of(whole) == f"你好 {ANA} <"
    for at in range(1, len(stream), 1 if len(stream) < 1500 else 3):
        assert relay(restoring, path, [stream[:at], stream[at:]]) == whole


@pytest.mark.parametrize("path", PATHS)
def test_a_stream_that_stops_at_any_byte_is_whole_or_ends_in_an_error(relay, restoring, path):
    stream = b"".join(formats.events(path, {}, Says(["one ", "two"])))
    for at in range(0, len(stream), 1 if len(stream) < 1500 else 3):
        got = relay(restoring, path, [stream[:at]])
        assert "error" in events_of(got)[-1] or text_of(got) == "one two"


@pytest.mark.parametrize("path", PATHS)
@settings(max_examples=40)
@given(data=st.data())
def test_a_text_in_any_pieces_comes_out_as_it_would_whole(relay, guard, hidden, path, data):
    words = st.sampled_from([hidden, "MARKER", "MARK", "202-555-0143", "<", "é🙂", "fine.", "\n"])
    text = " ".join(data.draw(st.lists(words, min_size=1, max_size=6)))
    cuts = [0, *sorted(data.draw(st.sets(st.integers(0, len(text)), max_size=8))), len(text)]
    pieces = [text[start:end] for start, end in pairwise(cuts)]
    got = relay(guard, path, formats.events(path, {"logprobs": 1, "top_logprobs": 1}, Says(pieces)))
    expected = text.replace(hidden, ANA).replace("202-555-0143", "<PHONE>")
    shown = re.sub(r"<PHONE_\w+>", "<PHONE>", text_of(got))
    if "MARKER" in text:
        assert expected.partition("MARKER")[0].startswith(shown) and "MARKER" not in got
    else:
        assert shown == expected
    assert "555" not in re.sub(r"resp_\w+|<PHONE_\w+>", "", got)


@pytest.mark.parametrize("path", PATHS)
@settings(max_examples=60)
@given(data=st.data())
def test_a_reply_of_any_shape_is_screened_or_refused(relay, guard, path, data):
    says = Says(["a ", "MARKER"], [ToolCall("f", '{"a": 1}')], thinking="hm")
    stream = data.draw(st.booleans())
    events = events_of(b"".join(formats.events(path, {}, says)).decode()) if stream else [formats.whole(path, {}, says)]
    holder, key = events, data.draw(st.integers(0, len(events) - 1))
    while holder[key] and isinstance(holder[key], dict | list) and (holder is events or data.draw(st.booleans())):
        holder = holder[key]
        key = data.draw(st.sampled_from(list(holder) if isinstance(holder, dict) else range(len(holder))))
    holder[key] = data.draw(st.sampled_from([None, 7, "x", [], [1], {}, {"a": []}]))
    got = relay(guard, path, [*map(sse.event, events)] if stream else [sse.save(events[0])], stream=stream)
    assert "MARKER" not in got


def test_interleaved_calls_and_choices_are_kept_apart(relay, restoring, hidden):
    def piece(index, arguments):
        return {"tool_calls": [{"index": index, "function": {"arguments": arguments}}]}

    head, tail = f'{{"to": "{hidden[:5]}', f'{hidden[5:]}"}}'
    stream = chat_stream(piece(0, head), piece(1, head), piece(0, tail), piece(1, tail), finish="tool_calls")
    calls = [event["choices"][0]["delta"]["tool_calls"][0] for event in events_of(relay(restoring, PATHS[0], stream))]
    for index in (0, 1):
        arguments = "".join(call["function"]["arguments"] for call in calls if call["index"] == index)
        assert json.loads(arguments) == {"to": ANA}

    halves = [(index, half) for half in (hidden[:5], hidden[5:]) for index in (0, 1)]
    stream = [sse.event({"choices": [{"index": index, "text": half}]}) for index, half in halves]
    choices = [event["choices"][0] for event in events_of(relay(restoring, PATHS[1], [*stream, sse.DONE], n=2))]
    assert [(choice["index"], choice["text"]) for choice in choices if choice["text"]] == [(0, ANA), (1, ANA)]


def test_text_in_the_finishing_chunk_keeps_its_order(relay, restoring):
    assert text_of(relay(restoring, PATHS[0], chat_stream({"content": "a <"}, {"content": " b <"}))) == "a < b <"


@pytest.mark.parametrize(
    "delta",
    [
        {"refusal": "MARKER"},
        {"audio": {"transcript": "MARKER"}},
        {"function_call": {"name": "f", "arguments": '["MARKER"]'}},
        {"tool_calls": [{"index": 0, "custom": {"name": "f", "input": "MARKER"}}]},
        {"annotations": [{"url_citation": {"title": "MARKER"}}]},
        {"content": [{"type": "text", "text": "MARKER"}]},
        {"novelty": "MARKER"},
    ],
)
def test_every_field_of_a_chat_reply_is_screened(relay, guard, delta):
    whole = [sse.save({"choices": [{"message": delta}]})]
    for got in (relay(guard, PATHS[0], chat_stream(delta)), relay(guard, PATHS[0], whole, stream=False)):
        assert "content_filter" in got and "MARKER" not in got


@pytest.mark.parametrize(("first", "second"), [("a MAR", "KER b"), ("call 202-555", "-0143 now")])
def test_adjacent_blocks_are_read_joined(relay, guard, first, second):
    events = []
    for index, text in enumerate((first, second)):
        events += [
            {"type": "content_block_start", "index": index, "content_block": {"type": "text", "text": ""}},
            {"type": "content_block_delta", "index": index, "delta": {"type": "text_delta", "text": text}},
            {"type": "content_block_stop", "index": index},
        ]
    whole = sse.save({"content": [{"type": "text", "text": text} for text in (first, second)]})
    assert text_of(relay(guard, "/messages", [sse.typed(*events, {"type": "message_stop"})])).startswith(first)
    assert second not in relay(guard, "/messages", [sse.typed(*events, {"type": "message_stop"})])
    assert second not in relay(guard, "/messages", [whole], stream=False)


def test_the_cut_around_two_blocks_makes_no_word(relay):
    rule = "- {name: rude, when: 'matches(\"\\bass\\b\")', action: block, stage: output}"
    guard = Guard(parse_policy(REDACTING + rule), ScriptedModel())
    for padding in range(55, 65):
        reply = sse.save({"content": [{"type": "text", "text": text} for text in (f"class {'x' * padding}", "y")]})
        assert relay(guard, "/messages", [reply], stream=False) == reply.decode()


def test_what_responses_repeats_of_the_request_is_restored(relay, restoring, hidden):
    reply = sse.save({"output": [], "user": hidden, "metadata": {"owner": hidden}})
    got = json.loads(relay(restoring, "/responses", [reply], stream=False))
    assert (got["user"], got["metadata"]) == (ANA, {"owner": ANA})


def test_what_the_sdks_tolerate_in_a_chunk_is_relayed(relay, restoring):
    chunk = b'data: {"choices": [{"index": 0, "delta": {"content": "\\ud83d"}, "score": -Infinity}]}\n\n'
    got = relay(restoring, PATHS[0], [b": waiting\n", chunk, sse.DONE])
    assert got.startswith(":") and events_of(got) == events_of(chunk.decode())


class Forgetful(ScriptedModel):
    def read(self, segments, questions):
        self.seen.clear()
        return super().read(segments, questions)


def test_memory_stays_flat_over_distinct_prompts(relay):
    guard = Guard(
        parse_policy(SCREENING + "- {name: attacks, when: jailbreak, action: block}\ncache_size: 100"), Forgetful()
    )
    streams = {path: formats.events(path, {}, Says(["one ", "two"])) for path in PATHS}

    def blocks_after(numbers):
        for number in numbers:
            path = PATHS[number % len(PATHS)]
            relay(guard, path, streams[path], note=f"Prompt {number} from user{number}@example.com")
        gc.collect()
        return sys.getallocatedblocks()

    warm = blocks_after(range(1000))
    assert blocks_after(range(1000, 5000)) - warm < 2000
