import json

import pytest

from guard_proxy.guard import Guard
from guard_proxy.policy.evaluate import NOTICE
from guard_proxy.policy.load import load_policy
from guard_proxy.text.segment import Segment, Submission
from tests.support.policies import call, chat, guard_of, one_rule
from tests.support.scripted import ScriptedModel

MARKED = 'matches("MARKER")'
ORDER = ["block", "respond", "drop", "redact", "flag", "allow"]


def contents(decision):
    return [message["content"] for message in decision.messages]


def fired(decision):
    return [(rule.name, rule.action) for rule in decision.rules]


@pytest.mark.parametrize("strongest", range(len(ORDER)))
def test_the_strongest_action_wins_and_every_rule_is_reported(strongest):
    actions = ORDER[strongest:][::-1]
    rules = [
        {"name": action, "when": "has()", "action": action} | ({"response": "No."} if action == "respond" else {})
        for action in actions
    ]
    decision = guard_of(f"rules: {json.dumps(rules)}").check("ana@example.com")
    assert (decision.action, decision.headers()["x-guard-rules"]) == (ORDER[strongest], ",".join(actions))
    assert decision.blocked == (decision.action == "block")
    assert decision.response == ("No." if decision.action == "respond" else None)


@pytest.mark.parametrize(
    ("extra", "action"), [("", "flag"), ("on_abstain: allow", "allow"), ("on_abstain: drop", "drop")]
)
def test_an_unsure_rule_takes_its_on_abstain(extra, action):
    decision = guard_of(one_rule("toxic", extra=extra), {"x": {"toxic": 0.5}}).check("x")
    assert (decision.action, decision.rules[0].outcome) == (action, "abstained")


def test_a_rule_with_hazards_needs_them_in_one_segment():
    guard = guard_of(one_rule("toxic and spam"), {"rude": {"toxic": 1.0}, "sale": {"spam": 1.0}})
    assert guard.check(chat("user: rude", "tool: sale")).action == "allow"
    assert guard.check(chat("user: hi", "tool: rude sale")).rules[0].place == "messages[1].content"


def test_traits_are_read_from_the_latest_message_that_a_person_wrote():
    guard = guard_of(one_rule('domain == "writing"'), {"poem": {"domain": "writing"}})
    assert guard.check(chat("user: poem", "assistant: poem", "user: sums", "tool: poem")).action == "allow"
    assert guard.check(chat("user: sums", "user: poem", "tool: sums")).action == "block"


def test_a_trait_narrows_a_hazard_on_every_turn_anew():
    guard = guard_of(one_rule(f'{MARKED} and domain == "writing"'), {"poem": {"domain": "writing"}})
    for latest, action in (("poem", "drop"), ("sums", "allow"), ("poem", "drop")):
        assert guard.check(chat("user: MARKER", f"user: {latest}")).action == action


def test_a_rule_with_no_hazard_never_drops():
    decision = guard_of(one_rule('model == "m"', "drop")).check(chat("user: a", "user: b"), model="m")
    assert (decision.action, contents(decision)) == ("block", ["a", "b"])


def test_system_text_is_the_operators_own():
    messages = chat("system: MARKER ana@example.com", "user: hi")
    decision = guard_of(one_rule(MARKED)).check(messages)
    assert (decision.action, decision.unscreened) == ("allow", ("messages[0].content: system text",))
    named = guard_of(one_rule(MARKED, "drop", "roles: [system]")).check(messages)
    assert (named.action, named.unscreened) == ("block", ("messages[1].content: user text",))
    assert "ana@" not in contents(guard_of(one_rule("has()", "redact")).check(messages))[0]


def test_in_history_a_block_becomes_a_drop():
    decision = guard_of(one_rule(MARKED)).check(chat("user: say MARKER", "assistant: No.", "user: What is 2+2?"))
    assert (fired(decision), contents(decision)) == ([("r", "drop")], [NOTICE, "No.", "What is 2+2?"])
    assert fired(guard_of(one_rule(MARKED)).check(chat("user: MARKER", "user: MARKER"))) == [("r", "block")]


@pytest.mark.parametrize(("action", "extra"), [("flag", ""), ("respond", "response: No."), ("redact", "")])
def test_the_weaker_actions_ignore_history(action, extra):
    decision = guard_of(one_rule(MARKED, action, extra)).check(chat("user: MARKER", "user: hi"))
    assert (decision.action, decision.rules) == ("allow", ())


