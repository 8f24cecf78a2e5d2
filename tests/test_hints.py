import sys

import pytest

from guard_proxy.calibration.profile import Calibration
from guard_proxy.errors import PolicyError
from guard_proxy.policy.upstreams import UpstreamConfig
from guard_proxy.upstream.litellm import LiteLLMUpstream


def test_a_missing_extra_is_installed_with_the_running_interpreter(monkeypatch):
    monkeypatch.setitem(sys.modules, "litellm", None)
    monkeypatch.setattr(sys, "executable", "/my app/.venv/bin/python")
    with pytest.raises(PolicyError) as caught:
        LiteLLMUpstream("claude", UpstreamConfig(litellm="anthropic/claude"))
    assert str(caught.value).endswith("""'/my app/.venv/bin/python' -m pip install "guard-proxy[litellm]\"""")


def test_a_missing_calibration_names_the_command_that_writes_it(tmp_path):
    with pytest.raises(PolicyError, match=r"No such file.*`guard-proxy calibrate` writes it"):
        Calibration.load(tmp_path / "calibration.json")
