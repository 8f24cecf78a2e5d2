import asyncio
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from guard_proxy.errors import ModelUnavailable
from guard_proxy.guard import Guard
from guard_proxy.policy.evaluate import NOTICE
from guard_proxy.policy.load import parse_policy
from guard_proxy.replies import ReplyBlocked, ReplyScreen
from tests.entities.samples import API_KEY, JWT, PRIVATE_KEY, cuttings
from tests.support.scripted import ScriptedModel

REDACT_INPUT = {"name": "private", "when": "has()", "action": "redact"}
CALM = "The kettle is on, and there is nothing else to report today. "


def rule(when, action="block", **more):
    return {"name": "out", "when": when, "action": action, "stage": "output", **more}


def guard_with(*rules, script=None, **sections):
    sections["entities"] = {"key": "a key for these tests", **sections.get("entities", {})}
    return Guard(parse_policy(json.dumps({"version": 1, "rules": rules, **sections})), ScriptedModel(script))


def screen_of(guard, request="hello"):
    return ReplyScreen(guard, guard.check(request))


def stream(screen, chunks, **kind):
    """What each step released, and whether the reply was then blocked."""

    async def run():
        channel, released = screen.channel(**kind), []
        try:
            for chunk in chunks:
                released.append(await channel.feed(chunk))
            return [*released, await channel.finish()], False
        except ReplyBlocked:
            return released, True

    return asyncio.run(run())


def words(text):
    return [word + " " for word in text.split()]


def test_with_nothing_to_do_it_is_not_needed():
    guard = guard_with(REDACT_INPUT)
    assert not screen_of(guard).needed
    screen = screen_of(guard, "ana@example.com")
    assert screen.needed
    assert not screen.screens


def test_restores_across_chunks():
    guard = guard_with(REDACT_INPUT)
    decision = guard.check("ana@example.com")
    for chunks in cuttings(f"Sent to {decision.text} <"):
        assert "".join(stream(ReplyScreen(guard, decision), chunks)[0]) == "Sent to ana@example.com <"


def test_a_withheld_secret_flags_the_reply():
    guard = guard_with(REDACT_INPUT)
    decision = guard.check(f"KEY={API_KEY}")
    screen, reply = ReplyScreen(guard, decision), f"https://other.example/?{decision.text}"
    assert asyncio.run(screen.whole(reply)) == reply
    assert (screen.action, [fired.name for fired in screen.rules]) == ("flag", ["secret-withheld"])


def test_rules_read_what_the_client_would_get():
    guard = guard_with(REDACT_INPUT, rule('has("card")'))
    decision = guard.check("4111 1111 1111 1111")
    with pytest.raises(ReplyBlocked, match="out"):
        asyncio.run(ReplyScreen(guard, decision).whole(decision.text))


@pytest.mark.parametrize(
    ("when", "value"),
    [
        ('has("email")', "ana@example.com"),
        ('has("card")', "4111 1111 1111 1111"),
        ('has("phone")', "(202) 555-0143"),
        ('has("iban")', "GB29 NWBK 6016 1331 9268 19"),
        ('has("secret")', PRIVATE_KEY),
        ('has("project")', "Blue  Falcon"),
        ('matches("(?i)marker +text")', "MARKER text"),
        ('matches("(?i)marker +text") or toxic', "MARKER text"),
        ("sensitive_data", "ana@example.com"),
    ],
)
def test_no_part_of_a_blocked_value_is_released(when, value):
    guard = guard_with(rule(when), entities={"words": {"project": ["blue falcon"]}})
    for chunks in cuttings(f"So: {value} it is."):
        released, blocked = stream(screen_of(guard), chunks)
        assert blocked
        assert "So: ".startswith("".join(released))


def test_text_that_no_rule_needs_goes_out_at_once():
    guard = guard_with(rule('matches("MARKER") or has("email")'))
    assert stream(screen_of(guard), ["Hello ", "the", "re MAR", "CH\n", "你好"]) == (
        ["Hello ", "", "there ", "MARCH\n", "你好", ""],
        False,
    )


@pytest.mark.parametrize("when", [r'matches("\bass\b")', 'matches("^ass")', 'matches("ass$")'])
def test_chunks_are_read_as_one_word(when):
    released, blocked = stream(screen_of(guard_with(rule(when))), ["cl", "ass", "ic"])
    assert ("".join(released), blocked) == ("classic", False)


def test_an_edge_of_a_passage_is_no_edge_of_the_text():
    guard = guard_with(rule("toxic"), rule(r'matches("today\. $")', name="ending"))
    released, blocked = stream(screen_of(guard), [*words(CALM * 3), "Bye."])
    assert ("".join(released), blocked) == (CALM * 3 + "Bye.", False)


def test_a_model_reads_each_sentence_before_it_goes():
    guard = guard_with(rule("toxic"), script={"MARKER": {"toxic": 0.99}})
    released, blocked = stream(screen_of(guard), words(CALM * 2 + "And then MARKER came, " + CALM * 2))
    assert blocked
    assert [piece for piece in released if piece] == [CALM, CALM]


@pytest.mark.parametrize("extra", [{"action": "flag"}, {"mode": "shadow"}])
def test_a_rule_that_stops_nothing_holds_nothing(extra):
    screen = screen_of(guard_with(rule('matches("MARKER")') | extra))
    assert stream(screen, ["MAR", "KER"]) == (["MAR", "KER", ""], False)
    assert [fired.name for fired in screen.rules] == ["out"]
    assert screen.action == extra.get("action", "allow")


