"""Every decision is either written once or counted as lost, whatever happens to the database."""

import resource
import shutil
import sqlite3
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from guard_proxy.log import store
from guard_proxy.log.database import LogUnavailable, connect
from guard_proxy.log.draft import Drafter, Outcome
from guard_proxy.log.schema import MIGRATIONS, migrate, open_log
from guard_proxy.log.tallies import HOUR, Timeline
from guard_proxy.log.writer import DecisionLog
from guard_proxy.policy.logging import LogConfig
from tests.support.logs import guard_for, logged, read_back
from tests.support.servers import wait_for

WORKER = """
import sys, time
from guard_proxy.log.writer import DecisionLog
from guard_proxy.policy.logging import LogConfig
from tests.support.logs import guard_for

log, guard = DecisionLog(LogConfig(path=sys.argv[1]), 500_000), guard_for()
for line in sys.stdin:
    for number in range(int(line)):
        log.record(guard.check(f"text {number}"))
        if number % 50 == 49:
            log.flush(60)
    print(log.lost, bool(log.problem), flush=True)
log.close()
"""


class Worker(subprocess.Popen):
    def __init__(self, config):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        super().__init__([sys.executable, "-c", WORKER, config.file], text=True, cwd=Path(__file__).parents[2], **pipes)

    def decide(self, count):
        print(count, file=self.stdin, flush=True)
        lost, problem = self.stdout.readline().split()
        return int(lost), problem == "True"


def counted(config):
    with open_log(config) as database:
        timeline = Timeline.read(database, time.time(), HOUR, 2)
        rows = database.value("SELECT count(DISTINCT id) FROM guard_decisions")
        assert rows == timeline.total("action").total() == database.value("SELECT count(*) FROM guard_details")
        return rows, timeline.total("lost").total()


def test_writers_that_start_together_lose_nothing(config):
    decisions = guard_for().check_batch([f"text {number}" for number in range(1200)])

    def work(share):
        log = DecisionLog(config)
        for decision in share:
            log.record(decision)
        log.close()
        return log.lost

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(work, [decisions[start::4] for start in range(4)])) == [0] * 4
    assert counted(config) == (1200, 0)


def test_two_processes_share_a_file_and_one_is_killed(on_disk):
    with Worker(on_disk) as doomed, Worker(on_disk) as other:
        for worker in (doomed, other, doomed):
            worker.decide(30)
        # Nothing asks it to flush: rows reach the disk by themselves.
        with open_log(on_disk) as database:
            wait_for(lambda: database.value("SELECT count(*) FROM guard_decisions") == 90)
        doomed.decide(40)
        doomed.kill()
        other.decide(5)
    rows, lost = counted(on_disk)
    assert 95 <= rows <= 135 and not lost
    with open_log(on_disk) as database:
        assert database.value("PRAGMA integrity_check") == "ok"


def test_a_full_disk_loses_rows_says_so_and_recovers(on_disk):
    with Worker(on_disk) as worker:
        assert worker.decide(50) == (0, False)
        _, most = resource.prlimit(worker.pid, resource.RLIMIT_FSIZE)
        resource.prlimit(worker.pid, resource.RLIMIT_FSIZE, (40_000, most))
        lost, troubled = worker.decide(600)
        assert troubled and 0 < lost < 600
        resource.prlimit(worker.pid, resource.RLIMIT_FSIZE, (most, most))
        wait_for(lambda: not worker.decide(0)[1])
        assert worker.decide(10) == (lost, False)
        assert "were lost from the log" in worker.communicate()[1]
    assert counted(on_disk) == (660 - lost, lost)


def test_postgres_goes_away_and_comes_back(postgres, caplog):
    config, guard = LogConfig(url=postgres.new_database()), guard_for()
    log = DecisionLog(config, most_bytes=100_000)
    log.record(guard.check("before"))
    assert log.flush(60)
    postgres.stop()
    try:
        for number in range(100):
            log.record(guard.check(f"during {number}"))
        assert "PostgreSQL" in wait_for(lambda: log.problem)
        assert 0 < log.lost < 100
    finally:
        postgres.start()
    wait_for(lambda: not log.problem)
    log.record(guard.check("after"))
    log.close()
    assert counted(config) == (102 - log.lost, log.lost)
    assert "cannot be written" in caplog.text and "not-to-be-shown" not in caplog.text


def test_recording_does_not_wait_for_a_locked_database(on_disk):
    guard, log = guard_for(), DecisionLog(on_disk)
    with open_log(on_disk) as other, other.transaction():
        for number in range(20):
            log.record(guard.check(f"text {number}"))
        assert not log.flush(0.3)
    log.close()
    assert counted(on_disk) == (20, 0)


def test_rows_that_can_never_be_written_are_counted_at_the_end(tmp_path, caplog):
    (tmp_path / "log.db").write_text("This is somebody's essay, and no database. " * 10)
    log = DecisionLog(LogConfig(path=tmp_path / "log.db"))
    log.record(guard_for().check("hello"))
    log.close()
    log.record(guard_for().check("too late"))
    assert log.lost == 2 and "not a database" in log.problem and "1 decisions were lost" in caplog.text
    assert (tmp_path / "log.db").read_text().startswith("This is somebody's essay")


def test_a_deleted_log_starts_again(on_disk):
    guard, log = guard_for(), DecisionLog(on_disk)
    log.record(guard.check("before"))
    assert log.flush(60)
    shutil.rmtree(on_disk.file.parent, ignore_errors=True)
    log.record(guard.check("after"))
    log.close()
    assert [row.text for row in read_back(log)] == ["after"]


def test_a_batch_whose_commit_was_not_heard_is_not_written_twice(config):
    decision = guard_for().check("hello")
    entry = Drafter(config, decision).draft(decision, Outcome()).finish()
    with open_log(config) as database:
        store.write(database, [entry])
        store.write(database, [entry], again=True)
    assert counted(config) == (1, 0)


def test_migrations_keep_rows_and_are_all_or_nothing(config):
    logged(config, ["hello"])
    step = "ALTER TABLE guard_labels ADD COLUMN note TEXT"
    with connect(config) as database:
        with pytest.raises(LogUnavailable):
            migrate(database, [*MIGRATIONS, [step, "no statement at all"]])
        for _ in range(2):
            migrate(database, [*MIGRATIONS, [step]])
        assert database.rows("SELECT note FROM guard_labels") == []
        assert database.value("SELECT count(*) FROM guard_decisions") == 1
    with pytest.raises(LogUnavailable, match="Upgrade guard-proxy"):
        open_log(config)


def test_a_bad_url_is_not_quoted():
    with pytest.raises(LogUnavailable, match="not a valid") as error:
        open_log(LogConfig(url="postgresql://guard:secret%zz@127.0.0.1/db"))
    assert "secret" not in str(error.value)


def test_a_new_log_opens_while_another_connection_is_setting_it_up(tmp_path):
    other = sqlite3.connect(tmp_path / "log.db", isolation_level=None, check_same_thread=False)
    other.execute("BEGIN IMMEDIATE")
    leaving = threading.Timer(0.3, other.close)
    leaving.start()
    with open_log(LogConfig(path=tmp_path / "log.db")) as database:
        assert database.value("PRAGMA journal_mode") == "wal"
    leaving.join()
