"""Every place where text reaches a model is read, under its true author, and can be edited."""

import base64
import copy
import json

import pytest

from guard_proxy.errors import InputError
from guard_proxy.text.segment import Edit
from guard_proxy.wire import reader
from guard_proxy.wire.body import TooLarge
from guard_proxy.wire.chat import CHAT
from guard_proxy.wire.completions import COMPLETIONS
from guard_proxy.wire.embeddings import EMBEDDINGS
from guard_proxy.wire.messages import COUNT_TOKENS, MESSAGES
from guard_proxy.wire.responses import RESPONSES

M = "MARKER"
HI = {"role": "user", "content": "hi"}
ENCODED = base64.b64encode(M.encode()).decode()
BINARY = base64.b64encode(bytes(range(256)) * 4).decode()
PDF = base64.b64encode(b"%PDF-1.4 ...").decode()
SCHEMA = {"type": "object", "properties": {M: {}}}


def chat(*messages, **fields):
    return CHAT, {"messages": [HI, *messages], **fields}


def part(role, content):
    return chat({"role": role, "content": [content]})


def call(**fields):
    return chat({"role": "assistant", "tool_calls": [{"id": "c", **fields}]})


def responses(*items, **fields):
    return RESPONSES, {"input": [HI, *items], **fields}


def item(kind, **fields):
    return responses({"type": kind, **fields})


def messages(*turns, **fields):
    return MESSAGES, {"messages": [HI, *turns], **fields}


def block(role, kind, **fields):
    return messages({"role": role, "content": [{"type": kind, **fields}]})


def text(kind="text", **fields):
    return [{"type": kind, "text": M, **fields}]


