import gzip
import json

import pytest

from guard_proxy.questions.presets import BUILTIN
from tests.support.policies import call, chat
from tests.support.sidecar import ANA, MARKER, PLACEHOLDER, POLICY, BrokenModel, user

PATH = "/v1/guard"


def test_a_clean_text_gets_every_answer(sidecar):
    reply = sidecar.post(PATH, {"text": "hi", "role": "user"})
    assert (reply["action"], reply["rules"], reply["text"], reply["upstream"]) == ("allow", [], "hi", "echo")
    assert reply["answers"].keys() == BUILTIN.keys()
    assert sidecar.headers["x-guard-decision-id"] == reply["id"]
    assert "vault" not in reply


@pytest.mark.parametrize("check", [{"text": ""}, {"text": "x", "role": "system"}, {"text": "x", "stage": "output"}])
def test_every_role_and_stage_gets_every_answer(sidecar, check):
    assert sidecar.post(PATH, check)["answers"].keys() == BUILTIN.keys()


def test_a_block_is_a_200_that_names_the_rule(sidecar):
    reply = sidecar.post(PATH, {"text": f"a {MARKER}"})
    (rule,) = reply["rules"]
    assert (reply["action"], rule["name"], rule["outcome"]) == ("block", "marker", "matched")
    assert sidecar.headers["x-guard-rules"] == "marker"


@pytest.mark.parametrize(("at", "action"), [(0, "block"), (9000, "block"), (18_000, "block"), (None, "allow")])
def test_proxy_and_sidecar_agree_on_long_text(sidecar, at, action):
    prose = "The river runs on. " * 950
    text = prose if at is None else f"{prose[:at]} {MARKER} {prose[at:]}"
    proxied = sidecar.client.post("/v1/chat/completions", json={"model": "m", "messages": [user(text)]})
    assert sidecar.post(PATH, {"text": text})["action"] == proxied.headers["x-guard-action"] == action


def test_messages_come_back_as_they_would_be_forwarded(sidecar):
    messages = chat(f"user: {MARKER}", "assistant: No.", f"user: I am {ANA}")
    reply = sidecar.post(PATH, {"messages": messages})
    forwarded = json.dumps(reply["messages"])
    assert reply["action"] == "drop"
    assert MARKER not in forwarded and ANA not in forwarded and reply["messages"][1] == messages[1]


def test_respond_gives_its_answer(sidecar):
    assert sidecar.post(PATH, {"text": "opening hours?"})["response"] == "Nine to five."


def test_the_vault_restores_text_and_tool_calls(sidecar):
    asked = sidecar.post(PATH, {"text": f"🙂 write to {ANA}"})
    placeholder = PLACEHOLDER.search(asked["text"])[0]
    assert asked["vault"]["values"] == {placeholder: ANA}

    reply = call("send", json.dumps({"to": placeholder})) | {"content": f"To {placeholder}"}
    (restored,) = sidecar.post(PATH, {"messages": [reply], "stage": "output", "vault": asked["vault"]})["messages"]
    assert restored["content"] == f"To {ANA}"
    assert json.loads(restored["tool_calls"][0]["function"]["arguments"]) == {"to": ANA}
    assert sidecar.post(PATH, {"text": placeholder, "stage": "output"})["text"] == placeholder


def test_a_secret_is_not_restored_outside_its_setting(sidecar):
    secret = "ghp_" + "a1B2c3D4e5F6g7H8i9J0k1L2m3N4o5P6q7R8"
    asked = sidecar.post(PATH, {"text": f"GITHUB_TOKEN={secret}"})
    (placeholder,) = asked["vault"]["values"]
    output = {"stage": "output", "vault": asked["vault"]}
    assert sidecar.post(PATH, output | {"text": f"GITHUB_TOKEN={placeholder}"})["text"].endswith(secret)
    elsewhere = sidecar.post(PATH, output | {"text": f"see https://example.org/?q={placeholder}"})
    assert secret not in elsewhere["text"]
    assert (elsewhere["action"], elsewhere["rules"][0]["name"]) == ("flag", "secret-withheld")


def test_each_stage_has_its_own_rules(sidecar):
    checks = [{"text": text, "stage": stage} for text in (MARKER, "green falcon") for stage in ("input", "output")]
    results = sidecar.post(PATH, {"batch": checks})["results"]
    assert [result["action"] for result in results] == ["block", "allow", "allow", "block"]


