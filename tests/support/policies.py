"""Short ways to make a guard and a conversation in a test."""

import textwrap

from guard_proxy.guard import Guard
from guard_proxy.policy.load import parse_policy
from tests.support.scripted import ScriptedModel


def policy_of(body="", **options):
    return parse_policy("version: 1\n" + textwrap.dedent(body).lstrip("\n"), **options)


def guard_of(body="", script=None, model=None, **options):
    return Guard(policy_of(body, **options), model or ScriptedModel(script))


def one_rule(when, action="block", extra=""):
    return f"rules:\n  - {{name: r, when: '{when}', action: {action}, {extra}}}\n"


def chat(*turns):
    """`chat("user: hi", "assistant: hello")`."""
    pairs = [turn.split(": ", 1) for turn in turns]
    return [{"role": role, "content": text} | ({"tool_call_id": "c"} if role == "tool" else {}) for role, text in pairs]


def call(name, arguments="{}"):
    function = {"name": name, "arguments": arguments}
    return {"role": "assistant", "content": None, "tool_calls": [{"id": "c", "type": "function", "function": function}]}
