"""The log's tables, and the steps that bring an older database up to date."""

from collections.abc import Sequence

from guard_proxy.log.database import Database, LogUnavailable, connect
from guard_proxy.policy.logging import LogConfig

# Append a step to change the schema; never edit one that has been released. `at` is nanoseconds since 1970, and is
# the key, so that a range of time is a range of the table. Text and details lie apart to keep filtering fast.
MIGRATIONS: Sequence[Sequence[str]] = (
    (
        """CREATE TABLE guard_decisions (
            at {serial} PRIMARY KEY, id TEXT NOT NULL, action TEXT NOT NULL, shadow SMALLINT NOT NULL,
            stage TEXT NOT NULL, rules TEXT NOT NULL, unsure SMALLINT NOT NULL, has_text SMALLINT NOT NULL,
            client_key TEXT, upstream TEXT, status INTEGER, tokens BIGINT NOT NULL, guard_ms REAL NOT NULL,
            upstream_ms REAL, setup TEXT NOT NULL)""",
        "CREATE INDEX guard_decisions_id ON guard_decisions (id)",
        "CREATE INDEX guard_decisions_unsure ON guard_decisions (at) WHERE unsure > 0",
        "CREATE TABLE guard_details (at {serial} PRIMARY KEY, detail {blob} NOT NULL, answers {blob} NOT NULL)",
        "CREATE TABLE guard_texts (at {serial} PRIMARY KEY, text TEXT NOT NULL)",
        """CREATE TABLE guard_labels (
            at {serial} PRIMARY KEY, verdict TEXT NOT NULL, part INTEGER NOT NULL, answers TEXT NOT NULL,
            action TEXT, explicit SMALLINT NOT NULL)""",
        "CREATE TABLE guard_sample (at {serial} PRIMARY KEY, turn INTEGER NOT NULL)",
        """CREATE TABLE guard_setups (
            id TEXT PRIMARY KEY, policy TEXT NOT NULL, model TEXT NOT NULL, body TEXT NOT NULL)""",
        """CREATE TABLE guard_tallies (
            grain INTEGER, start BIGINT, kind TEXT, name TEXT, count BIGINT NOT NULL,
            PRIMARY KEY (grain, start, kind, name))""",
    ),
)
DECISION_TABLES = ("guard_decisions", "guard_details", "guard_texts", "guard_labels", "guard_sample")


def open_log(config: LogConfig) -> Database:
    """A connection to a log whose schema is current. Raises LogUnavailable."""
    database = connect(config)
    try:
        migrate(database, MIGRATIONS)
    except BaseException:
        database.close()
        raise
    return database


def migrate(database: Database, steps: Sequence[Sequence[str]]) -> None:
    """All of the missing steps or none, and once, however many workers start together."""
    if _version(database, len(steps)) == len(steps):
        return
    with database.transaction():
        database.lock_schema()
        done = _version(database, len(steps))
        database.rows("CREATE TABLE IF NOT EXISTS guard_schema (version INTEGER PRIMARY KEY)")
        for version, statements in enumerate(steps[done:], done + 1):
            for statement in statements:
                database.rows(statement.format(blob=database.blob, serial=database.serial))
            database.rows("INSERT INTO guard_schema VALUES (?)", [version])


def _version(database: Database, newest: int) -> int:
    version = database.has_table("guard_schema") and database.value("SELECT max(version) FROM guard_schema")
    if version and version > newest:
        raise LogUnavailable(
            f"{database.name}: the log has schema version {version}, but this release knows only {newest}. "
            "Upgrade guard-proxy, or name another database under `log`"
        )
    return int(version or 0)
