"""One small interface over SQLite and PostgreSQL. Statements are written once, with `?` for their values."""

import os
import re
import sqlite3
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Self

from guard_proxy.errors import GuardProxyError, needs_extra
from guard_proxy.policy.logging import LogConfig

_TIMEOUT = 5
_creating = threading.Lock()


class LogUnavailable(GuardProxyError):
    """The decision log cannot be read or written."""


class Conflict(LogUnavailable):
    """A row's key is taken."""


class Database(ABC):
    """One connection, for one thread at a time. Every failure is a LogUnavailable."""

    name: str
    blob: str
    """The column type for bytes."""
    serial: str
    """The column type for a key that rows are stored in the order of."""
    _connection: Any
    _begin: str
    _error: type[Exception]
    _conflict: type[Exception]

    def rows(self, statement: str, values: Sequence[object] = ()) -> list[tuple[Any, ...]]:
        with self._reporting():
            cursor = self._connection.execute(self._spelled(statement), values)
            return cursor.fetchall() if cursor.description else []

    def value(self, statement: str, values: Sequence[object] = ()) -> Any:
        """The first value of the first row, or None."""
        return next((row[0] for row in self.rows(statement, values)), None)

    def each(self, statement: str, rows: Sequence[Sequence[object]]) -> None:
        with self._reporting():
            self._connection.cursor().executemany(self._spelled(statement), rows)

    def insert(self, table: str, rows: Sequence[Sequence[object]]) -> None:
        if rows:
            self.each(f"INSERT INTO {table} VALUES ({', '.join('?' * len(rows[0]))})", rows)

    @contextmanager
    def transaction(self) -> Iterator[None]:
        self.rows(self._begin)
        try:
            yield
            self.rows("COMMIT")
        except BaseException:
            with suppress(LogUnavailable):
                self.rows("ROLLBACK")
            raise

    @abstractmethod
    def has_table(self, name: str) -> bool: ...

    @abstractmethod
    def lock_schema(self) -> None:
        """Within a transaction: keep other workers from migrating until it ends."""

    @abstractmethod
    def containing(self, column: str, words: str) -> tuple[str, str]:
        """A condition, and its value, for text that holds these words in either case."""

    @abstractmethod
    def scrub(self) -> None:
        """Leave as little of deleted rows on disk as this connection can."""

    @property
    def gone(self) -> bool:
        """What is written through this connection would no longer reach the log."""
        return False

    def close(self) -> None:
        with suppress(self._error):
            self._connection.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _spelled(self, statement: str) -> str:
        return statement

    @contextmanager
    def _reporting(self) -> Iterator[None]:
        try:
            yield
        except (self._error, OSError) as error:
            # The lines after the first may quote a row.
            reason = getattr(error, "strerror", None) or str(error).partition("\n")[0]
            raise (Conflict if isinstance(error, self._conflict) else LogUnavailable)(
                f"{self.name}: {reason}"
            ) from None


class Sqlite(Database):
    blob, serial = "BLOB", "INTEGER"
    _begin, _error, _conflict = "BEGIN IMMEDIATE", sqlite3.Error, sqlite3.IntegrityError

    def __init__(self, path: Path) -> None:
        self.name = str(path)
        with self._reporting():
            _create_private(path)
            self._inode = path.stat().st_ino
            self._connection = sqlite3.connect(path, _TIMEOUT, isolation_level=None, check_same_thread=False)
        try:
            with self._reporting():
                self._enter_wal()
            for setting in ("synchronous=NORMAL", "secure_delete=ON", "journal_size_limit=8000000"):
                self.rows(f"PRAGMA {setting}")
        except LogUnavailable:
            self.close()
            raise

    def _enter_wal(self) -> None:
        """When two connections switch a new file at once, SQLite refuses one at once, whatever its timeout."""
        deadline = time.monotonic() + _TIMEOUT
        while True:
            try:
                self._connection.execute("PRAGMA journal_mode=WAL").fetchall()
                return
            except sqlite3.OperationalError as error:
                if error.sqlite_errorcode != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                    raise
                time.sleep(0.01)

    def has_table(self, name: str) -> bool:
        return bool(self.value("SELECT 1 FROM sqlite_master WHERE name = ?", [name]))

    def lock_schema(self) -> None:
        """A transaction has the whole file to itself already."""

    def containing(self, column: str, words: str) -> tuple[str, str]:
        if words.isascii():
            return f"{column} LIKE ? ESCAPE '\\'", _like(words)
        # LIKE knows the case of ASCII letters alone.
        letters = (f"[{c}{c.swapcase()[0]}]" if c.swapcase() != c or c in "*?[" else c for c in words)
        return f"{column} GLOB ?", f"*{''.join(letters)}*"

    def scrub(self) -> None:
        self.rows("PRAGMA wal_checkpoint(TRUNCATE)")

    @property
    def gone(self) -> bool:
        try:
            return os.stat(self.name).st_ino != self._inode
        except OSError:
            return True


class Postgres(Database):
    name, blob, serial = "PostgreSQL", "BYTEA", "BIGINT"
    _begin = "BEGIN"

    def __init__(self, url: str) -> None:
        try:
            import psycopg
        except ImportError:
            raise LogUnavailable(needs_extra("a PostgreSQL log", "postgres")) from None
        self._error, self._conflict = psycopg.Error, psycopg.errors.UniqueViolation
        try:
            given = psycopg.conninfo.conninfo_to_dict(url)
        except psycopg.Error:
            raise LogUnavailable("log.url is not a valid PostgreSQL URL") from None  # The cause quotes the password.
        limits = {"connect_timeout": _TIMEOUT, "tcp_user_timeout": 2000 * _TIMEOUT, "keepalives_idle": 2 * _TIMEOUT}
        settings: dict[str, Any] = limits | {"application_name": "guard-proxy", "client_encoding": "utf8"} | given
        with self._reporting():
            # With no prepared statements, it also works through a pooler.
            self._connection = psycopg.connect(autocommit=True, prepare_threshold=None, **settings)

    def insert(self, table: str, rows: Sequence[Sequence[object]]) -> None:
        with self._reporting(), self._connection.cursor().copy(f"COPY {table} FROM STDIN") as copy:
            for row in rows:
                copy.write_row(row)

    def has_table(self, name: str) -> bool:
        # A query, where a look-up by name could answer from before another worker's migration.
        found = "SELECT 1 FROM pg_tables WHERE tablename = ? AND schemaname = ANY (current_schemas(false))"
        return bool(self.value(found, [name]))

    def lock_schema(self) -> None:
        self.rows("SELECT pg_advisory_xact_lock(hashtext('guard_schema'))")

    def containing(self, column: str, words: str) -> tuple[str, str]:
        return f"{column} ILIKE ?", _like(words)

    def scrub(self) -> None:
        """That is the work of the server's own vacuum."""

    def _spelled(self, statement: str) -> str:
        return statement.replace("?", "%s")


def connect(config: LogConfig) -> Database:
    return Postgres(config.url.get_secret_value()) if config.url else Sqlite(config.file)


def _like(words: str) -> str:
    return "%" + re.sub(r"[\\%_]", r"\\\g<0>", words) + "%"


def _create_private(path: Path) -> None:
    """SQLite gives its side files the mode of this one."""
    # Closing any descriptor of a file drops the process's locks on it, so one that exists is never opened here.
    with _creating:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        try:
            path.touch(mode=0o600, exist_ok=False)
        except FileExistsError:
            if path.is_file() and not path.stat().st_size:
                path.chmod(0o600)
