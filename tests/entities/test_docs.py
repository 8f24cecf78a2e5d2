import re
from pathlib import Path

import pytest

from guard_proxy.policy.load import parse_policy

DOCS = Path(__file__).parents[2] / "docs"


@pytest.mark.parametrize("page", ["redaction", "entities", "output-rules"])
def test_the_policies_on_the_page_load(page):
    blocks = re.findall(r"```yaml\n(.*?)```", (DOCS / f"{page}.md").read_text(encoding="utf-8"), re.DOTALL)
    assert [len(parse_policy(block).rules) for block in blocks] == [block.count("when:") for block in blocks] != []