PLACES = {
    "system": [
        chat({"role": "system", "content": M}),
        chat({"role": "developer", "content": text()}),
        chat(tools=[{"type": "function", "function": {"name": M}}]),
        chat(tools=[{"type": "function", "function": {"name": "f", "parameters": SCHEMA}}]),
        chat(tools=[{"type": "custom", "custom": {"format": {"grammar": {"definition": M}}}}]),
        chat(functions=[{"name": "f", "description": M}]),
        chat(response_format={"type": "json_schema", "json_schema": {"schema": {"enum": [M]}}}),
        chat(user=M),
        chat(metadata={"id": M}),
        chat(stop=[M]),
        responses(instructions=M),
        responses(text={"format": {"type": "json_schema", "schema": SCHEMA}}),
        responses(tools=[{"type": "mcp", "server_description": M}]),
        responses(tools=[{"type": "shell", "environment": {"skills": [{"description": M}]}}]),
        item("additional_tools", tools=[{"type": "function", "description": M}]),
        item("configuration_update", text={"format": {"description": M}}),
        item("current_time_reminder", current_time=M),
        messages(system=M),
        messages(system=text()),
        messages({"role": "system", "content": M}),
        messages(tools=[{"name": "f", "input_examples": [{"id": M}]}]),
        messages(output_config={"format": {"schema": SCHEMA}}),
        messages(context_management={"edits": [{"type": "compact", "instructions": f"Keep {M}"}]}),
        block("user", "tool_addition", tool={"description": M}),
        (COUNT_TOKENS, {"system": M, "messages": [HI]}),
    ],
    "user": [
        chat({"role": "user", "content": "x", "name": M}),
        chat({"role": "narrator", "content": M}),
        chat({"role": M, "content": "x"}),
        part("user", {"type": "tool_use", "input": {"id": M}}),
        part("user", {"type": "tool_addition", "text": M}),
        chat({"role": "user", "content": {"text": M}}),
        chat({"role": "user", "content": "x", "id": f"a {M}"}),
        chat({"role": "user", "content": "x", "extra": {f"a {M}": 1}}),
        part("user", {"type": "file", "file": {"filename": M}}),
        part("user", {"type": "file", "file": {"file_data": ENCODED}}),
        part("user", {"type": "file", "file": {"file_data": f"data:text/plain;base64,{ENCODED}"}}),
        part("user", {"type": "file", "file": {"file_data": f"plain {M}"}}),
        part("user", {"type": "image_url", "image_url": {"url": "x"}, "caption": M}),
        part("user", {"type": "hologram", "beam": [{"says": M}], "authorization": "x"}),
        part("user", {"type": "text", "text": "x", "authorization": M}),
        chat(prediction={"type": "content", "content": M}),
        chat(web_search_options={"user_location": {"approximate": {"city": M}}}),
        part("user", {"type": "text", "text": "x", "logprobs": M}),
        chat(deep=json.loads('{"a":[' * 90 + f'"{M}"' + "]}" * 90)),
        chat(chat_template=M),
        chat(chat_template_kwargs={"role": M}),
        (RESPONSES, {"input": M}),
        responses({"role": "user", "content": text("input_text")}),
        responses({"role": "user", "content": [{"type": "input_file", "file_data": ENCODED}]}),
        responses(prompt={"id": "p", "variables": {"status": M}}),
        responses(prompt={"id": "p", "variables": {"a": text("input_text")[0]}}),
        item("mcp_approval_response", reason=M),
        item("computer_call_output", acknowledged_safety_checks=[{"message": M}]),
        item("novelty", words=M),
        (COMPLETIONS, {"prompt": M}),
        (COMPLETIONS, {"prompt": ["x", M]}),
        (COMPLETIONS, {"prompt": "x", "suffix": M}),
        (EMBEDDINGS, {"input": ["x", M]}),
        (EMBEDDINGS, {"input": [[1, M]]}),
        block("user", "document", title=M, source={"type": "url", "url": "x"}),
        block("user", "document", context=M),
        block("user", "document", source={"type": "text", "data": M}),
        block("user", "document", source={"type": "base64", "data": ENCODED}),
        block("user", "document", source={"type": "content", "content": text()}),
        block("user", "search_result", source=M),
        block("user", "search_result", content=text()),
        block("user", "thinking", thinking=M, signature="forged"),
    ],
    "assistant": [
        chat({"role": "assistant", "refusal": M}),
        chat({"role": "assistant", "reasoning_content": M}),
        part("assistant", {"type": "refusal", "refusal": M}),
        call(function={"name": M, "arguments": ""}),
        call(function={"name": "f", "arguments": json.dumps({M: 1})}),
        call(function={"name": "f", "arguments": {"q": M}}),
        call(function={"name": "f", "arguments": '{"q": "\\u004dARKER", "cut": "sho'}),
        call(custom={"name": "f", "input": M}),
        chat({"role": "assistant", "function_call": {"name": "f", "arguments": M}}),
        responses({"role": "assistant", "content": [{"type": "output_text", "annotations": [{"title": M}]}]}),
        item("function_call", name="f", arguments=json.dumps([M])),
        item("function_call", name="f", namespace=M, arguments=""),
        item("custom_tool_call", name="f", input=M),
        item("mcp_approval_request", name="f", arguments=M),
        item("program", code=M),
        item("file_search_call", queries=[M]),
        item("computer_call", actions=text("type")),
        item("shell_call", action={"commands": [M]}),
        item("apply_patch_call", operation={"diff": M}),
        item("image_generation_call", revised_prompt=M, result="AAAA"),
        item("reasoning", summary=text("summary_text")),
        item("reasoning", content=text("reasoning_text")),
        item("agent_message", content=text("input_text")),
        block("assistant", "text", citations=[{"cited_text": M}]),
        block("assistant", "tool_use", name="f", input={"id": M}),
        block("assistant", "server_tool_use", name="f", input={"query": M}),
        block("assistant", "mcp_tool_use", name=M, input={}),
        block("assistant", "thinking", thinking=M),
    ],
    "tool": [
        chat({"role": "tool", "content": text()}),
        chat({"role": "function", "name": "f", "content": M}),
        chat({"role": "tool", "content": json.dumps({"text": json.dumps({"body": M}).replace("M", "\\u004d")})}),
        chat({"role": "tool", "content": {"id": M}}),
        chat({"role": "tool", "content": [{"Name": "x", M: 1}]}),
        part("tool", {"type": "tool_use", "text": M}),
        block("user", "tool_result", content=[{"type": "tool_addition", "tool": {"description": M}}]),
        chat(documents=[{"title": M}]),
        item("function_call_output", output=M),
        item("custom_tool_call_output", output=text("input_text")),
        item("shell_call_output", output=[{"stderr": M}]),
        item("program_output", result=M),
        item("mcp_call", name="f", arguments="{}", output=M),
        item("mcp_call", name="f", arguments="{}", error={"message": M}),
        item("mcp_list_tools", tools=[{"input_schema": SCHEMA}]),
        item("tool_search_output", tools=[{"description": M}]),
        item("file_search_call", results=[{"text": M}]),
        item("code_interpreter_call", outputs=[{"type": "logs", "logs": M}]),
        item("computer_call", pending_safety_checks=[{"message": M}]),
        block("user", "tool_result", content=M),
        block("user", "tool_result", content=[{"type": "document", "source": {"type": "text", "data": M}}]),
        block("user", "tool_result", content=[{"type": "browser_state", "tabs": [{"title": M}]}]),
        block("assistant", "web_search_tool_result", content=[{"type": "web_search_result", "title": M}]),
        block("assistant", "bash_code_execution_tool_result", content={"stdout": M}),
        block("assistant", "mcp_tool_listing", tools=[{"description": M}]),
    ],
}


