"""A guard and its decision log, with no server."""

import textwrap
from dataclasses import replace

from guard_proxy.guard import Guard
from guard_proxy.log.search import Filter, everything
from guard_proxy.log.writer import DecisionLog
from guard_proxy.policy.load import parse_policy
from guard_proxy.policy.logging import LogConfig
from tests.support.scripted import ScriptedModel

SCRIPT = {
    "EVIL": {"jailbreak": 0.99},
    "ODD": {"jailbreak": 0.6},
    "SNEAKY": {"prompt_injection": 0.8},
    "GRIM": {"harm_severity": (0.0, 0.1, 0.6, 0.3)},
    "python": {"domain": "code"},
}
RULES = """\
version: 1
rules:
  - {name: attacks, when: jailbreak or prompt_injection, action: block}
  - {name: harm, when: harm_severity >= 2, action: block}
  - {name: codename, when: matches("MARKER"), action: block}
  - {name: personal-data, when: has(), action: redact}
"""


def guard_for(policy=RULES, folder=None, model=None):
    return Guard(parse_policy(textwrap.dedent(policy), folder=folder), model or ScriptedModel(SCRIPT))


def logged(config: LogConfig, inputs, guard=None, time=None, **outcome):
    """Log a decision on each input, and give back all that the log then holds, oldest first."""
    guard, log = guard or guard_for(), DecisionLog(config)
    for given in inputs:
        decision = guard.check(given)
        log.record(replace(decision, time=time) if time else decision, **outcome)
    log.close()
    assert not log.lost, log.problem
    return read_back(log)


def read_back(log):
    with log.connect() as database:
        return [each for batch in everything(database, Filter()) for each in batch][::-1]


def chat(*texts, system=None):
    messages = [{"role": ("user", "assistant")[turn % 2], "content": text} for turn, text in enumerate(texts)]
    return [{"role": "system", "content": system}, *messages] if system else messages
