"""What workers and replicas must agree on, kept on this machine or in Redis: rate buckets, and short notes.

A bucket is one number, the time at which it will be full again. Spending a share of the minute's allowance moves that
time on by the same share of a minute, and is refused if this would put it more than a minute ahead.
"""

import asyncio
import logging
import sqlite3
import time
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any, Protocol

from guard_proxy.errors import PolicyError, needs_extra

logger = logging.getLogger(__name__)

MOST_NOTES = 200_000
_NOTE_SECONDS = 30 * 24 * 3600
_PREFIX = "guard-proxy:1:"
_REDIS_TIMEOUT = 0.5
_REDIS_RETRY_SECONDS = 2

_SCHEMA = """
PRAGMA synchronous = OFF;
CREATE TABLE IF NOT EXISTS buckets (name TEXT PRIMARY KEY, full_at REAL) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS notes (name TEXT UNIQUE, value TEXT);
"""

# Redis's own clock is used, so that replicas need not agree on the time.
_SPEND = """
local clock = redis.call('TIME')
local now = clock[1] + clock[2] / 1e6
local ahead = math.max((tonumber(redis.call('GET', KEYS[1])) or now) - now, 0) + 60 * ARGV[1]
if ahead > 60.000001 and ARGV[2] == '0' then return tostring(ahead - 60) end
redis.call('SET', KEYS[1], string.format('%.6f', now + ahead), 'PX', math.ceil(ahead * 1000) + 1)
return '0'
"""


class Store(Protocol):
    async def spend(self, bucket: str, share: float, force: bool = False) -> float:
        """Spend `share` of a minute's allowance and return 0, or return the seconds until that will be possible."""

    async def remember(self, name: str, value: str) -> None: ...

    async def recall(self, name: str) -> str | None: ...


class LocalStore:
    """In memory, or in a scratch file that the workers of one server share. SQLite does the locking."""

    def __init__(self, folder: Path | None = None, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        path = folder / "store.sqlite" if folder else ":memory:"
        self._db = sqlite3.connect(path, isolation_level=None, check_same_thread=False)
        self._db.executescript("PRAGMA journal_mode = WAL;" + _SCHEMA)

    async def spend(self, bucket: str, share: float, force: bool = False) -> float:
        with self._db:
            self._db.execute("BEGIN IMMEDIATE")
            now = self._clock()
            (full_at,) = self._db.execute("SELECT full_at FROM buckets WHERE name = ?", (bucket,)).fetchone() or (now,)
            ahead = max(float(full_at) - now, 0) + 60 * share
            if ahead > 60.000001 and not force:
                return ahead - 60
            self._db.execute("REPLACE INTO buckets VALUES (?, ?)", (bucket, now + ahead))
            return 0

    async def remember(self, name: str, value: str) -> None:
        newest = self._db.execute("REPLACE INTO notes VALUES (?, ?)", (name, value)).lastrowid or 0
        self._db.execute("DELETE FROM notes WHERE rowid <= ?", (newest - MOST_NOTES,))

    async def recall(self, name: str) -> str | None:
        row = self._db.execute("SELECT value FROM notes WHERE name = ?", (name,)).fetchone()
        return str(row[0]) if row else None

    def close(self) -> None:
        self._db.close()


class RedisStore:
    """Shared by all replicas. While Redis is away, each server goes on by itself."""

    def __init__(self, url: str, local: Store) -> None:
        try:
            from redis import RedisError
            from redis.asyncio import BlockingConnectionPool, Redis
        except ImportError as error:
            raise PolicyError(needs_extra("`limits.redis`", "redis")) from error
        try:
            pool = BlockingConnectionPool.from_url(url, max_connections=16, decode_responses=True)
        except ValueError as error:
            raise PolicyError("`limits.redis` is not a valid Redis URL") from error
        self._redis = Redis.from_pool(pool)
        self._script = self._redis.register_script(_SPEND)
        self._errors = (RedisError, OSError)
        self._local = local
        self._retry_at = 0.0
        self.away = False

    async def spend(self, bucket: str, share: float, force: bool = False) -> float:
        wait = await self._ask(lambda: self._script([f"{_PREFIX}bucket:{bucket}"], [repr(share), int(force)]))
        return await self._local.spend(bucket, share, force) if wait is None else float(wait)

    async def remember(self, name: str, value: str) -> None:
        await self._local.remember(name, value)
        await self._ask(lambda: self._redis.set(f"{_PREFIX}note:{name}", value, ex=_NOTE_SECONDS))

    async def recall(self, name: str) -> str | None:
        return await self._ask(lambda: self._redis.get(f"{_PREFIX}note:{name}")) or await self._local.recall(name)

    async def aclose(self) -> None:
        await self._redis.aclose()

    async def _ask(self, command: Callable[[], Awaitable[Any]]) -> Any:
        """None while Redis is away. Only one request every few seconds waits to see whether it is back."""
        if self.away:
            if time.monotonic() < self._retry_at:
                return None
            self._retry_at = time.monotonic() + _REDIS_RETRY_SECONDS
        try:
            async with asyncio.timeout(_REDIS_TIMEOUT):
                answer = await command()
        except self._errors as error:
            if not self.away:
                logger.warning("Redis is away (%s); rates are counted by this server alone", type(error).__name__)
            self.away, self._retry_at = True, time.monotonic() + _REDIS_RETRY_SECONDS
            return None
        if self.away:
            logger.info("Redis is back; rates are shared again")
        self.away = False
        return answer
