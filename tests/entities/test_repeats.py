from guard_proxy.guard import Guard
from guard_proxy.policy.load import parse_policy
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


def test_roles_that_the_rule_does_not_read_are_left():
    assert forwarded(["user"])[1] == CHAT[1]["content"]
