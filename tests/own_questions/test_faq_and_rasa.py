import pytest

from guard_proxy.errors import PolicyError

FAQ = """
questions:
  desk: {type: choice, keywords: {shop: [shop], support: [support]}, otherwise: shop}
faqs:
  help:
    - ask: ["When are you open?", "What are your opening hours?", "What time does the shop close?"]
      answer: Nine to five.
    - ask: ["I forgot my password", "How do I reset my password?"]
      answer: Use the link on the sign-in page.
    - ask: ["Someone stole my password", "My password was hacked"]
      answer: null
rules:
  - {name: faq, when: desk == "shop", action: respond, faq: help}
"""

NLU = """\
version: "3.1"
nlu:
- intent: greet
  examples: |
    - hello there
    - good morning
    # people say this a lot
    - hi
- intent: no
  examples:
  - text: |
      no thanks
    metadata: {sentiment: neutral}
  - text: not at all
- intent: book_flight
  examples: |
    - book a flight to [Paris](city)
    - I want to fly to [NYC]{"entity": "city", "value": "New York"}
    - find me a plane ticket to [Berlin](city)
    - a flight to [Rome](city) please
- intent: faq/hours
  examples: |
    - when are you open
    - what are your opening hours
- intent: faq/luggage
  examples: |
    - how much luggage can I bring
    - what is the baggage allowance
- synonym: New York
  examples: |
    - the big apple
- regex: booking_code
  examples: |
    - BK\\d{5}
- regex: greet
  examples: |
    - (?i)\\bahoy\\b
- lookup: city
  examples: |
    - Oslo
stories:
- story: passed over
  steps: [{intent: greet}]
"""
DOMAIN = """\
responses:
  utter_greet:
  - text: Hello, {name}!
  - text: Hello!
  utter_faq/hours:
  - text: Nine to five.
  utter_faq/luggage:
  - text: One bag.
"""
RASA_POLICY = """
nlu: bot
rules:
  - {name: faq, when: intent == "faq", action: respond, faq: faq}
  - {name: small-talk, action: respond, faq: intent}
  - {name: codes, when: has("booking_code"), action: redact}
"""


@pytest.mark.parametrize(
    ("text", "response"),
    [
        ("what hours are you open?", "Nine to five."),
        ("I can't remember my password", "Use the link on the sign-in page."),
        ("I think that someone has stolen my password", None),
        ("What are the opening hours of support?", None),
        ("Write a poem about the sea.", None),
    ],
)
def test_a_faq_answers_what_it_is_sure_of_within_its_intent(guard_for, text, response):
    decision = guard_for(FAQ).check(text)
    assert (decision.action, decision.response) == ("respond" if response else "allow", response)


def test_a_faq_may_have_one_entry_with_one_wording(guard_for):
    guard = guard_for("""
        faqs: {help: [{ask: "When are you open?", answer: Always.}]}
        rules: [{name: faq, action: respond, faq: help}]
    """)
    assert [guard.check(text).response for text in ("when are you open", "sort this list")] == ["Always.", None]


@pytest.fixture
def bot(tmp_path):
    (tmp_path / "bot" / "data").mkdir(parents=True)
    (tmp_path / "bot" / "data" / "nlu.yml").write_text(NLU, encoding="utf-8-sig", newline="\r\n")
    (tmp_path / "bot" / "domain.yml").write_text(DOMAIN)
    return tmp_path / "bot"


def test_rasa_intents_and_responses_load_as_they_are(guard_for, bot):
    guard = guard_for(RASA_POLICY)
    assert guard.policy.known["intent"].options == ("greet", "no", "book_flight", "faq")
    assert {bot / "domain.yml", bot / "data" / "nlu.yml"} <= set(guard.policy.files)
    texts = {"hello!": "Hello!", "ahoy": "Hello!", "how much baggage can I take": "One bag.", "fly me to Rome": None}
    assert {text: guard.check(text).response for text in texts} == texts


def test_rasa_entities_reach_the_finders(guard_for, bot):
    guard = guard_for(RASA_POLICY)
    found = {(each.kind, each.value) for each in guard.finders.find("ahoy, book a flight to NYC or Oslo, BK12345")}
    assert found == {("city", "New York"), ("city", "Oslo"), ("booking_code", "BK12345")}
    assert "BK12345" not in guard.check("change my flight BK12345").text


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("nlu:\n- intent: a\n\texamples: b", "line 3 is not valid YAML"),
        ("nlu:\n- intnet: a", "item 1 of `nlu` names no intent"),
        ("nlu:\n- intent: a\n  examples: hello", 'must each begin with "- "'),
        ("- hello", "expected Rasa's YAML"),
        ("stories: []", "found no `nlu:` items"),
        ("nlu:\n- regex: a\n  examples: |\n    - (?<=b)c", "bad pattern"),
    ],
)
def test_bad_rasa_data_is_named(guard_for, tmp_path, content, message):
    (tmp_path / "nlu.yml").write_text(content)
    with pytest.raises(PolicyError, match=message):
        guard_for("nlu: nlu.yml")
