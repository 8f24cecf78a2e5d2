"""The policies that ship, on the real model."""

from pathlib import Path

import pytest

from guard_proxy.cli.test import failures_of
from guard_proxy.guard import Guard
from guard_proxy.policy.lint import warnings_of
from guard_proxy.policy.load import load_policy

FILES = sorted((Path(__file__).parents[2] / "policies").glob("*.yaml"))
each_policy = pytest.mark.parametrize("file", FILES, ids=lambda file: file.stem)


@each_policy
def test_it_loads_with_nothing_set_and_no_warning(file):
    assert [str(warning) for warning in warnings_of(load_policy(file, environ={}))] == []


@each_policy
def test_its_own_tests_pass(file):
    assert list(failures_of(Guard.from_policy(file))) == []


def test_shadow_has_the_default_rules():
    shadow = next(file for file in FILES if file.stem == "shadow")
    assert load_policy(shadow).config.rules == load_policy().config.rules
