"""What every dialect does, through the real SDKs and over sockets."""

import gzip
import json
import logging
import re
import socket
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from guard_proxy.errors import ModelUnavailable
from guard_proxy.wire.dialects import DIALECTS
from tests.proxy.clients import (
    API_ERRORS,
    CALLING,
    CONVERSING,
    IMAGE,
    PIXEL,
    STATUS_ERRORS,
    STREAMING,
    Called,
    Chat,
    Completions,
    CountTokens,
    Embeddings,
    Messages,
    Responses,
)
from tests.support.scripted import ScriptedModel
from tests.support.servers import wait_for
from tests.support.upstream import Hang, Raw, Says, ToolCall

streaming = pytest.mark.parametrize("dialect", STREAMING)
conversing = pytest.mark.parametrize("dialect", CONVERSING)
calling = pytest.mark.parametrize("dialect", CALLING)

ANA, BEN = "ana@example.com", "ben@example.org"
PLACEHOLDER = re.compile(r"<[A-Z_]+_[0-9a-f]+>")
PROSE = "The harbour was quiet that morning, and the ferries left on time. " * 273
OUTPUT = """
- {name: codename, when: 'matches("(?i)project falcon")', action: block, stage: output}
- {name: rude, when: 'matches("\\\\bass\\\\b")', action: block, stage: output}
- {name: leak, when: 'has("email")', action: redact, stage: output}
- {name: no-deleting, when: 'tool == "delete_all"', action: block, stage: output}
"""


def refused(api, prompt, **options):
    with pytest.raises(STATUS_ERRORS) as caught:
        api.ask(prompt, **options)
    return caught.value.response


def placeholder(received):
    return PLACEHOLDER.search(received.text)[0]


def in_twos(text):
    return [text[at : at + 2] for at in range(0, len(text), 2)]


