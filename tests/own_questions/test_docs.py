import re
from pathlib import Path

import pytest

from guard_proxy.cli.test import failures_of

DOCS = Path(__file__).parents[2] / "docs"
POLICIES = [
    policy
    for page in ("questions.md", "backends.md")
    for policy in re.findall(r"```yaml\nversion: 1\n(.*?)```", (DOCS / page).read_text(encoding="utf-8"), re.DOTALL)
]


@pytest.mark.parametrize("policy", POLICIES, ids=range(len(POLICIES)))
def test_the_pages_policies_load_and_pass_their_tests(guard_for, policy):
    guard = guard_for(policy)
    assert guard.policy.rules and list(failures_of(guard)) == []
