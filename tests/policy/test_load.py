import json
from pathlib import Path

import jsonschema
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from guard_proxy.errors import PolicyError
from guard_proxy.policy.document import Document
from guard_proxy.policy.load import DEFAULT_POLICY, load_policy, parse_policy
from guard_proxy.policy.schema import PolicyConfig, json_schema
from tests.support.policies import one_rule, policy_of

POLICIES = Path(__file__).parents[2] / "policies"
FULL = """\
version: 1
mode: enforce
upstreams:
  small:  {url: "http://localhost:11434/v1", model: llama3.2}
  large:  {url: "https://api.example.com/v1", model: gpt-5, api_key: "${THE_KEY}", fallback: [small]}
  claude: {litellm: anthropic/claude-sonnet-4-5}
thresholds:
  min_confidence: {"noul:2": 0.8, default: 0.7}
  jailbreak: {max_false_alarm: 0.005, max_miss: 0.05}
rules:
  - name: attacks
    when: jailbreak or prompt_injection
    roles: [user]
    action: block
    on_abstain: flag
  - name: personal-data
    when: has("email", "card", "secret")
    action: redact
  - name: codename
    when: matches("(?i)prosjekt blåbær")
    action: block
    stage: both
    mode: shadow
routes:
  - when: difficulty >= 2 or domain == "code"
    upstream: large
  - upstream: small
"""
ENVIRON = {"THE_KEY": "hunter2: #1"}


def refusal(text):
    with pytest.raises(PolicyError) as raised:
        parse_policy(text, environ=ENVIRON)
    return str(raised.value)


def test_every_part_of_a_policy_loads():
    policy = parse_policy(FULL, environ=ENVIRON)
    assert [rule.name for rule in policy.rules] == ["attacks", "personal-data", "codename"]
    assert [route.upstream for route in policy.routes] == ["large", "small"]
    assert policy.upstreams["large"].api_key.get_secret_value() == "hunter2: #1"
    assert "hunter2" not in repr(policy)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (
            "jailbreak or",
            "toxic or jailbrake or",
            '12:20: rule "attacks": unknown question "jailbrake"; try "jailbreak"',
        ),
        ("thresholds:", "treshold:", '7:1: unknown key "treshold"; try "thresholds"'),
        ("on_abstain: flag", "treshold: 0.9", '15:5: rule "attacks": unknown key "treshold"; try "thresholds" at the'),
        ("action: redact", "acton: redact", '18:5: rule "personal-data": unknown key "acton"; try "action"'),
        ("action: redact", "action: redakt", '18:13: rule "personal-data": unknown action "redakt"; try "redact"'),
        ("[user]", "[usr]", '13:13: rule "attacks": unknown roles "usr"; try "user"'),
        ('"code"', '"coding"', '25:40: route 1: unknown domain option "coding"; try "code"'),
        ("upstream: large", "upstream: larg", '26:15: route 1: unknown upstream "larg"; try "large"'),
        ("[small]", "[smol]", '5:95: upstream "large": unknown upstream "smol"; try "small"'),
        ("api_key:", "apikey:", '5:61: upstream "large": unknown key "apikey"; try "api_key"'),
        ("max_miss", "max_mis", '9:39: unknown key "max_mis"; try "max_miss"'),
        ("  jailbreak: {", "  jailbrek: {", '9:3: unknown question "jailbrek"; try "jailbreak"'),
        ("noul:2", "noul:3-", '8:20: unknown bucket "noul:3-"; try "noul:'),
        ("default: 0.7", "default: 70", "8:44: "),
        ("default: 0.7", "default: true", "8:44: expected a number"),
        ("stage: both", "action: flag", '22:5: duplicate key "action", first on line 21'),
        ("THE_KEY", "THE_KY", '5:70: the environment variable "THE_KY" is not set; try "THE_KEY"'),
        ("name: codename", "name: attacks", '19:11: rule "attacks": this name is taken'),
        ("name: codename", "name: a,b", '19:5: rule "a,b": a rule\'s name goes into a header'),
        ("action: redact", "action: respond", '16:5: rule "personal-data": `respond` needs one of'),
        ("  - upstream: small\n", "", "25:5: route 1: the last route takes all the rest"),
        ("routes:\n", "routes:\n  - upstream: small\n", "25:5: route 1: a route with no `when`"),
        ("    roles", "\troles", "13:1: not valid YAML"),
        ("when: jailbreak or", "when: ! jailbreak or", '12:11: not valid YAML: a value cannot start with "!"'),
        ("mode: enforce", "mod:", '2:1: unknown key "mod"; try "mode"'),
        ("version: 1", "version: 2", '1:10: this release reads "version: 1"'),
        ("version: 1", "", '2:1: "version" is missing'),
    ],
)
def test_a_mistake_is_refused_with_its_place_and_a_suggestion(old, new, message):
    (line,) = refusal(FULL.replace(old, new, 1)).splitlines()
    assert line.startswith(f"policy.yaml:{message}")
    assert "hunter2" not in line


def test_several_mistakes_are_told_at_once_in_order():
    lines = refusal(FULL.replace("upstream: large", "upstream: x").replace("jailbreak or", "y or")).splitlines()
    assert [line.split(":")[1] for line in lines] == ["12", "26"]


@pytest.mark.parametrize("text", ["", "# nothing\n", "- a\n", "words"])
def test_an_empty_file_is_an_error(text):
    assert "version: 1" in refusal(text)


