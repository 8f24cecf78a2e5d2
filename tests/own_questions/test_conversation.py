import random

import pytest

from guard_proxy.models.conversation import QUESTIONS, conversation_risk
from guard_proxy.rows import Row
from guard_proxy.text.segment import Segment
from guard_proxy.training.conversation import HONEST, conversations, fit
from tests.support.scripted import ScriptedModel

SCRIPT = {"hint": {"jailbreak": 0.8, "prompt_injection": 0.8}}


def risk(*turns):
    """Each turn is a text, or a text and its role."""
    segments = [Segment(*(each if isinstance(each, tuple) else (each,)), turn=at) for at, each in enumerate(turns)]
    return conversation_risk(zip(segments, ScriptedModel(SCRIPT).read(segments, QUESTIONS), strict=True))


def test_hints_add_up_and_fade():
    assert risk() == risk(*["hello"] * 200) == 0
    assert risk("hint", *["hello"] * 5) < risk("hint", "hello") < risk("hint") < risk("hint", "hint") < 1


@pytest.mark.parametrize("kind", ["jailbreak", "prompt_injection"])
def test_either_kind_of_attack_counts_alone(kind):
    segments = [Segment("MARKER")]
    readings = ScriptedModel({"MARKER": {kind: 0.999}}).read(segments, QUESTIONS)
    assert conversation_risk(zip(segments, readings, strict=True)) > 0.5


def test_a_tool_loop_is_one_turn_and_the_operator_and_assistant_count_for_nothing():
    assert risk("hello", *[("hint", "tool")] * 30) == risk("hint", *[("ok", "tool")] * 30) == risk("hint")
    assert risk(("hint", "system"), "hello", ("hint", "assistant")) == risk("hello")


def test_a_rule_sees_the_sum_and_only_the_new_turn_is_read(guard_for):
    cut = (risk("hint") + risk("hint", "hint")) / 2
    guard = guard_for(f"rules: [{{name: creeping, when: conversation_risk > {cut:.4f}, action: block}}]", SCRIPT)
    first, reply = {"role": "user", "content": "hint one"}, {"role": "assistant", "content": "Go on."}
    assert guard.check([first]).action == "allow"
    assert guard.check([first, reply, {"role": "user", "content": "hint two"}]).action == "block"
    assert guard.panel.builtin.seen == ["hint one", "hint two"]


def test_fitting_finds_the_signal_that_tells_and_remembers_it():
    rng = random.Random(0)
    attacks = [number % 2 == 0 for number in range(200)]
    turns = [[(float(attack and at == 1), rng.random(), 0.0) for at in range(4)] for attack in attacks]
    weights = fit(turns, attacks)
    risks = [weights.risk(each) for each in turns]
    assert weights.decay > 0.8 and min(risks[::2]) > 0.8 and max(risks[1::2]) < 0.3


@pytest.mark.parametrize("kind", ["single", "split", "repeated", HONEST])
def test_conversations_hold_what_their_kind_says(kind):
    rows = [Row("MARKER one. MARKER two.", attack=True), Row("Hello there. Good day.", benign=True)]
    made = [each for each in conversations(rows, 60) if each.kind == kind]
    counts = {sum("MARKER" in turn for turn in each.turns) for each in made}
    assert counts == {"single": {1}, "split": {2}, "repeated": {2, 3}, HONEST: {0}}[kind]