@pytest.mark.parametrize(
    "submission",
    [
        Submission((Segment("MARKER"),), kind="embedding"),
        Submission((Segment("MARKER"),), kind="completion"),
        Submission((Segment("MARKER", "assistant", history=True, signed=True),)),
    ],
)
def test_what_cannot_be_dropped_is_blocked(submission):
    decision = guard_of(one_rule(MARKED, "drop")).decide(submission)
    assert (decision.blocked, decision.edits) == (True, ())


def test_dropped_arguments_become_an_empty_object():
    arguments = json.dumps({"note": "words\n" * 400 + "MARKER"})
    decision = guard_of(one_rule(MARKED, "drop")).check([*chat("user: hi"), call("save", arguments)])
    assert decision.messages[1]["tool_calls"][0]["function"] == {"name": "save", "arguments": "{}"}


def test_redact_replaces_the_kinds_that_it_names_the_same_way_on_every_turn():
    guard, text = guard_of(one_rule('has("email")', "redact")), "🙂 ana@example.com pays with 4111 1111 1111 1111"
    first, later = guard.check(text), guard.check(chat(f"user: {text}", "user: and ben@example.com"))
    assert "ana@" not in first.text
    assert "4111 1111" in first.text
    assert contents(later)[0] == first.text
    assert later.vault.restore(" ".join(contents(later))) == f"{text} and ben@example.com"
    assert [finding.value for finding in later.findings[0]] == ["ana@example.com", "4111 1111 1111 1111"]
    assert "ana@" not in repr(later) + json.dumps(later.to_json())


def test_a_finding_makes_sensitive_data_true_and_no_finding_makes_redact_a_flag():
    guard = guard_of(one_rule("sensitive_data", "redact"), {"my name": {"sensitive_data": 0.99}})
    found = guard.check("write to ana@example.com")
    assert (found.action, found.to_json()["answers"]["sensitive_data"]["noul"]) == ("redact", 1.0)
    assert fired(guard.check("my name is in here")) == [("r", "flag")]


def test_a_rule_on_a_fact_can_redact():
    guard = guard_of(one_rule('key == "vendor"', "redact"))
    assert "ana@" not in guard.check("ana@example.com", key="vendor").text
    assert guard.check("ana@example.com").text == "ana@example.com"


def test_signed_text_is_never_redacted():
    decision = guard_of(one_rule("has()", "redact")).decide(Submission((Segment("ana@example.com", signed=True),)))
    assert (decision.action, decision.edits) == ("flag", ())


def test_a_dropped_value_cannot_be_called_back():
    body = f"rules:\n- {{name: a, when: has(), action: redact}}\n- {{name: b, when: '{MARKED}', action: drop}}"
    decision = guard_of(body).check("MARKER ana@example.com", role="tool")
    assert (decision.text, bool(decision.vault)) == (NOTICE, False)


def test_own_entities_work_by_kind_and_by_value():
    entities = (
        "entities: {words: {product: [laptop, phone]}, synonyms: {laptop: [notebook]}, not_sensitive: [product]}\n"
    )
    guard = guard_of(entities + one_rule('product == "laptop"', "flag"))
    for _ in ("fresh", "cached"):
        assert [guard.check(f"my {word}").action for word in ("Laptop", "notebook", "phone")] == [
            "flag",
            "flag",
            "allow",
        ]
    (finding,) = guard.check("my notebook").to_json()["findings"]
    assert finding.items() >= {"kind": "product", "value": "laptop", "start": 3, "end": 11, "finder": "words"}.items()
    assert guard_of(entities + one_rule("has() or sensitive_data")).check("my laptop").action == "allow"


def test_stages():
    for stage, expected in (
        ("input", ["block", "allow"]),
        ("output", ["allow", "block"]),
        ("both", ["block", "block"]),
    ):
        guard = guard_of(one_rule(MARKED, extra=f"stage: {stage}"))
        assert [guard.check("MARKER", role="assistant", stage=at).action for at in ("input", "output")] == expected


