"""The examples on the policy and library pages work as they are written."""

import re
from pathlib import Path

import pytest

from guard_proxy.policy.load import parse_policy
from guard_proxy.policy.schema import PolicyConfig, RuleConfig
from guard_proxy.policy.when import MEASURED_FACTS, NAMED_FACTS
from guard_proxy.questions.presets import BUILTIN

DOCS = Path(__file__).parents[2] / "docs"
POLICY, LIBRARY = ((DOCS / name).read_text(encoding="utf-8") for name in ("policy.md", "library.md"))


def blocks(page, language):
    return [pytest.param(code, id=str(n)) for n, code in enumerate(re.findall(f"```{language}\n(.*?)```", page, re.S))]


@pytest.mark.parametrize("text", blocks(POLICY, "yaml"))
def test_a_policy_example_loads(text):
    whole = text if text.startswith("version") else "version: 1\n" + text
    assert len(parse_policy(whole, environ={"OPENAI_API_KEY": "k"}).config.model_fields_set) > 1


def test_every_key_and_name_is_documented():
    names = [*PolicyConfig.model_fields, *RuleConfig.model_fields, *BUILTIN, *NAMED_FACTS, *MEASURED_FACTS]
    assert [name for name in names if f"`{name}" not in POLICY] == []


@pytest.mark.parametrize("code", blocks(LIBRARY, "python"))
def test_a_library_example_runs(code, capsys):
    exec(code, {})
    assert capsys.readouterr().out