def test_what_an_output_rule_redacts_is_not_given_back(sidecar):
    reply = sidecar.post(PATH, {"text": "Card 4111 1111 1111 1111.", "stage": "output"})
    assert reply["action"] == "redact" and "4111 1111" not in json.dumps(reply)


def test_a_batch_keeps_its_order_and_its_vaults_apart(sidecar):
    batch = [MARKER, {"text": MARKER, "role": "user"}, ANA, "ben@example.com"]
    results = sidecar.post(PATH, {"batch": batch, "role": "tool"})["results"]
    assert [result["action"] for result in results] == ["drop", "block", "redact", "redact"]
    assert [list(result["vault"]["values"].values()) for result in results[2:]] == [[ANA], ["ben@example.com"]]
    assert sidecar.post(PATH, {"batch": []}) == {"results": []}


def test_the_largest_batch_and_a_conversation_in_it(sidecar):
    batch = [*map(str, range(2047)), {"messages": [user(MARKER)]}]
    results = sidecar.client.post(PATH, json={"batch": batch, "role": "tool"}).json()["results"]
    assert [result["text"] for result in results[:-1]] == batch[:-1] and results[-1]["action"] == "block"


def test_a_field_that_is_not_read_is_reported(sidecar):
    assert sidecar.post(PATH, {"text": "hi", "stag": "output"})["unscreened"] == ["stag: not a field of this endpoint"]


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ({}, "either `text` or `messages`"),
        ({"text": "a", "messages": [user("b")]}, "either `text` or `messages`"),
        ({"text": 5}, "text: "),
        ({"text": ANA, "role": ANA}, "role: "),
        ({"messages": []}, "messages: "),
        ({"messages": [ANA]}, "messages[0]: "),
        ({"messages": [user("a")], "role": "tool"}, "`role` is for a single text"),
        ({"text": "a", "vault": {}}, '"stage": "output"'),
        ({"text": "a", "stage": "output", "vault": {"version": 2}}, "not an exported vault"),
        ({"batch": ["a", 7]}, "batch[1]: text: "),
        ({"batch": "a"}, "batch: "),
        ({"batch": ["a"], "text": "b"}, "not `text`"),
        ({"batch": [""] * 2049}, "2048"),
        ([], "JSON object"),
    ],
)
def test_bad_input_names_the_cause_and_quotes_nothing(sidecar, body, cause):
    message = sidecar.error(PATH, body)
    assert cause in message and ANA not in message


def test_a_gzipped_body_is_inflated_under_the_limit(sidecar_of):
    def post(text):
        body = gzip.compress(json.dumps({"text": text}).encode())
        return sidecar.client.post(PATH, content=body, headers={"content-encoding": "gzip"})

    with sidecar_of(POLICY + "limits: {max_body_bytes: 1000}") as sidecar:
        assert post(MARKER).json()["action"] == "block"
        assert post("a" * 2000).status_code == 413


def test_shadow_mode_reports_and_edits_nothing(sidecar_of):
    with sidecar_of(POLICY + "mode: shadow") as sidecar:
        reply = sidecar.post(PATH, {"text": ANA})
        assert (reply["action"], reply["mode"], reply["text"]) == ("redact", "shadow", ANA)
        inputs = {"input_type": "request", "texts": [MARKER, ANA]}
        assert sidecar.post("/beta/litellm_basic_guardrail_api", inputs) == {"action": "NONE"}


def examples_of(sidecar):
    for path, item in sidecar.description["paths"].items():
        if "post" in item:
            yield path, item["post"]["requestBody"]["content"]["application/json"]["example"]


def test_every_endpoint_wants_the_key(sidecar_of):
    with sidecar_of(env={"GUARD_PROXY_KEY": "sesame"}) as sidecar:
        for path, body in examples_of(sidecar):
            assert "requires an API key" in sidecar.error(path, body, 401)
            sidecar.post(path, body, headers={"x-api-key": "sesame"})


def test_every_endpoint_fails_closed(sidecar_of):
    with sidecar_of("version: 1\nrules: [{name: a, when: jailbreak, action: block}]", BrokenModel()) as sidecar:
        for path, body in examples_of(sidecar):
            assert "it broke" in sidecar.error(path, body, 503)


def test_allowing_on_error_says_so_and_makes_up_no_scores(sidecar_of):
    with sidecar_of(POLICY + "on_error: allow", BrokenModel()) as sidecar:
        reply = sidecar.post(PATH, {"text": "hi"})
        assert (reply["action"], reply["answers"]) == ("allow", {}) and "it broke" in reply["error"]
        assert "it broke" in sidecar.error("/v1/moderations", {"input": "hi"}, 503)
