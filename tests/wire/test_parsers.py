"""Properties of the parsers, on generated input."""

import contextlib
import gzip
import json
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from guard_proxy.errors import InputError
from guard_proxy.text.segment import Edit
from guard_proxy.wire import body, sse
from guard_proxy.wire.dialects import DIALECTS
from guard_proxy.wire.fields import FIELDS, words
from guard_proxy.wire.jsontext import readable, rewritten
from guard_proxy.wire.usage import usage_in

TEXT = st.text('ab \n\\"{[é🙂', max_size=8)
LEAVES = st.none() | st.booleans() | st.integers() | TEXT


def trees(leaves, keys):
    return st.recursive(
        leaves, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(keys, inner, max_size=4), max_leaves=12
    )


KINDS = st.sampled_from(
    sorted(
        words(
            "text image document base64 url tool_use tool_result thinking redacted_thinking message "
            "function_call mcp_call image_generation_call function_call_output reasoning item_reference tool_addition"
        )
    )
)
KEYS = st.sampled_from([*sorted(FIELDS), "data", "variables", "other"])
VALUES = trees(LEAVES | KINDS, KEYS | st.sampled_from(["type", "content", "source", "data", "arguments"]))
PART = st.builds(
    lambda kind, rest: {**rest, "type": kind},
    KINDS,
    st.dictionaries(KEYS | st.sampled_from(["source", "data", "input"]), VALUES, max_size=3),
)
MESSAGE = st.fixed_dictionaries(
    {"role": st.sampled_from(["user", "assistant", "tool"]), "content": VALUES | st.lists(PART, max_size=3)},
    optional={"tool_calls": VALUES, "function_call": VALUES},
)
BODY = st.fixed_dictionaries(
    {"messages": st.lists(MESSAGE, min_size=1, max_size=2)},
    optional={
        "input": VALUES | st.lists(PART | MESSAGE, max_size=3),
        "prompt": VALUES,
        "tools": VALUES,
        "text": VALUES,
    },
)


@settings(max_examples=150)
@given(BODY, st.randoms(use_true_random=True))
def test_any_body_is_read_or_refused_and_takes_any_edits(request, random):
    before = json.dumps(request)
    for dialect in DIALECTS.values():
        try:
            parsed = dialect.read(request)
        except InputError:
            continue
        edits = [
            Edit(
                index, *sorted(random.sample(range(len(segment.text) + 1), 2)), "<X>", random.choice(["drop", "redact"])
            )
            for index, segment in enumerate(parsed.submission.segments)
            if segment.text
        ]
        assert body.parse_body(body.dump(parsed.apply(edits))).keys() == request.keys()
        assert json.dumps(request) == before


@given(st.binary(max_size=40) | trees(LEAVES, TEXT).map(lambda value: json.dumps(value).encode()), st.booleans())
def test_what_parses_is_what_python_would_read(raw, zipped):
    with contextlib.suppress(InputError):
        assert body.parse_body(gzip.compress(raw) if zipped else raw, "gzip" if zipped else None) == json.loads(raw)


