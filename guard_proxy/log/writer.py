"""The decision log as a server sees it: `record` returns at once, and a thread does the writing."""

import logging
import threading
import time
from collections import deque
from collections.abc import Mapping, Sequence
from typing import Any

from guard_proxy.log import store
from guard_proxy.log.database import Database, LogUnavailable
from guard_proxy.log.draft import Draft, Drafter, Entry, Outcome
from guard_proxy.log.schema import open_log
from guard_proxy.policy.decision import Decision
from guard_proxy.policy.logging import LogConfig
from guard_proxy.policy.verdict import Fired

logger = logging.getLogger(__name__)

MOST_WAITING_BYTES = 32 * 2**20
_BATCH = 1000
_PAUSE = 0.25
_RETRY_PAUSE = 1.0
_EXPIRY_PAUSE = 60
_CLOSING_SECONDS = 15


class DecisionLog:
    """While the database is away, rows wait in memory up to a bound. Those past it are lost, and counted."""

    def __init__(self, config: LogConfig, most_bytes: int = MOST_WAITING_BYTES) -> None:
        self.config = config
        self._place = config.model_copy(update={"path": config.file})
        self.lost = 0
        self.problem: str | None = None
        """Why rows cannot be written just now."""
        self._room, self._half = most_bytes, most_bytes // 2
        self._waiting: deque[tuple[Draft, int]] = deque()
        self._batch: list[Entry] = []
        self._batch_weight = self._taken = 0
        self._lost_stored = self._lost_reported = 0
        self._drafters: tuple[Drafter, ...] = ()
        self._database: Database | None = None
        self._next_expiry = self._next_report = 0.0
        self._lock = threading.Lock()
        self._wake, self._closed = threading.Event(), False
        self._rounds = threading.Condition()
        self._thread = threading.Thread(target=self._run, name="decision-log", daemon=True)
        if config.enabled:
            self._thread.start()

    def record(
        self,
        decision: Decision,
        *,
        upstream: str | None = None,
        status: int | None = None,
        upstream_seconds: float | None = None,
        usage: Mapping[str, Any] | None = None,
        reply_rules: Sequence[Fired] = (),
    ) -> None:
        """Never waits for the database, and never raises."""
        if not self.config.enabled:
            return
        try:
            draft = self._drafter_for(decision).draft(
                decision, Outcome(upstream, status, upstream_seconds, usage, reply_rules)
            )
        except Exception:
            self._give_up_on_one()
            return
        weight = draft.weight
        with self._lock:
            if self._closed or weight > self._room:
                self.lost += 1
                return
            self._room -= weight
            self._waiting.append((draft, weight))
            if self._room < self._half and not self.problem:
                self._wake.set()

    def connect(self) -> Database:
        """A connection of the caller's own to the same database. Raises LogUnavailable."""
        return open_log(self._place)

    def flush(self, timeout: float = 5) -> bool:
        """Wait until nothing is left to write, or writing fails. True in the first case."""
        self._wake.set()
        with self._rounds:
            self._rounds.wait_for(lambda: not self._unwritten or self.problem, timeout)
        return not self._unwritten

    def close(self) -> None:
        """Write what is waiting. What cannot be written is reported as lost."""
        with self._lock:
            closed, self._closed = self._closed, True
        if self.config.enabled and not closed:
            self._wake.set()
            self._thread.join(_CLOSING_SECONDS)
            self.lost += self._unwritten
            self._report_losses()

    def _drafter_for(self, decision: Decision) -> Drafter:
        """The previous policy's is kept too, since streams that began under it end after a reload."""
        for drafter in self._drafters:
            if drafter.suits(decision):
                return drafter
        drafter = Drafter(self.config, decision)
        self._drafters = (drafter, *self._drafters[:1])
        return drafter

    @property
    def _unwritten(self) -> int:
        with self._lock:
            return len(self._waiting) + self._taken

    def _run(self) -> None:
        while True:
            last = self._closed
            self._round()
            with self._rounds:
                self._rounds.notify_all()
            if last:
                return self._disconnect()
            if time.monotonic() >= self._next_report:
                self._report_losses()
            self._wake.wait(_RETRY_PAUSE if self.problem else _PAUSE)
            self._wake.clear()

    def _round(self) -> None:
        # A connection may have died while it lay idle, which a new one mends at once.
        for fresh in (False, True) if self._database else (True,):
            try:
                self._work()
            except Exception as error:  # Whatever it is, this thread must live to try again.
                self._disconnect()
                if fresh:
                    reason = str(error) if isinstance(error, LogUnavailable) else type(error).__name__
                    if not self.problem:
                        logger.error("the decision log cannot be written; rows wait in memory: %s", reason)
                    self.problem = reason
            else:
                if self.problem:
                    logger.info("the decision log is being written again")
                self.problem = None
                return

    def _work(self) -> None:
        if self._database and self._database.gone:
            self._disconnect()
        database = self._database = self._database or self.connect()
        for _ in range(len(self._waiting) // _BATCH + 1 + bool(self._batch)):
            again = bool(self._batch)
            if not again:
                self._take()
            lost = self.lost
            if self._batch or lost > self._lost_stored:
                store.write(database, self._batch, lost - self._lost_stored, time.time(), again)
                if database.gone:
                    raise LogUnavailable(f"{database.name}: the file was deleted")
            with self._lock:
                self._room += self._batch_weight
                self._batch, self._batch_weight, self._taken, self._lost_stored = [], 0, 0, lost
        if time.monotonic() >= self._next_expiry and not store.expire(database, time.time(), self.config.keep_days):
            self._next_expiry = time.monotonic() + min(_EXPIRY_PAUSE, self.config.keep_days * store.DAY)

    def _take(self) -> None:
        with self._lock:
            self._taken = min(len(self._waiting), _BATCH)
            drafts = [self._waiting.popleft() for _ in range(self._taken)]
        for draft, weight in drafts:
            self._batch_weight += weight
            try:
                self._batch.append(draft.finish())
            except Exception:
                self._taken -= 1
                self._give_up_on_one()

    def _give_up_on_one(self) -> None:
        logger.exception("a decision could not be logged")
        with self._lock:
            self.lost += 1

    def _report_losses(self) -> None:
        if (lost := self.lost) > self._lost_reported:
            reason = self.problem or "the database is not keeping up"
            logger.error("%d decisions were lost from the log: %s", lost - self._lost_reported, reason)
            self._lost_reported, self._next_report = lost, time.monotonic() + 10

    def _disconnect(self) -> None:
        if self._database:
            self._database.close()
        self._database = None
