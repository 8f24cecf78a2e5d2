"""The policy that the ways in are tested on, and the examples in their docs."""

import re
from pathlib import Path

from guard_proxy.errors import ModelUnavailable
from tests.support.formats import Says, ToolCall
from tests.support.scripted import ScriptedModel

ROOT = Path(__file__).parents[2]
MARKER, ANA = "purple walrus", "ana@example.com"
PLACEHOLDER = re.compile(r"<EMAIL_[0-9a-f]+>")

INPUT_RULES = """
version: 1
rules:
  - {name: marker, when: 'matches("purple walrus")', roles: [user], action: block}
  - {name: poison, when: 'matches("purple walrus")', roles: [tool], action: drop}
  - {name: private, when: 'has("email", "secret")', action: redact}
  - {name: hours, when: 'matches("opening hours")', action: respond, response: Nine to five.}
"""
POLICY = f"""{INPUT_RULES}\
  - {{name: codename, when: 'matches("green falcon")', action: block, stage: output}}
  - {{name: cards, when: 'has("card")', action: redact, stage: output}}
"""


def user(content):
    return {"role": "user", "content": content}


def examples(page, heading, language):
    """The blocks of code in `language` under a heading of a page in docs/."""
    text = (ROOT / "docs" / page).read_text(encoding="utf-8")
    section = re.search(rf"^## {re.escape(heading)}\n(.*?)(?=^## |\Z)", text, re.MULTILINE | re.DOTALL)[1]
    return re.findall(rf"^```{language}\n(.*?)^```", section, re.MULTILINE | re.DOTALL)


def example(page, heading, language):
    (only,) = examples(page, heading, language)
    return only


def parrot(received):
    """An upstream's answer that repeats the request's placeholder, cut in two, in its text and in a call."""
    placeholder = PLACEHOLDER.search(received.text)[0]
    calls = [ToolCall("send", ['{"to": "' + placeholder[:4], placeholder[4:] + '"}'])]
    return Says(["To " + placeholder[:4], placeholder[4:] + "."], calls=calls)


class BrokenModel(ScriptedModel):
    def read(self, segments, questions):
        raise ModelUnavailable("it broke")