@pytest.mark.parametrize(
    ("raw", "encoding", "cause"),
    [
        (b"\xef\xbb\xbf{}", None, "BOM"),
        ("{}".encode("utf-16"), None, "UTF-8"),
        (b"[]", None, "must be a JSON object"),
        (b'{"a": {"b": 1, "\\u0062": 2}}', None, "duplicate key"),
        (b'{"a": [' + b"0," * body.MAX_VALUES + b"0]}", None, "commas and brackets"),
        (b"{}", "gzip", "not valid gzip"),
        (gzip.compress(b"{}")[:-4], "gzip", "not one whole gzip stream"),
        (gzip.compress(b"{}") * 2, "gzip", "not one whole gzip stream"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_body_is_refused_with_its_cause(raw, encoding, cause):
    with pytest.raises(InputError, match=cause):
        body.parse_body(raw, encoding)


@given(trees(LEAVES | st.just("a\nMARKER"), TEXT), st.booleans(), st.integers(0, 2))
def test_json_stays_valid_and_only_the_finding_changes(value, ascii_only, layers):
    def wrapped(source):
        for _ in range(layers):
            source = json.dumps({"text": source}, ensure_ascii=ascii_only)
        return source

    plain = json.dumps([value, "MARKER"], ensure_ascii=ascii_only)
    source = wrapped(plain.replace("MARKER", "M\\u0041RKER"))
    edits = [Edit(0, *match.span(), '<"X">', "redact") for match in re.finditer("MARKER", readable(source))]
    result = rewritten(source, edits)
    for _ in range(layers):
        result = json.loads(result)["text"]
    assert json.loads(result) == json.loads(plain.replace("MARKER", '<\\"X\\">'))


def test_a_dropped_stretch_of_json_leaves_json():
    source = '[{"id": 1, "body": "fine"}, {"id": 2, "body": "bad words"}, {"id": 3}]'
    edit = Edit(0, source.index("bad"), source.index(' {"id": 3'), "[removed]", "drop")
    assert rewritten(source, [edit]) == source.replace("bad words", "[removed]")


def test_half_a_surrogate_pair_in_json_is_still_text():
    assert readable('["a\\ud83db"]') == '["a\ufffdb"]'


def framed(chunks):
    framer = sse.Framer()
    return [framer.feed(chunk) for chunk in chunks], framer.finish()


def data_of(blocks):
    return [event for block in blocks for event in sse.parse(block) if event.data is not None]


def test_events_follow_the_whatwg_rules():
    first = "\ufeffevent: a\rdata:  1\r\ndata\ndata:\u2028\x85\n\n".encode()
    stream = first + b": note\nevent: lost\n\nid: 7\ndata: 2\r\rdata: cut"
    assert data_of(framed([stream])[0]) == [("a", " 1\n\n\u2028\x85".encode()), ("", b"2")]


@given(
    st.lists(st.sampled_from([b"data: ", b"event: ", b":", b"x", b"\xff", b"\r", b"\n", b"\r\n", b"\n\n"]), max_size=20)
)
def test_a_stream_means_the_same_wherever_it_is_cut(pieces):
    stream = b"".join(pieces)
    cuts = [[stream[:at], stream[at:]] for at in range(len(stream))]
    for chunks in [*cuts, [bytes([byte]) for byte in stream]]:
        blocks, rest = framed(chunks)
        assert b"".join(blocks) + rest == stream
        assert data_of(blocks) == data_of([stream])


def test_an_endless_event_is_refused(monkeypatch):
    monkeypatch.setattr(sse, "MAX_EVENT_BYTES", 1000)
    with pytest.raises(sse.BadReply, match="more than 1,000 bytes"):
        framed([b"data: ", *[b"x" * 100] * 20])


def test_usage_is_only_the_counts():
    reply = {"text": '"usage": {"input_tokens": 1}', "input": {"usage": {"who": "ana"}}, "usage": {"output_tokens": 2}}
    assert usage_in(json.dumps(reply).encode()) == {"output_tokens": 2}


@pytest.mark.parametrize(
    "source",
    [
        '[Ticket 7] He wrote "Hi,\n\tmail MARKER" on a 5" screen',
        '{"a": "caf\\u00e9 \\ud83d\\ude42 \\/ MARKER",   "b": 1.50}',
        '{"cut": "sho\\nrt MARKER \\"',
        '["C:\\Users\\MARKER"]',
        '{"line": 1}\n{"line": "\\tMARKER"}\n',
    ],
)
def test_what_is_not_edited_keeps_its_bytes(source):
    at = readable(source).index("MARKER")
    assert rewritten(source, [Edit(0, at, at + 6, "<X>", "redact")]) == source.replace("MARKER", "<X>")


@given(
    st.lists(
        st.sampled_from(['"', "\\", "\\n", "\\u00e9", "\\ud83d", "\\ude42", "[", "{", " ", "1", "MARKER"]), max_size=14
    )
)
def test_an_edit_lands_on_its_text_in_anything_that_looks_like_json(pieces):
    source = "[" + "".join(pieces)
    edits = [Edit(0, *match.span(), "X", "redact") for match in re.finditer("MARKER", readable(source))]
    assert rewritten(source, edits) == source.replace("MARKER", "X")
