import pytest

from guard_proxy.policy.logging import LogConfig
from tests.support.postgres import postgres_server


@pytest.fixture(scope="session")
def postgres():
    with postgres_server() as server:
        yield server


@pytest.fixture
def on_disk(tmp_path):
    return LogConfig(path=tmp_path / "data" / "log.db", text="redacted")


@pytest.fixture(params=["sqlite", "postgres"])
def config(request, on_disk):
    if request.param == "sqlite":
        return on_disk
    return LogConfig(url=request.getfixturevalue("postgres").new_database(), text="redacted")