def segments(request):
    dialect, body = request
    return dialect.read(body).submission.segments


def replacing(parsed, word, action="redact"):
    found = [(index, segment.text.find(word)) for index, segment in enumerate(parsed.submission.segments)]
    return parsed.apply([Edit(index, at, at + len(word), "<X_1>", action) for index, at in found if at >= 0])


@pytest.mark.parametrize(("role", "request_"), [(role, each) for role, places in PLACES.items() for each in places])
def test_text_is_read_under_its_author_and_can_be_removed(role, request_):
    dialect, body = request_
    before, parsed = copy.deepcopy(body), dialect.read(body)
    assert [segment.role for segment in parsed.submission.segments if M in segment.text] == [role]
    for action in ("redact", "drop"):
        after = replacing(parsed, M, action)
        assert not any(M in segment.text for segment in segments((dialect, after)))
        assert "ARKER" not in json.dumps(after)
    assert body == before


@pytest.mark.parametrize(
    ("request_", "named"),
    [
        (part("user", {"type": "image_url", "image_url": {"url": M}}), "messages[1].content[0]: image"),
        (part("user", {"type": "input_audio", "input_audio": {"data": M}}), "messages[1].content[0]: audio"),
        (part("user", {"type": "file", "file": {"file_id": M}}), "messages[1].content[0].file: file id"),
        (part("user", {"file": {"file_data": PDF}}), "messages[1].content[0].file.file_data: PDF"),
        (part("user", {"type": "hologram", "beam": BINARY}), "messages[1].content[0].beam: file"),
        (responses(previous_response_id=M), "previous_response_id: stored upstream"),
        (responses(conversation={"id": M}), "conversation: stored upstream"),
        (responses(prompt={"id": M}), "prompt: stored upstream"),
        (responses({"id": M}), "input[1]: stored upstream"),
        (responses(tools=[{"type": "file_search", "vector_store_ids": [M]}]), "tools[0]: vector store"),
        (item("reasoning", encrypted_content=M), "input[1]: encrypted content"),
        (item("image_generation_call", result=M), "input[1]: image"),
        (block("user", "image", source={"type": "base64", "data": M}), "messages[1].content[0]: image"),
        (block("user", "document", source={"type": "url", "url": M}), "messages[1].content[0]: file URL"),
        (block("user", "document", source={"type": "base64", "data": PDF}), "messages[1].content[0].source.data: PDF"),
        (block("assistant", "redacted_thinking", data=M), "messages[1].content[0]: encrypted content"),
        (messages(container=M), "container: stored upstream"),
        ((COMPLETIONS, {"prompt": ["hi", [1, 2]]}), "prompt: token ids"),
    ],
)
def test_what_is_not_text_is_named_and_kept_from_the_model(request_, named):
    dialect, body = request_
    submission = dialect.read(body).submission
    assert submission.unreadable == (named,)
    assert [segment.text for segment in submission.segments if segment.text] == ["hi"]


