import psycopg
import pytest

from guard_proxy.guard import Guard
from guard_proxy.policy.load import parse_policy
from tests.support.postgres import running_postgres
from tests.support.scripted import ScriptedModel
from tests.support.servers import running_redis
from tests.support.sidecar import POLICY
from tests.support.upstream import running_upstream


@pytest.fixture(scope="module")
def running():
    with running_upstream() as upstream:
        yield upstream


@pytest.fixture
def upstream(running):
    running.script()
    return running


@pytest.fixture(scope="module")
def guard():
    return Guard(parse_policy(POLICY), ScriptedModel())


@pytest.fixture
def beside_policy(tmp_path, monkeypatch):
    """Where the docs' examples find their policy.yaml."""
    (tmp_path / "policy.yaml").write_text(POLICY)
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def shared_stores():
    """The variables of deploy/replicas.yaml that name Redis and PostgreSQL."""
    with running_redis() as redis, running_postgres() as postgres:
        yield {"REDIS_URL": redis, "DATABASE_URL": postgres}


@pytest.fixture
def logged(shared_stores):
    """Which of some decisions are in the shared log."""

    def among(ids):
        with psycopg.connect(shared_stores["DATABASE_URL"]) as database:
            if database.execute("SELECT to_regclass('guard_decisions')").fetchone() == (None,):
                return set()
            return {id for (id,) in database.execute("SELECT id FROM guard_decisions")} & set(ids)

    return among
