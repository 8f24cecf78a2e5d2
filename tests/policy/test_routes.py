import pytest

from guard_proxy.policy.lint import warnings_of
from guard_proxy.text.segment import Segment, Submission
from tests.support.policies import chat, guard_of, one_rule, policy_of

UPSTREAMS = 'upstreams: {a: {url: "http://127.0.0.1:1/v1"}, b: {url: "http://127.0.0.1:2/v1"}}\n'
SCRIPT = {
    "hard": {"difficulty": 3},
    "middling": {"difficulty": (0.25, 0.25, 0.25, 0.25)},
    "ill": {"is_sensitive": 0.99, "harm_severity": 2},
    "perhaps": {"is_sensitive": 0.5, "harm_severity": (0.5, 0.0, 0.5, 0.0)},
}


def routes(*whens, extra=""):
    listed = "".join(f"- {{when: '{when}', upstream: a, {extra}}}\n" for when in whens)
    return f"{UPSTREAMS}routes:\n{listed}- upstream: b\n"


def test_without_routes_the_first_upstream_gets_everything():
    assert guard_of(UPSTREAMS).check("hi").upstream == "a"
    assert guard_of().check("hi").upstream == "echo"


@pytest.mark.parametrize(
    ("text", "extra", "upstream"),
    [("hard", "", "a"), ("easy", "", "b"), ("middling", "", "a"), ("middling", "on_abstain: skip", "b")],
)
def test_an_unsure_route_is_taken_unless_it_says_skip(text, extra, upstream):
    decision = guard_of("mode: shadow\n" + routes("difficulty >= 2", extra=extra), SCRIPT).check(text)
    assert (decision.upstream, decision.route_on_hazard) == (upstream, False)


@pytest.mark.parametrize("when", ["not is_sensitive", "is_sensitive == false", "harm_severity < 2"])
@pytest.mark.parametrize(("earlier", "upstream"), [("fine", "a"), ("ill", "b"), ("perhaps", "b")])
def test_a_hazard_in_any_turn_or_a_guess_at_one_keeps_traffic_private(when, earlier, upstream):
    decision = guard_of(routes(when), SCRIPT).check(chat(f"user: {earlier}", "assistant: ok", "user: a poem"))
    assert (decision.upstream, decision.route_on_hazard) == (upstream, upstream == "b")


def test_an_unsure_hazard_is_true_even_for_a_route_that_skips():
    assert guard_of(routes("is_sensitive", extra="on_abstain: skip"), SCRIPT).check("perhaps").upstream == "a"


def test_in_a_route_hazards_may_come_from_different_segments():
    guard = guard_of(routes('matches("x") and has("email")'))
    assert guard.check(chat("user: x", "tool: ana@mail.com")).upstream == "a"


def test_a_bound_conversation_is_routed_by_its_first_turn_and_ruled_by_its_latest():
    guard = guard_of(routes("difficulty >= 2") + one_rule("difficulty >= 2"), SCRIPT)
    first = Segment("hard", history=True)
    decision = guard.decide(Submission((first, Segment("easy", latest=True)), route_by=first))
    assert (decision.upstream, decision.action) == ("a", "allow")


@pytest.mark.parametrize(
    ("whens", "unreachable"),
    [
        (["difficulty >= 2", "difficulty >= 1"], []),
        (["difficulty >= 1", "difficulty >= 2"], [2]),
        (["tokens > 100", "tokens > 500 and toxic"], [2]),
        (["tokens > 100", "tokens >= 100"], []),
        (["toxic", "not toxic"], [3]),
        (["has()", 'has("email")'], [2]),
        (['has("email") and has("card")', 'has("card")'], []),
        (['model in ["x", "y"]', 'model == "y"'], [2]),
        (['domain == "code" and domain == "writing"'], [1]),
        (['harm_kind == "hate" and harm_kind == "sexual"'], []),
    ],
)
def test_unreachable_routes_are_found(whens, unreachable):
    found = [each.where[1] + 1 for each in warnings_of(policy_of(routes(*whens))) if each.where[:1] == ("routes",)]
    assert found == unreachable


def test_other_slips_are_warned_of():
    warnings = " ".join(map(str, warnings_of(policy_of(UPSTREAMS + one_rule("tokens > 9 and tokens < 3", "drop")))))
    for words in ("never true", "it blocks", 'upstream "b" is unreachable', "no `tests`"):
        assert words in warnings


@pytest.mark.parametrize(
    ("when", "extra", "words"),
    [
        ("difficulty >= 0", "", "always true"),
        ("difficulty > 3", "", "never true"),
        ("toxic", "stage: both, roles: [user]", "reads no reply"),
    ],
)
def test_a_rule_that_cannot_do_what_it_says_is_warned_of(when, extra, words):
    assert words in str(next(warnings_of(policy_of(one_rule(when, extra=extra)))))