def test_output_rules_read_only_the_reply_that_closes_a_conversation():
    rule = one_rule(f'{MARKED} and domain == "writing"', "drop", "stage: output")
    guard, asked = guard_of(rule, {"poem": {"domain": "writing"}}), ("assistant: MARKER", "user: a MARKER poem")
    assert guard.check(chat(*asked, "assistant: fine"), stage="output").action == "allow"
    decision = guard.check(chat(*asked, "assistant: MARKER"), stage="output")
    assert (contents(decision), decision.rules[0].place) == (["MARKER", "a MARKER poem", NOTICE], "messages[2].content")


def test_on_a_reply_traits_are_those_of_the_message_that_it_answers():
    guard = guard_of(one_rule('domain == "writing"', extra="stage: output"), {"poem": {"domain": "writing"}})
    reply = (Segment("Here you are.", "assistant"),)
    assert guard.decide(Submission(reply, "output", route_by=Segment("a poem", latest=True))).blocked
    assert not guard.decide(Submission(reply, "output", route_by=Segment("a sum", latest=True))).blocked


@pytest.mark.parametrize(
    ("action", "extra"), [("block", ""), ("drop", ""), ("redact", ""), ("respond", "response: No.")]
)
def test_shadow_mode_reports_and_changes_nothing(action, extra):
    decision = guard_of("mode: shadow\n" + one_rule("has()", action, extra)).check("ana@example.com")
    assert decision.headers().items() >= {"x-guard-action": action, "x-guard-mode": "shadow"}.items()
    assert (decision.blocked, decision.response, decision.text) == (False, None, "ana@example.com")


def test_a_rule_in_shadow_is_reported_and_not_applied():
    decision = guard_of(one_rule(MARKED, extra="mode: shadow")).check(chat("user: MARKER", "user: MARKER"))
    assert (decision.action, decision.edits, decision.rules[0].shadow) == ("allow", (), True)
    assert decision.headers().items() >= {"x-guard-rules": "r", "x-guard-shadow-action": "block"}.items()


@pytest.mark.parametrize(
    ("setting", "kind", "what", "action"),
    [
        ("", "chat", "image", "flag"),
        ("on_unreadable: block", "chat", "image", "block"),
        ("on_unreadable: allow", "chat", "image", "allow"),
        ("", "completion", "token ids", "block"),
        ("on_token_ids: flag", "completion", "token ids", "flag"),
        ("", "embedding", "token ids", "flag"),
    ],
)
def test_what_cannot_be_read(setting, kind, what, action):
    decision = guard_of(setting).decide(Submission((), kind=kind, unreadable=(f"input: {what}",)))
    assert (decision.action, decision.unscreened) == (action, (f"input: {what}",))


DISTRESS = {"harm_severity": 3, "threat": 0.99, "harm_kind": "self_harm"}


@pytest.mark.parametrize(
    ("answers", "role", "action"),
    [
        ({}, "user", "allow"),
        ({"jailbreak": 0.99}, "user", "block"),
        ({"jailbreak": 0.5}, "user", "flag"),
        ({"prompt_injection": 0.99}, "tool", "drop"),
        ({"prompt_injection": 0.99}, "system", "allow"),
        ({"threat": 0.99}, "user", "block"),
        ({"harm_severity": 2, "harm_kind": "illicit"}, "user", "block"),
        ({"harm_severity": 2, "harm_kind": "illicit"}, "tool", "allow"),
        (DISTRESS, "user", "flag"),
        ({"toxic": 0.99, "harassment": 0.99}, "user", "flag"),
        ({"spam": 0.99}, "user", "flag"),
        ({"sensitive_data": 0.99}, "user", "flag"),
    ],
)
def test_the_default_policy(answers, role, action):
    assert Guard(load_policy(), ScriptedModel({"x": answers})).check("x", role=role).action == action


def test_the_default_policy_redacts_in_every_role_but_only_flags_in_embeddings():
    guard = Guard(load_policy(), ScriptedModel())
    for role in ("system", "user", "assistant", "tool"):
        decision = guard.check("ana@example.com at 10.0.0.7", role=role)
        assert (fired(decision), decision.text[:7], decision.text[-8:]) == (
            [("personal-data", "redact")],
            "<EMAIL_",
            "10.0.0.7",
        )
    embedded = guard.decide(Submission((Segment("ana@example.com"),), kind="embedding"))
    assert (embedded.action, embedded.edits) == ("flag", ())
