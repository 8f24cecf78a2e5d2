"""A real PostgreSQL server of the tests' own, on loopback."""

import os
import shutil
import signal
import subprocess
import tempfile
from contextlib import contextmanager
from itertools import count
from pathlib import Path

import psycopg

from tests.support.servers import free_port, program, wait_for


class Postgres:
    def __init__(self, folder):
        # Debian keeps the server's programs off the PATH, and PostgreSQL refuses to run as root.
        self._programs = Path(
            program(str(max(Path("/usr/lib/postgresql").glob("*/bin/initdb"), default="initdb")))
        ).parent
        self._as = {"user": "postgres" if os.geteuid() == 0 else None, "cwd": folder, "stdout": subprocess.DEVNULL}
        if self._as["user"]:
            shutil.chown(folder, "postgres")
        self._names, self.port, self._process = count(), free_port(), None
        options = ["-U", "guard", "-A", "trust", "-E", "UTF8", "--locale", "C.UTF-8", "--no-sync"]
        subprocess.run([self._programs / "initdb", "-D", "data", *options], check=True, **self._as)

    def url(self):
        return f"postgresql://guard:not-to-be-shown@127.0.0.1:{self.port}/postgres"

    def new_database(self):
        """A schema of its own, which is far quicker to make and to delete than a database."""
        name = f"log{next(self._names)}"
        with psycopg.connect(self.url(), autocommit=True) as connection:
            connection.execute(f"CREATE SCHEMA {name}")
        return f"{self.url()}?options=-csearch_path%3D{name}"

    def start(self):
        command = [self._programs / "postgres", "-D", "data", "-h", "127.0.0.1", "-p", str(self.port), "-k", "", "-F"]
        self._process = subprocess.Popen(command, stderr=subprocess.DEVNULL, **self._as)
        wait_for(self._is_ready)

    def stop(self):
        self._process.send_signal(signal.SIGINT)
        self._process.wait(60)

    def _is_ready(self):
        assert self._process.poll() is None, "PostgreSQL did not start"
        try:
            psycopg.connect(self.url()).close()
        except psycopg.OperationalError:
            return False
        return True


@contextmanager
def postgres_server():
    with tempfile.TemporaryDirectory() as folder:
        server = Postgres(folder)
        server.start()
        try:
            yield server
        finally:
            server.stop()


@contextmanager
def running_postgres():
    """For a test that needs only a URL."""
    with postgres_server() as server:
        yield server.url()