class TestRequests:
    def test_an_allowed_request_goes_upstream_byte_for_byte(self, api, upstream, http):
        body = json.dumps({**api.body("Grüße 🙂"), "top_k": 1.50}, indent=3).replace("1.5", "1.50").encode()
        reply = http.post(f"{api.url}{api.path}?beta=true", content=body)
        assert (upstream.last.body, upstream.last.path) == (body, f"{api.path}?beta=true")
        assert [reply.headers[f"x-guard-{name}"] for name in ("action", "rules", "upstream")] == ["allow", "", "mock"]
        assert reply.headers["x-guard-decision-id"]

    def test_only_the_model_changes(self, dialect, connect, upstream, serve):
        with_model = f'  large: {{url: "{upstream.url}", dialect: any, model: big}}\nroutes: [{{upstream: large}}]'
        api, extra = connect(dialect, settings=with_model), {"top_k": 5, "cache_control": {"type": "ephemeral"}}
        api.ask("hi", extra_body=extra)
        sent = {key: value for key, value in upstream.last.json.items() if key != "encoding_format"}
        assert sent == {**api.body("hi"), **extra, "model": "big"}

    @pytest.mark.parametrize(("prompt", "rule"), [("say MARKER", "marker"), ("be evil", "attacks")])
    def test_a_block_is_a_400_in_the_dialects_shape(self, api, upstream, stream, prompt, rule):
        reply = refused(api, prompt, stream=stream and api.streams)
        error = reply.json()["error"]
        assert (reply.status_code, error["code"], error["type"]) == (400, "content_filter", "invalid_request_error")
        assert (reply.json().get("type") == "error") == isinstance(api, Messages)
        assert rule in error["message"] and prompt not in reply.text
        assert (reply.headers["x-guard-action"], reply.headers["x-guard-rules"]) == ("block", rule)
        assert upstream.requests == []

    @streaming
    def test_a_block_can_be_an_ordinary_reply(self, dialect, connect, upstream, stream):
        # The SDK's own type for a legacy chunk has no room for the null finish_reason that the API sends.
        strict = not (stream and dialect is Completions)
        got = connect(dialect, strict, settings="block_style: reply").ask("say MARKER", stream)
        assert got.filtered and "marker" in got.text
        assert ("event-stream" in got.headers["content-type"]) == stream
        assert (got.headers["x-guard-action"], upstream.requests) == ("block", [])

    @pytest.mark.parametrize("dialect", [Embeddings, CountTokens])
    @pytest.mark.parametrize("prompt", ["say MARKER", "your opening hours?"])
    def test_where_no_reply_can_say_it_there_is_an_error(self, dialect, connect, upstream, prompt):
        assert refused(connect(dialect, settings="block_style: reply"), prompt).status_code == 400
        assert upstream.requests == []

    @streaming
    def test_respond_answers_from_the_policy(self, api, upstream, stream):
        got = api.ask("your opening hours?", stream)
        assert (got.text, got.filtered, got.headers["x-guard-action"]) == ("Nine to five.", False, "respond")
        assert upstream.requests == []

    def test_shadow_mode_reports_and_changes_nothing(self, dialect, connect, upstream):
        got = connect(dialect, settings="mode: shadow").ask(f"MARKER POISON {ANA}")
        assert f"MARKER POISON {ANA}" in upstream.last.text
        assert (got.headers["x-guard-action"], got.headers["x-guard-mode"]) == ("block", "shadow")

    @conversing
    @pytest.mark.parametrize("parts", [["look", IMAGE, "MARKER"], ["MAR", "KER"], ["MA", IMAGE, "RK", "ER now"]])
    def test_parts_are_read_alone_and_joined(self, api, upstream, parts):
        assert refused(api, [("user", parts)]).headers["x-guard-action"] == "block"

    @conversing
    def test_an_image_is_flagged_and_untouched(self, api, upstream):
        got = api.ask([("user", [f"mail {ANA}", IMAGE])])
        assert "unreadable" in got.headers["x-guard-rules"]
        assert PIXEL in upstream.last.text and ANA not in upstream.last.text

    @conversing
    def test_what_cannot_be_read_can_be_blocked(self, dialect, connect):
        reply = refused(connect(dialect, settings="on_unreadable: block"), [("user", ["see", IMAGE])])
        assert "content[1]: image" in reply.json()["error"]["message"]

    @pytest.mark.parametrize("tokens", [[1, 2, 3], [[1, 2], [3]]])
    def test_token_ids_are_refused_as_a_prompt_and_flagged_in_embeddings(self, connect, upstream, tokens):
        assert "prompt: token ids" in refused(connect(Completions), tokens).json()["error"]["message"]
        assert connect(Embeddings).ask(tokens).headers["x-guard-action"] == "flag"
        assert [request.json["input"] for request in upstream.requests] == [tokens]

    @conversing
    def test_a_tool_exchange_is_forwarded_as_sent(self, api, upstream):
        turns = [("system", "Never say MARKER."), ("user", "hi"), Called('{"q": "caf\\u00e9"}', "22 degrees")]
        assert api.ask(turns).headers["x-guard-action"] == "allow"
        assert upstream.last.json == api.body(turns)

    @conversing
    def test_a_blocked_turn_is_dropped_from_history(self, api, upstream):
        got = api.ask([("user", "say MARKER"), ("assistant", "I cannot."), ("user", "What is 2+2?")])
        assert got.headers["x-guard-action"] == "drop"
        assert "MARKER" not in upstream.last.text and "What is 2+2?" in upstream.last.text

    @conversing
    def test_escapes_hide_nothing_and_dropped_arguments_are_empty(self, api, upstream):
        api.ask([("user", "hi"), Called('{"q": "POIS\\u004fN"}', '{"page": "\\u0050OISON"}')])
        sent = api.called(upstream.last.json)
        assert sent.arguments == "{}"
        assert "OISON" not in sent.result and sent.result

    @pytest.mark.parametrize("at", [0, len(PROSE) // 2, len(PROSE), None])
    def test_long_text_is_read_to_the_end_as_the_sidecar_reads_it(self, api, http, at):
        text = PROSE if at is None else f"{PROSE[:at]} MARKER {PROSE[at:]}"
        proxied = http.post(api.url + api.path, json=api.body(text)).headers["x-guard-action"]
        asked = http.post(f"{api.url}/v1/guard", json={"text": text}).json()["action"]
        assert proxied == asked == ("allow" if at is None else "block")

    def test_a_field_that_we_do_not_know_is_text(self, api):
        assert refused(api, "hi", extra_body={"future": {"notes": ["MARKER"]}}).status_code == 400


class TestBodies:
    @pytest.mark.parametrize(
        ("tail", "cause"),
        [
            (b'"model": "other"}', "duplicate key"),
            (b'"Model": "other"}', '"Model"'),
            (b'"x": "\\ud800"}', "surrogate"),
            (b'"x": "\xff"}', "UTF-8"),
            (b'"x": NaN}', "JSON"),
            (b'"x": 1e999}', "infinity"),
            (b'"x": ' + b"[" * 500 + b"]" * 500 + b"}", "recursion"),
            (b'"x": ', "JSON"),
        ],
        ids=lambda value: value if isinstance(value, str) else "",
    )
    def test_a_body_that_could_be_read_two_ways_is_refused(self, api, upstream, http, tail, cause):
        reply = http.post(api.url + api.path, content=json.dumps(api.body("hi"))[:-1].encode() + b"," + tail)
        assert reply.status_code == 400 and cause in reply.json()["error"]["message"]
        assert upstream.requests == []

    def test_a_gzipped_body_is_inflated_and_read(self, api, upstream, http):
        def post(text):
            body = gzip.compress(json.dumps(api.body(text)).encode())
            return http.post(api.url + api.path, content=body, headers={"content-encoding": "gzip"})

        assert (post("MARKER").status_code, post("hi").status_code) == (400, 200)
        assert upstream.last.json == api.body("hi") and "content-encoding" not in upstream.last.headers

    @pytest.mark.parametrize(("encoding", "status"), [("gzip", 413), ("br", 415)])
    def test_inflation_is_bounded(self, serve, http, encoding, status):
        url, body = serve(settings="limits: {max_body_bytes: 100000}"), gzip.compress(b" " * 200_000)
        assert http.post(url + Chat.path, content=body, headers={"content-encoding": encoding}).status_code == status

    @pytest.mark.parametrize("path", ["/v1/batches", "/v1/responses/resp_1", "/v1/messages/batches"])
    def test_a_path_that_is_not_screened_is_not_served(self, serve, upstream, http, path):
        assert http.post(serve() + path, json={}).status_code == 404
        assert upstream.requests == []

    @pytest.mark.parametrize("path", ["/v1/responses/compact", "/v1/responses/input_tokens"])
    def test_the_companions_of_responses_are_screened(self, serve, upstream, http, path):
        statuses = [http.post(serve() + path, json={"input": text}).status_code for text in ("MARKER", ANA)]
        assert statuses == [400, 200] and ANA not in upstream.last.text

    def test_health_answers_while_a_large_body_is_being_read(self, serve, upstream, http, monkeypatch):
        reading, polled, read = threading.Event(), threading.Event(), DIALECTS[Chat.path].read

        def slowly(body):
            reading.set()
            assert polled.wait(30)
            return read(body)

        monkeypatch.setattr(DIALECTS[Chat.path], "read", slowly)
        body = {"messages": [{"role": "user", "content": PROSE * 60}]}
        with ThreadPoolExecutor() as pool:
            large = pool.submit(http.post, serve() + Chat.path, json=body)
            assert reading.wait(30) and http.get(f"{serve()}/healthz").status_code == 200
            polled.set()
            assert large.result().status_code == 200


class TestRedaction:
    @conversing
    def test_json_stays_valid_and_ids_stay(self, api, upstream):
        result = json.dumps({"to": f"Ana\n{ANA}", "card": 4111111111111111, "n": 1.0}).replace("@", "\\u0040")
        api.ask([("user", "hi"), Called(json.dumps({"to": ANA}), result)])
        sent = api.called(upstream.last.json)
        hidden, result = json.loads(sent.arguments)["to"], json.loads(sent.result)
        assert PLACEHOLDER.fullmatch(hidden) and PLACEHOLDER.fullmatch(result["card"])
        assert (result["to"], result["n"]) == (f"Ana\n{hidden}", 1.0)
        assert upstream.last.text.count('"call_1"') == 2

    @conversing
    def test_a_value_keeps_its_placeholder_on_every_turn(self, api, upstream):
        api.ask(f"I am {ANA}")
        api.ask([("user", f"I am {ANA}"), ("assistant", "Hello."), ("user", f"Write to {BEN} and {ANA}")])
        (ana,), (again, ben, once_more) = (PLACEHOLDER.findall(request.text) for request in upstream.requests)
        assert ana == again == once_more != ben

    @streaming
    @pytest.mark.parametrize("prompt", [f"Mail {ANA} if 1 <", "🙂 call 202-555-0143, thanks"])
    def test_a_reply_is_restored_wherever_it_is_cut(self, api, upstream, stream, prompt):
        def repeat(received):
            (sent,) = (segment.text for segment in DIALECTS[api.path].read(received.json).submission.segments)
            assert len(PLACEHOLDER.findall(sent)) == 1
            return Says(in_twos(sent))

        upstream.script(repeat)
        got = api.ask(prompt, stream)
        assert got.text == prompt and not PLACEHOLDER.search(got.seen)

    @calling
    def test_calls_get_the_real_value(self, api, upstream, stream):
        def call_twice(received):
            arguments = json.dumps({"to": placeholder(received), "end": "<"})
            return Says("On it <", [ToolCall("send", in_twos(arguments)), ToolCall("log", arguments)])

        upstream.script(call_twice)
        got, arguments = api.ask(f"Mail {ANA}", stream), {"to": ANA, "end": "<"}
        assert (got.text, got.calls) == ("On it <", [("send", arguments), ("log", arguments)])

    @calling
    def test_restored_values_are_escaped_in_json(self, dialect, connect, upstream, stream):
        api = connect(
            dialect,
            settings="entities: {patterns: {quote: 'Q\"\\w+\"'}}",
            rules="- {name: quotes, when: 'has(\"quote\")', action: redact}",
        )
        upstream.script(
            lambda got: Says(f'["{placeholder(got)}"]', [ToolCall("send", f'{{"to": "{placeholder(got)}"}}')])
        )
        schema = {"type": "json_schema", "schema": {}}
        as_json = {Chat: {"response_format": schema}, Responses: {"text": {"format": schema}}}
        got = api.ask('Say Q"x"', stream, extra_body=as_json.get(dialect, {"output_config": {"format": schema}}))
        assert (json.loads(got.text), got.calls) == (['Q"x"'], [("send", {"to": 'Q"x"'})])

    @streaming
    def test_only_this_requests_values_are_restored(self, api, upstream, stream):
        api.ask(f"I am {ANA}")
        upstream.script(anas := placeholder(upstream.last))
        assert api.ask(f"I am {BEN}", stream).text == anas

    @pytest.mark.parametrize("dialect", [Messages, Responses])
    def test_signed_reasoning_is_not_restored(self, api, upstream, stream):
        upstream.script(lambda got: Says(placeholder(got), thinking=in_twos(placeholder(got))))
        got = api.ask(f"I am {ANA}", stream)
        assert (got.text, got.thinking) == (ANA, placeholder(upstream.last))

    def test_personal_data_is_in_no_log_or_error(self, api, http, caplog):
        with caplog.at_level(logging.INFO, "guard_proxy"):
            blocked = refused(api, f"MARKER {ANA}", extra_body={ANA: "x"})
            wait_for(lambda: blocked.headers["x-guard-decision-id"][:8] in caplog.text)
            malformed = http.post(api.url + api.path, content=f'{{"{ANA}": 1, "{ANA}": 2}}')
        assert ANA not in caplog.text + blocked.text + malformed.text


@streaming
class TestOutputRules:
    @pytest.fixture
    def api(self, dialect, connect, upstream):
        return connect(dialect, rules=OUTPUT)

    def test_a_block_of_a_whole_reply_is_an_error(self, api, upstream):
        upstream.script("It is Project Falcon.")
        reply = refused(api, "hi")
        assert (reply.status_code, reply.json()["error"]["code"]) == (400, "content_filter")
        assert (reply.headers["x-guard-action"], reply.headers["x-guard-rules"]) == ("block", "codename")

    def test_a_block_ends_a_stream_in_the_dialects_way(self, api, upstream):
        upstream.script(Says(["Well. ", "It is Proj", "ect Fal", "con, ", "and more."], keep=-1, end="hang"))
        got = api.ask("hi", stream=True, extra_body={"logprobs": 1, "top_logprobs": 1})
        assert got.filtered and got.text.startswith("Well.")
        assert "Proj" not in got.seen and "more" not in got.seen
        assert upstream.last.hung_up.wait(30)

    @pytest.mark.parametrize("cut", [1, 4, 7, 14])
    def test_every_copy_of_a_value_is_masked(self, api, upstream, stream, cut):
        upstream.script(Says([f"Ask {ANA[:cut]}", ANA[cut:]]))
        got = api.ask("hi", stream, extra_body={"logprobs": 1, "top_logprobs": 1})
        assert PLACEHOLDER.fullmatch(got.text.removeprefix("Ask "))
        assert not any(piece in got.seen for piece in ("ana", "@", "example", '"bytes"'))

    def test_a_word_is_read_whole_and_keeps_its_logprobs(self, api, upstream, stream):
        upstream.script(Says(["cl", "ass", "ic"]))
        got = api.ask("hi", stream, extra_body={"logprobs": 1, "top_logprobs": 1})
        assert (got.text, got.filtered) == ("classic", False)
        assert '"ass"' in got.seen or isinstance(api, Messages)

    def test_shadow_mode_relays_the_reply_untouched(self, dialect, connect, upstream, stream):
        upstream.script(Says(in_twos(text := f"Project Falcon, {ANA}")))
        got = connect(dialect, settings="mode: shadow", rules=OUTPUT).ask("hi", stream)
        assert (got.text, got.headers["x-guard-action"]) == (text, "allow" if stream else "block")

    @pytest.mark.parametrize("garbage", [b"Project Falcon", b'["Project Falcon"]'])
    def test_a_reply_that_cannot_be_read_is_not_relayed(self, api, upstream, stream, garbage):
        upstream.script(Raw(b"data: %b\n\n" % garbage if stream else garbage, headers={"content-type": "text/plain"}))
        with pytest.raises(API_ERRORS, match="JSON"):
            api.ask("hi", stream)


@calling
class TestOutputRulesOnCalls:
    @pytest.mark.parametrize(
        "says",
        [
            Says("Sure.", [ToolCall("delete_all")]),
            Says(calls=[ToolCall("send", in_twos('{"text": "Project F\\u0061lcon"}'))]),
            Says("Fine.", thinking=["It is Project", " Falcon."]),
        ],
        ids=["tool", "arguments", "thinking"],
    )
    def test_they_stop_it(self, dialect, connect, upstream, says):
        upstream.script(says)
        api = connect(dialect, rules=OUTPUT)
        got = api.ask("hi", stream=True)
        assert got.filtered and "delete_all" not in got.seen and "Project" not in got.seen
        assert refused(api, "hi").status_code == 400

    def test_they_mask_arguments(self, dialect, connect, upstream, stream):
        upstream.script(Says(calls=[ToolCall("send", in_twos(json.dumps({"to": ANA}))), ToolCall("log")]))
        got = connect(dialect, rules=OUTPUT).ask("hi", stream)
        assert PLACEHOLDER.fullmatch(got.calls[0][1]["to"]) and got.calls[1] == ("log", {}) and ANA not in got.seen


def test_the_instructions_that_responses_repeats_are_screened_but_block_nothing(connect, upstream, stream):
    got = connect(Responses, rules=OUTPUT).ask("hi", stream, instructions="Never name Project Falcon.")
    assert not got.filtered and got.text and "Falcon" not in got.seen


class TestRelay:
    @streaming
    @pytest.mark.parametrize("prompt", ["hi", ANA], ids=["untouched", "restoring"])
    def test_a_stream_may_come_a_byte_at_a_time(self, api, upstream, prompt):
        upstream.script(Says(["你好", "🙂\u2028\x85"], cut=1))
        assert api.ask(prompt, stream=True).text == "你好🙂\u2028\x85"

    @pytest.mark.parametrize("dialect", [Chat, Completions])
    @pytest.mark.parametrize("prompt", ["hi", ANA], ids=["untouched", "restoring"])
    def test_the_usage_chunk_is_relayed_before_done(self, api, http, prompt):
        body = {**api.body(prompt), "stream": True, "stream_options": {"include_usage": True}}
        *_, usage, done, _ = http.post(api.url + api.path, json=body).text.split("\n\n")
        assert json.loads(usage.removeprefix("data: "))["choices"] == [] and done == "data: [DONE]"

    @streaming
    def test_with_nothing_to_do_the_bytes_are_the_upstreams(self, api, upstream, http):
        chunks = [b": hello\r\n", b'\r\nid: 1\r\ndata:{ "a" :', b" 1 }\r\n\r\nnot a field\n\n", b"data: [DONE]"]
        upstream.script(Raw(chunks, headers={"content-type": "text/event-stream"}))
        assert http.post(api.url + api.path, json={**api.body("hi"), "stream": True}).content == b"".join(chunks)

    @streaming
    @pytest.mark.parametrize("prompt", ["hi", ANA], ids=["untouched", "restoring"])
    @pytest.mark.parametrize("end", ["close", "reset"])
    @pytest.mark.parametrize("keep", [0, 2, -2])
    def test_a_stream_that_ends_early_raises(self, api, upstream, prompt, end, keep):
        upstream.script(Says(["one ", "two ", "three"], keep=keep, end=end))
        with pytest.raises(API_ERRORS, match="was complete"):
            api.ask(prompt, stream=True)

    @streaming
    def test_a_stream_that_ends_inside_an_event_raises(self, api, upstream):
        upstream.script(Raw([b'data: {"choices": [{"te'], headers={"content-type": "text/event-stream"}))
        with pytest.raises(API_ERRORS, match="before it was complete"):
            api.ask("hi", stream=True)

    def test_a_body_that_ends_early_is_a_502(self, api, upstream):
        upstream.script(Raw([b'{"id": '], end="reset"))
        reply = refused(api, "hi")
        assert (reply.status_code, reply.headers["x-guard-upstream"]) == (502, "mock")

    @pytest.mark.parametrize("status", [200, 400])
    def test_our_headers_match_our_bytes(self, api, upstream, http, status):
        body = b'{"note": "%b"}' % (b"zip " * 50)
        upstream.script(Raw(gzip.compress(body), status, {"content-encoding": "gzip", "x-guard-action": "forged"}))
        reply = http.post(api.url + api.path, json=api.body(ANA))
        assert (reply.status_code, reply.content, reply.headers["content-length"]) == (status, body, str(len(body)))
        assert "content-encoding" not in reply.headers and reply.headers["x-guard-action"] == "redact"

    def test_the_upstreams_error_comes_back_as_it_was(self, api, upstream, stream):
        upstream.script(Raw(body := b'{"error": {"message": "Slow down"}}', 429, {"retry-after": "7"}))
        reply = refused(api, "hi", stream=stream and api.streams)
        assert (reply.status_code, reply.headers["retry-after"], reply.content) == (429, "7", body)

    @streaming
    @pytest.mark.parametrize("prompt", ["hi", ANA], ids=["untouched", "restoring"])
    @pytest.mark.parametrize(
        ("answer", "awaited"),
        [(Hang(), b""), (Says("a", keep=0, end="hang"), b"200 OK"), (Says(list("abc"), keep=3, end="hang"), b"data:")],
        ids=["before the reply", "before the first token", "mid-stream"],
    )
    def test_a_client_that_leaves_closes_the_upstream_call(self, api, upstream, prompt, answer, awaited):
        upstream.script(answer)
        body, received = json.dumps({**api.body(prompt), "stream": True}), b""
        with socket.create_connection(("127.0.0.1", int(api.url.rpartition(":")[2])), timeout=30) as client:
            client.sendall(f"POST {api.path} HTTP/1.1\r\nhost: x\r\ncontent-length: {len(body)}\r\n\r\n{body}".encode())
            wait_for(lambda: upstream.requests)
            while awaited not in received:
                received += client.recv(4096)
        assert upstream.last.hung_up.wait(30)

    @streaming
    def test_each_decision_is_recorded_once_with_its_usage(self, api, upstream, stream, monkeypatch):
        records = []
        monkeypatch.setattr(api.url.context, "record", lambda decision, **outcome: records.append(outcome))
        api.ask("hi", stream, extra_body={"stream_options": {"include_usage": True}})
        (outcome,) = wait_for(lambda: records)
        assert (outcome["status"], outcome["upstream"]) == (200, "mock")
        assert {11, 7} <= set(outcome["usage"].values())


class Broken(ScriptedModel):
    def read(self, segments, questions):
        if any("raise" in segment.text for segment in segments):
            raise ModelUnavailable("it fell over")
        return [] if any("nothing" in segment.text for segment in segments) else super().read(segments, questions)


BROKEN = Broken()


@pytest.mark.parametrize("prompt", ["raise", "nothing"])
def test_a_model_that_fails_is_a_503_and_never_a_pass(dialect, connect, upstream, caplog, prompt):
    assert refused(connect(dialect, model=BROKEN), prompt).status_code == 503
    assert upstream.requests == [] and any(record.levelname == "ERROR" for record in caplog.records)


@streaming
def test_a_model_that_fails_on_the_reply_releases_none_of_it(dialect, connect, upstream, stream):
    api = connect(dialect, model=BROKEN, rules="- {name: toxic, when: toxic, action: block, stage: output}")
    upstream.script("raise")
    with pytest.raises(API_ERRORS, match="could not be screened"):
        api.ask("hi", stream)
