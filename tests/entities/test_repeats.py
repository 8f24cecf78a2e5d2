import pytest

from guard_proxy.guard import Guard
from guard_proxy.policy.load import parse_policy
from tests.support.policies import guard_of, one_rule
from tests.support.scripted import ScriptedModel

CHAT = [
    {"role": "user", "content": "My phone is 612345678. Again: 612345678"},
    {"role": "assistant", "content": "I will use 612345678, and not 6123456789."},
    {"role": "user", "content": "Thanks"},
]


def forwarded(roles):
    policy = f"version: 1\nrules: [{{name: private, when: has(), action: redact, roles: {roles}}}]"
    decision = Guard(parse_policy(policy), ScriptedModel()).check(CHAT)
    (placeholder,) = decision.vault.export()["values"]
    return [message["content"].replace(placeholder, "#") for message in decision.messages]


def test_a_value_found_by_its_cue_is_hidden_where_it_has_none():
    assert forwarded(["user", "assistant"]) == [
        "My phone is #. Again: #",
        "I will use #, and not 6123456789.",
        "Thanks",
    ]


@pytest.mark.parametrize(
    ("setting", "value"),
    [("mysql://app:{}@db/a", "s3cretpw9"), ("DB_PASSWORD={}", "Tricky!pass"), ("MRN {}", "AB12345")],
)
def test_so_is_one_that_its_place_gave_away(setting, value):
    guard = guard_of("entities: {patterns: {patient: 'MRN (?P<value>\\w+)'}}\n" + one_rule("has()", "redact"))
    assert value not in guard.check(f"{setting.format(value)}\nIt says that {value} is wrong.").text


def test_roles_that_the_rule_does_not_read_are_left():
    assert forwarded(["user"])[1] == CHAT[1]["content"]