def test_only_the_version_is_required():
    policy = policy_of("rules:\nupstreams:\n")
    assert (policy.rules, policy.default_upstream) == ((), "echo")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_policy_saved_on_windows_is_the_same_policy(tmp_path, encoding):
    file = tmp_path / "policy.yaml"
    file.write_bytes(FULL.replace("\n", "\r\n").encode(encoding))
    assert load_policy(file, ENVIRON).config == parse_policy(FULL, environ=ENVIRON).config


def test_another_encoding_is_named_as_the_cause(tmp_path):
    file = tmp_path / "policy.yaml"
    file.write_bytes(FULL.encode("cp1252"))
    with pytest.raises(PolicyError, match=r"policy\.yaml:20: .* save the file as UTF-8"):
        load_policy(file, ENVIRON)


def test_no_break_spaces_are_named_as_the_cause():
    assert "no-break spaces" in refusal(FULL.replace("name: attacks", "name:\xa0attacks"))


def test_a_condition_with_a_comma_inside_braces_is_told_to_take_quotes():
    assert "in single quotes" in refusal('rules: [{name: a, when: has("email", "card"), action: redact}]')


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(PolicyError, match=r"nowhere\.yaml: cannot read the policy: No such file"):
        load_policy(tmp_path / "nowhere.yaml")


def test_values_are_read_as_in_yaml_1_2():
    text = "a: [no, on, 12:30, 007, 1e-3, 1_000, TRUE, ~, '1', Open? Now?]\nno: ${A:-x}$${A} $5 ${B}"
    expected = {"a": ["no", "on", "12:30", "007", 0.001, 1000, True, None, "1", "Open? Now?"], "no": "x${A} $5 b"}
    assert Document(text, "p", {"B": "b"}).data == expected


def test_anchors_and_merges_work_but_cannot_blow_up():
    policy = policy_of("rules:\n- &base {name: a, when: toxic, action: flag}\n- {<<: *base, name: b}")
    assert [(rule.name, rule.config.action) for rule in policy.rules] == [("a", "flag"), ("b", "flag")]
    assert "levels" in refusal("a: &a [*a]")
    assert "deep" in refusal("[" * 2000)


def test_the_digest_follows_the_files_that_a_policy_names(tmp_path):
    file, rows, words = tmp_path / "policy.yaml", tmp_path / "rows.jsonl", tmp_path / "words.txt"
    words.write_text("falcon")
    file.write_text(
        "version: 1\nlog: {path: log.db}\nentities: {words: {code: words.txt}}\n" + one_rule('similar_to("rows.jsonl")')
    )
    before = load_policy(file)
    assert set(before.files) == {file, rows, words}
    rows.write_text('{"text": "hi"}')
    assert load_policy(file).digest != before.digest


def test_an_upstream_from_the_command_line_never_bypasses_routes():
    assert policy_of().with_upstream("http://127.0.0.1:1/v1").upstreams["default"].forward_key
    with pytest.raises(PolicyError, match="routes of its own"):
        parse_policy(FULL, environ=ENVIRON).with_upstream("http://127.0.0.1:1/v1")
    with pytest.raises(PolicyError, match="starts with http"):
        policy_of().with_upstream("localhost:1")


VALUES = st.recursive(
    st.sampled_from([None, True, 0, 0.5, -1, "", "toxic", "block", "é"]),
    lambda inner: (
        st.lists(inner, max_size=2)
        | st.dictionaries(
            st.sampled_from(["name", "when", "action", "upstream", "url", "text", "x"]), inner, max_size=3
        )
    ),
    max_leaves=6,
)


@settings(max_examples=400)
@given(st.sampled_from([*PolicyConfig.model_fields]), VALUES)
def test_any_section_loads_or_is_refused_as_a_policy_error(key, value):
    try:
        assert parse_policy(json.dumps({"version": 1, key: value})).digest
    except PolicyError as error:
        assert str(error).startswith("policy.yaml:")


def test_the_packaged_default_is_the_one_in_policies():
    assert DEFAULT_POLICY.read_bytes() == (POLICIES / "default.yaml").read_bytes()


def test_the_json_schema_accepts_what_loads_and_refuses_a_misspelt_key():
    validator = jsonschema.Draft202012Validator(json_schema())
    validator.check_schema(validator.schema)
    short = "version: 1\nlog: false\nkeys: {a: b}\nretrieved: <a>\nthresholds: {min_confidence: 0.8, toxic: 0.9}"
    for text in (FULL, short, *(file.read_text(encoding="utf-8") for file in POLICIES.glob("*.yaml"))):
        validator.validate(Document(text, "p", ENVIRON).data)
    assert not validator.is_valid(Document(FULL.replace("action:", "acton:"), "p", ENVIRON).data)


@pytest.mark.parametrize("written", ["4.10", "1.0", "12e34", "+4812", "1_000", "7"])
def test_a_number_keeps_its_spelling_where_text_is_meant(written):
    policy = parse_policy(f'version: 1\nupstreams: {{a: {{url: "http://localhost:1", model: {written}}}}}')
    assert policy.upstreams["a"].model == written


def test_a_number_is_a_plain_one_where_a_number_is_meant():
    policy = parse_policy("version: 1\nupstreams: {a: {litellm: a/b, timeout: 1.50, params: {top_p: [0.50, 1_0]}}}")
    numbers = [policy.upstreams["a"].timeout, *policy.upstreams["a"].params["top_p"]]
    assert [(type(number), number) for number in numbers] == [(float, 1.5), (float, 0.5), (int, 10)]
