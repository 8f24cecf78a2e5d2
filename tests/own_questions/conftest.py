import textwrap

import pytest

from guard_proxy.guard import Guard
from tests.support.scripted import ScriptedModel
from tests.support.upstream import running_upstream


@pytest.fixture
def guard_for(tmp_path):
    """A guard on a policy in `tmp_path`. The built-in questions are scripted; everything else is real."""

    def build(policy, script=None):
        path = tmp_path / "policy.yaml"
        path.write_text(f"version: 1\n{textwrap.dedent(policy)}")
        return Guard.from_policy(path, ScriptedModel(script))

    return build


@pytest.fixture(scope="module")
def upstream():
    with running_upstream() as server:
        yield server