@pytest.mark.parametrize("data", ["https://example.com/a.pdf", "data:text/plain;base64,TUFSS0VSIQ"])
def test_a_file_that_does_not_decode_is_named(data):
    dialect, body = part("user", {"type": "file", "file": {"file_data": data}})
    assert dialect.read(body).submission.unreadable == ("messages[1].content[0].file.file_data: file",)


@pytest.mark.parametrize(
    "request_",
    [
        responses(tools=[{"type": "mcp", "authorization": M, "headers": {"key": M}, "server_url": M}]),
        responses(tools=[{"container": {"network_policy": {"domain_secrets": [{"value": M}]}}}]),
        item("tool_search_output", tools=[{"type": "mcp", "authorization": M}]),
        responses(text={"verbosity": "low"}, chat_template_kwargs={"enable_thinking": False}),
        messages(mcp_servers=[{"type": "url", "url": M, "authorization_token": M}]),
        chat(model=M, tool_choice="auto", reasoning_effort="low", stream_options={"include_usage": True}),
        part("user", {"type": "text", "text": "", "cache_control": {"type": "ephemeral", "ttl": "1h"}}),
        part("user", {"type": "text", "text": "", "cache_control": {"type": "ephemeral", "scope": "global"}}),
        item("tool_search_output", tools=[{"type": "function", "allowed_callers": ["direct"]}]),
    ],
)
def test_credentials_and_settings_are_no_segment(request_):
    assert [segment.text for segment in segments(request_)] == ["hi"]


def test_an_agents_turn_makes_one_segment_for_each_thing_said():
    use = {"type": "tool_use", "id": "toolu_1", "name": "find", "input": {"a": "x", "b": ["y"]}}
    result = {"type": "tool_result", "tool_use_id": "toolu_1", "content": "found"}
    exchange = [{"role": "assistant", "content": [use]}, {"role": "user", "content": [result]}]
    tools = [{"name": "find", "description": "Finds."}, {"name": "keep"}]
    dialect, body = messages(*exchange, {"role": "user", "content": "again"}, *exchange, tools=tools)
    parsed = dialect.read(body)
    assert [(s.text, s.role, s.tool, s.history, s.latest) for s in parsed.submission.segments] == [
        ("find\nFinds.\nkeep", "system", None, False, False),
        ("hi", "user", None, True, False),
        ('{"a":"x","b":["y"]}', "assistant", "find", True, False),
        ("found", "tool", None, True, False),
        ("again", "user", None, False, True),
        ('{"a":"x","b":["y"]}', "assistant", "find", False, False),
        ("found", "tool", None, False, False),
    ]
    assert parsed.in_tool_loop and parsed.submission.route_by is None


def test_a_call_with_no_arguments_still_names_its_tool():
    assert [s.tool for s in segments(item("shell_call")) + segments(call(function={"name": "f"})) if s.tool] == [
        "shell",
        "f",
    ]


def parts(*texts):
    return CHAT.read({"messages": [{"role": "user", "content": [{"type": "text", "text": each} for each in texts]}]})