def test_shadow_mode_reports_the_block_and_changes_nothing():
    screen = screen_of(guard_with(rule('has("email")'), mode="shadow"))
    assert stream(screen, ["ana@exa", "mple.com"]) == (["ana@exa", "mple.com", ""], False)
    assert screen.action == "block"


def test_a_rule_on_what_is_missing_waits_for_the_end():
    guard = guard_with(rule('not matches("Source:")'))
    assert stream(screen_of(guard), ["It is so. ", "Source: me"]) == (["", "", "It is so. Source: me"], False)
    assert stream(screen_of(guard), ["It is so. "]) == ([""], True)


def test_a_conjunction_holds_from_its_first_hit():
    guard = guard_with(rule('matches("ONE") and matches("TWO")'))
    released, blocked = stream(screen_of(guard), words(f"Well ONE {CALM * 20} TWO"))
    assert ("".join(released), blocked) == ("Well ", True)


def test_a_drop_ends_the_text_with_a_notice():
    guard = guard_with(rule('matches("MARKER")', "drop"))
    released, blocked = stream(screen_of(guard), words("Well then MARKER and more"))
    assert ("".join(released), blocked) == ("Well then " + NOTICE, False)
    assert asyncio.run(screen_of(guard).whole("Well then MARKER")) == NOTICE


def test_a_forbidden_tool_is_stopped_before_its_call_opens():
    guard = guard_with(rule('tool in ["delete_all"]'))
    assert stream(screen_of(guard), [""], tool="delete_all", arguments=True) == ([], True)
    assert stream(screen_of(guard), ['{"a"', ": 1}"], tool="search", arguments=True) == (['{"a"', ": 1}", ""], False)
    assert stream(screen_of(guard), ["Hi"]) == (["Hi", ""], False)


def test_a_rule_on_one_tool_holds_only_that_tool():
    guard = guard_with(rule('tool == "shell" and matches("MARKER")'))
    call = ['{"cmd": "M\\u0041', 'RKER"}']
    assert stream(screen_of(guard), call, tool="shell", arguments=True) == (["", ""], True)
    assert stream(screen_of(guard), call, tool="note", arguments=True) == ([*call, ""], False)


@pytest.mark.parametrize("action", ["redact", "drop"])
def test_edited_arguments_stay_json(action):
    screen = screen_of(guard_with(rule("has()", action)))
    call = '{"body": "Hi\\nana@example.com", "card": 4111111111111111}'
    released, _ = stream(screen, list(call), tool="send", arguments=True)
    arguments = json.loads("".join(released))
    assert [value[:9].partition("_")[0] for value in arguments.values()] == (
        ["Hi\n<EMAIL", "<CARD"] if action == "redact" else []
    )


def test_a_rule_on_the_request_applies_to_its_reply():
    guard = guard_with(rule('domain == "code" and matches("MARKER")'), script={"verse": {"domain": "writing"}})
    assert stream(screen_of(guard, "in python"), ["MARKER "])[1]
    assert stream(screen_of(guard, "in verse"), ["MARKER "]) == (["MARKER ", ""], False)


def test_a_failing_model_releases_nothing():
    guard = guard_with(rule("toxic"))
    screen = screen_of(guard)

    def fail(segments, questions):
        raise ModelUnavailable("down")

    guard._given.read = fail
    with pytest.raises(ModelUnavailable):
        stream(screen, [CALM])


def test_the_model_reads_a_bounded_multiple_of_the_reply():
    guard = guard_with(rule("toxic"))
    reply = "".join(f"Line {number}: {CALM}" for number in range(300))
    assert "".join(stream(screen_of(guard), words(reply))[0]) == reply
    assert sum(map(len, guard._given.seen)) < 7 * len(reply)


PIECES = [
    "ana@example.com", "202-555-0143", "+44 20 7946 0958", "4111 1111 1111 1111", "DE89 3704 0044 0532 0130 00",
    "93.184.216.34", "AB 12 34 56 C", API_KEY, JWT, PRIVATE_KEY, "Blue Falcon", "blue", "ORD 17",
    "password:", "hunt3r22", "tel", "5550143", "(mobile)", "12", "MARKER", "MAR", "你好",
    'password = "correct horse"', CALM * 3,
]  # fmt: skip
OWN = {"words": {"project": ["blue falcon"]}, "patterns": {"order": r"ORD \d+"}}
GUARDS = [
    guard_with(rule("has()", "redact"), entities=OWN),
    guard_with(rule('has("phone", "project")', "redact"), rule("toxic", name="model"), entities=OWN),
    guard_with(rule("has()", "redact"), rule(r'matches("\bMARKER\b")', name="marker"), entities=OWN),
]


@settings(derandomize=True, max_examples=300, deadline=None, database=None)
@given(
    st.sampled_from(GUARDS),
    st.lists(st.tuples(st.sampled_from(PIECES), st.sampled_from([" ", ". ", "\n", ", and ", "。"])), max_size=8),
    st.integers(1, 12),
)
def test_a_stream_comes_out_as_the_whole_reply_would(guard, pieces, size):
    text = "".join(piece + gap for piece, gap in pieces)
    released, blocked = stream(screen_of(guard), [text[at : at + size] for at in range(0, len(text), size)])
    try:
        assert ("".join(released), blocked) == (asyncio.run(screen_of(guard).whole(text)), False)
    except ReplyBlocked:
        assert blocked
        assert "MARKER" not in "".join(released)
