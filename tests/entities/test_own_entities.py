import itertools

import pytest
from pydantic import ValidationError

from guard_proxy.entities import crf
from guard_proxy.entities.config import EntitiesConfig
from guard_proxy.entities.finders import Finders
from guard_proxy.entities.marked import Example, Mark, parse_marked
from guard_proxy.errors import ModelUnavailable, PolicyError
from guard_proxy.guard import Guard
from guard_proxy.policy.load import load_policy, parse_policy
from tests.entities.samples import found, redacted
from tests.support.scripted import ScriptedModel

FRAMES = ("where is order [{}](order)", "cancel [{}](order) and send it to [{}](city)", "ship to [{1}](city) please")
EXAMPLES = [
    *(
        frame.format(order, city)
        for frame, (order, city) in itertools.product(
            FRAMES, [("A-1041", "Paris"), ("B-7730", "New York"), ("C-2215", "Lima"), ("D-9008", "Oslo")]
        )
    ),
    'ship to [the big apple]{"entity": "city", "value": "New York"}',
    "hello there",
    "where is my money",
]


@pytest.mark.parametrize(
    ("marked", "value"),
    [
        ("to [NYC](city)!", None),
        ("to [NYC](city:New York)!", "New York"),
        ('to [NYC]{"entity": "city", "role": "to", "value": "New York"}!', "New York"),
        ('to [NYC][{"entity": "city"}, {"entity": "team"}]!', None),
    ],
)
def test_reads_each_of_rasas_marks(marked, value):
    assert parse_marked(marked) == Example("to NYC!", (Mark(3, 6, "city", value),))


def test_a_markdown_link_is_no_mark():
    assert parse_marked("see [this](https://example.com)") == Example("see [this](https://example.com)")


def test_learns_values_that_it_never_saw():
    order, city = Finders(EntitiesConfig(examples=EXAMPLES)).find("cancel Z-5521 and send it to Kyoto")
    assert (order.kind, order.value, order.start, order.finder) == ("order", "Z-5521", 7, "crf")
    assert (city.kind, city.value) == ("city", "Kyoto")
    assert 0.5 < order.confidence < 1


def test_reads_long_and_odd_text():
    finders = Finders(EntitiesConfig(examples=EXAMPLES))
    text = "hello there \0 \ud800\n" * 300 + "where is order Z-5521"
    assert found(text, finders) == [("order", "Z-5521")]
    assert finders.find("") == finders.find(" \n") == ()


def test_synonyms_map_to_one_value_and_restore_as_written():
    config = EntitiesConfig(examples=EXAMPLES, words={"city": ["New York"]}, synonyms={"New York": ["NYC"]})
    finders, text = Finders(config), "nyc, or The Big Apple"
    assert [finding.value for finding in finders.find(text)] == ["New York", "New York"]
    hidden, vault = redacted(text, finders=finders)
    assert vault.restore(hidden) == text != hidden


def test_a_large_model_is_learnt_once_and_a_damaged_copy_is_replaced(tmp_path, monkeypatch):
    monkeypatch.setenv("GUARD_PROXY_CACHE", str(tmp_path))
    monkeypatch.setattr(crf, "_TOKENS_WORTH_CACHING", 1)
    trainings, train = [], crf._train
    monkeypatch.setattr(crf, "_train", lambda rows: trainings.append(1) or train(rows))
    config = EntitiesConfig(examples=EXAMPLES)
    assert Finders(config).find("ship to Kyoto please") == Finders(config).find("ship to Kyoto please") != ()
    assert len(trainings) == 1
    (stored,) = (tmp_path / "entities").iterdir()
    stored.write_bytes(stored.read_bytes()[:500])
    assert found("ship to Kyoto please", Finders(config)) == [("city", "Kyoto")]


def test_words_match_whole_in_any_case_and_spacing():
    finders = Finders(EntitiesConfig(words={"project": ["Blue Falcon", "Blue", "猎鹰", "C++"]}))
    text = "BLUE\n falcon, bluebird, 猎鹰计划, c++"
    assert found(text, finders) == [("project", "BLUE\n falcon"), ("project", "猎鹰"), ("project", "c++")]


