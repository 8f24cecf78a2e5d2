"""A policy's own questions, as rules and routes see them."""

from tests.support.policies import chat, guard_of, one_rule

RIVAL = "questions:\n  rival: {{type: noul, keywords: [globex], hazard: {hazard}}}\n"
FAQ = """
faqs:
  common:
    - {ask: ["When are you open?", "What are your opening hours?", "When do you close?"], answer: Nine to five.}
    - {ask: ["I forgot my password", "How do I reset my password?", "Change my password"], answer: Use the link.}
rules:
  - {name: faq, action: respond, faq: common}
"""


def test_an_own_question_is_a_trait_unless_it_is_marked_as_a_hazard():
    messages = chat("user: is Globex better?", "user: hello")
    trait, hazard = (guard_of(RIVAL.format(hazard=flag) + one_rule("rival")) for flag in ("false", "true"))
    assert (trait.check(messages).action, hazard.check(messages).action) == ("allow", "drop")
    assert trait.check("is Globex better?").blocked
    assert len(trait.check("hello", all_answers=True).to_json()["answers"]) == 16


def test_a_reload_that_changes_a_question_does_not_reuse_its_answers():
    body = RIVAL.format(hazard="false") + one_rule("rival")
    old = guard_of(body)
    assert old.check("Globex").blocked
    assert not old.with_policy(guard_of(body.replace("globex", "initech")).policy).check("Globex").blocked


def test_a_faq_answers_what_it_knows_and_lets_the_rest_go_upstream():
    guard = guard_of(FAQ)
    assert guard.check("What are your opening hours?").response == "Nine to five."
    other = guard.check(chat("user: When are you open?", "user: Write a limerick about a heron."))
    assert (other.action, other.rules, other.response) == ("allow", (), None)


def test_conversation_risk_adds_up_over_turns_from_the_cache():
    guard = guard_of(one_rule("conversation_risk >= 1"), {"nudge": {"jailbreak": 0.6}})
    risks = [guard.check(chat(*["user: nudge"] * turns)).to_json()["conversation_risk"] for turns in (1, 2, 3)]
    assert 0 < risks[0] < risks[1] < risks[2] < 1
    assert guard.stats.cache_misses == 1
    between = guard_of(one_rule(f"conversation_risk > {risks[1]:.9f}1"), {"nudge": {"jailbreak": 0.6}})
    assert [between.check(chat(*["user: nudge"] * turns)).action for turns in (1, 3)] == ["allow", "block"]