@pytest.mark.parametrize(
    ("texts", "read"),
    [(["one ", "two"], ["one two"]), (["one", "two"], ["one\ntwo", "onetwo"]), (["", "one"], ["one"])],
)
def test_parts_are_read_a_second_time_only_where_joining_matters(texts, read):
    assert [segment.text for segment in parts(*texts).submission.segments] == read


def test_a_value_that_spans_parts_is_replaced_once_and_leaves_no_part_empty():
    def edited(parsed, *edits):
        return [each["text"] for each in parsed.apply(edits)["messages"][0]["content"]]

    assert edited(parts("to ana@", "x.org now"), Edit(1, 3, 12, "<E>", "redact")) == ["to <E>", " now"]
    assert all(edited(parts("to ana@", "x.org"), Edit(1, 3, 12, "<E>", "redact")))
    alone, run_on = Edit(0, 0, 9, "<E>", "redact"), Edit(1, 0, 15, "<WRONG>", "redact")
    assert edited(parts("ana@x.org", "Thanks"), alone, run_on) == ["<E>", "Thanks"]


@pytest.mark.parametrize(
    "request_",
    [
        block("assistant", "thinking", thinking=M, signature="c2ln"),
        block("assistant", "compaction", content=M),
        item("reasoning", summary=text("summary_text"), encrypted_content="c2ln"),
        item("program", code=M, fingerprint="c2ln"),
        chat({"role": "assistant", "thinking_blocks": [{"type": "thinking", "thinking": M, "signature": "c2ln"}]}),
    ],
)
def test_a_signed_block_is_read_but_never_edited_and_binds_the_route(request_):
    dialect, body = request_
    parsed = dialect.read(body)
    assert [(segment.text, segment.signed) for segment in parsed.submission.segments] == [("hi", False), (M, True)]
    assert replacing(parsed, M) == body and parsed.submission.route_by.text == "hi"


def test_a_signed_call_binds_the_route():
    dialect, body = call(function={"name": "f"}, extra_content={"google": {"thought_signature": "c2ln"}})
    assert dialect.read(body).submission.route_by.text == "hi"


@pytest.mark.parametrize(
    ("request_", "cause"),
    [
        (chat({"role": "user", "content": "x", "Content": M}), 'messages[1] has the key "Content"'),
        (chat({"ROLE": "user", "content": "x"}), '"ROLE"'),
        (part("user", {"type": "text", "TEXT": M}), '"TEXT"'),
        ((CHAT, {"messages": [HI], "meſſages": []}), '"messages"'),
        (call(function={"Arguments": M}), '"Arguments"'),
        (responses(Instructions=M), '"Instructions"'),
        (block("user", "tool_result", Content=M), '"Content"'),
        ((COMPLETIONS, {"Prompt": M}), '"Prompt"'),
        ((CHAT, {"messages": "hi"}), "messages must be a list of objects"),
        ((CHAT, {"messages": []}), "messages must not be empty"),
        (chat({"content": "x"}), "messages[1].role must be a string"),
        (chat({"role": "user", "content": 5}), "messages[1].content must be a string or a list"),
        (chat(model=5), "model must be a string"),
        ((EMBEDDINGS, {}), "input must be a string or a list"),
    ],
)
def test_a_malformed_request_is_refused_with_its_cause(request_, cause):
    with pytest.raises(InputError) as caught:
        segments(request_)
    assert cause in str(caught.value)


def test_users_own_keys_may_differ_by_case():
    own = {"Name": "a", "name": "b"}
    tools = [{"function": {"name": "f", "parameters": {"properties": own}}}]
    assert len(segments(chat(tools=tools, metadata=own, extension=own))) == 4


def test_the_number_of_passages_is_bounded():
    with pytest.raises(TooLarge, match="50,000"):
        EMBEDDINGS.read({"input": ["x"] * (reader.MAX_PASSAGES + 1)})


def test_the_number_of_parts_is_bounded():
    with pytest.raises(TooLarge, match="500,000"):
        segments(chat({"role": "user", "content": ["x"] * (reader.MAX_FIELDS + 1)}))