def test_a_pattern_may_name_the_part_to_take():
    finders = Finders(EntitiesConfig(patterns={"patient": r"MRN:? (?P<value>\d+)"}))
    assert found("é MRN: 4471", finders) == [("patient", "4471")]


def test_overlapping_findings_leave_nothing_in_the_clear():
    finders = Finders(EntitiesConfig(patterns={"ticket": r"#\d+ for \w+"}))
    assert [value for _, value in found("#12 for ana@example.com.", finders)] == ["#12 for ana@example.com"]


def test_a_kind_that_is_not_sensitive_never_hides_one_that_is():
    config = EntitiesConfig(patterns={"request": r"write to \S+"}, not_sensitive=["request"])
    assert [kind for kind, _ in found("write to ana@example.com", Finders(config))] == ["email"]
    assert "request" in config.expand(["request"]) - config.expand([])


def test_rasa_parts_are_added_to_the_policys_own():
    config = EntitiesConfig(words={"city": ["Oslo"]}).extended(["to [Lima](place)"], words={"city": ["Rome"]})
    assert config.words == {"city": ("Oslo", "Rome")}
    assert {"place", "city", "secret", "email"} <= config.kinds


@pytest.mark.parametrize(
    ("section", "message"),
    [
        ({"patterns": {"order": "(?<=a)b"}}, "look-around"),
        ({"patterns": {"order": r"\d*"}}, "matches empty text"),
        ({"patterns": {"secret": "a"}}, "several kinds"),
        ({"words": {"project": "missing.txt"}}, "cannot read"),
        ({"examples": ['[a]{"value": 1}']}, "entity"),
        ({"phone_regions": ["UK"]}, "country code"),
        ({"not_sensitive": ["prodcut"]}, None),
    ],
)
def test_mistakes_are_named(section, message):
    with pytest.raises((ValidationError, PolicyError), match=message or "prodcut"):
        Finders(EntitiesConfig(**section))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_policy_reads_a_word_list_as_people_save_it(tmp_path, encoding):
    (tmp_path / "names.txt").write_bytes("Émeraude \r\n\r\nBlue Falcon\r\n".encode(encoding))
    (tmp_path / "policy.yaml").write_text(
        "version: 1\nentities: {words: {project: names.txt}}\n"
        "rules: [{name: own, when: has('project'), action: redact}]"
    )
    if encoding == "utf-16":
        with pytest.raises(PolicyError, match="save it as UTF-8"):
            load_policy(tmp_path / "policy.yaml")
        return
    policy = load_policy(tmp_path / "policy.yaml")
    assert tmp_path / "names.txt" in policy.files
    assert Guard(policy, ScriptedModel()).check("émeraude and blue falcon").text.count("<PROJECT_") == 2


def test_taught_entities_work_in_rules_and_appear_in_the_decision():
    policy = parse_policy(
        f"""
        version: 1
        entities: {{examples: {EXAMPLES[:12]}, not_sensitive: [city]}}
        rules:
          - {{name: orders, when: has(), action: redact}}
          - {{name: far, when: city == "Kyoto", action: flag}}
        """
    )
    decision = Guard(policy, ScriptedModel()).check("cancel Z-5521 and send it to Kyoto")
    assert [rule.name for rule in decision.rules] == ["orders", "far"]
    assert decision.text.startswith("cancel <ORDER_")
    assert decision.text.endswith("Kyoto")
    assert [(each["kind"], each["start"], each["finder"]) for each in decision.to_json()["findings"]] == [
        ("order", 7, "crf"),
        ("city", 29, "crf"),
    ]


def test_a_hub_model_finds_names_and_places_at_any_depth():
    finders = Finders(EntitiesConfig(ner={}))
    text = "the kettle is on and nothing else is happening. " * 60 + "Maria Okonkwo lives at 12 Baker Street in Leeds."
    assert found(text, finders) == [("person", "Maria Okonkwo"), ("location", "12 Baker Street"), ("location", "Leeds")]
    with pytest.raises(ModelUnavailable, match="no label NAME"):
        Finders(EntitiesConfig(ner={"labels": {"NAME": "person"}}))
