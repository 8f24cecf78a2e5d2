"""The bounded queue that keeps inference off the event loop."""

import asyncio
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

from guard_proxy.errors import Overloaded
from guard_proxy.policy.schema import QueueConfig

T = TypeVar("T")

SHORT_CHARS = 2_000
MEDIUM_CHARS = 50_000
_BURST_SECONDS = 2.0
_ALWAYS_ADMITTED = 64
_FLOOD_WAIT = 0.04
"""As a share of `max_wait`."""


class Lane:
    """Threads with a queue of their own.

    A burst may fill the queue. A backlog that lasts is overload: from then on work is refused while it would
    wait for longer than `max_wait`. In a flood, when most work is refused anyway, a backlog serves nobody,
    so it is kept so short that what is accepted stays fast.
    """

    def __init__(
        self, name: str, threads: int, depth: int, max_wait: float, clock: Callable[[], float] = time.monotonic
    ) -> None:
        self._pool = ThreadPoolExecutor(threads, thread_name_prefix=f"guard-{name}")
        self._threads, self._depth, self._max_wait, self._clock = threads, depth, max_wait, clock
        self._lock = threading.Lock()
        self._seconds_each = 0.0
        self._behind_since: float | None = None
        self._second, self._admitted_less_refused, self._flooded = 0, 0, False
        self.pending = 0

    async def run(self, work: Callable[[], T]) -> T:
        """Raises Overloaded at once. Work that is cancelled before its turn is never done."""
        self._admit()
        future = self._pool.submit(self._timed, work)
        future.add_done_callback(self._release)
        return await asyncio.wrap_future(future)

    def _admit(self) -> None:
        with self._lock:
            now = self._clock()
            if int(now) != self._second:
                self._flooded = self._admitted_less_refused < 0 and int(now) == self._second + 1
                self._second, self._admitted_less_refused = int(now), 0
            if self._is_full(now):
                self._admitted_less_refused -= 1
                raise Overloaded(f"the guard is overloaded: {self.pending} requests are waiting for the model")
            self._admitted_less_refused += 1
            self.pending += 1

    def _is_full(self, now: float) -> bool:
        wait = self.pending * self._seconds_each / self._threads
        behind = wait > self._max_wait and self.pending >= _ALWAYS_ADMITTED
        if wait < self._max_wait / 2:
            self._behind_since = None
        elif behind and self._behind_since is None:
            self._behind_since = now
        lasting = behind and self._behind_since is not None and now - self._behind_since > _BURST_SECONDS
        return lasting or self.pending >= self._depth or (self._flooded and wait > _FLOOD_WAIT * self._max_wait)

    def _timed(self, work: Callable[[], T]) -> T:
        started = self._clock()
        try:
            return work()
        finally:
            self._seconds_each += (self._clock() - started - self._seconds_each) / 16

    def _release(self, _: Future[T]) -> None:
        with self._lock:
            self.pending -= 1


class Queue:
    """A lane for each size of work, so that a long text or a slow remote model never holds up a short request."""

    def __init__(self, config: QueueConfig) -> None:
        self.config = config
        patience = 30 * config.max_wait
        self._short = Lane("short", config.threads, config.depth, config.max_wait)
        self._medium = Lane("medium", config.threads, config.depth, patience)
        self._long = Lane("long", 1, config.depth, patience)
        self._remote = Lane("remote", 32, config.depth, patience)

    def lane(self, chars: int, remote: bool = False) -> Lane:
        if chars > MEDIUM_CHARS:
            return self._long
        if remote:
            return self._remote
        return self._short if chars <= SHORT_CHARS else self._medium

    @property
    def pending(self) -> int:
        return sum(lane.pending for lane in (self._short, self._medium, self._long, self._remote))
