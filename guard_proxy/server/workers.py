"""Running one worker or several."""

import gc
import logging
import os
import signal
import socket
import sys
import tempfile
import threading
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from dataclasses import replace
from functools import partial
from multiprocessing import get_context, parent_process
from pathlib import Path
from typing import TYPE_CHECKING

import uvicorn
from starlette.types import ASGIApp
from uvicorn.config import STARTUP_FAILURE
from uvicorn.supervisors.multiprocess import Multiprocess, Process

from guard_proxy.errors import GuardProxyError
from guard_proxy.server.acceptor import Server
from guard_proxy.server.banner import announce, banner
from guard_proxy.server.connection import BoundedConnection
from guard_proxy.server.listener import BACKLOG, bind, listen
from guard_proxy.server.logs import configure_logging
from guard_proxy.server.settings import Settings

if TYPE_CHECKING:
    from starlette.applications import Starlette

logger = logging.getLogger(__name__)

# Longer than the 60 s for which load balancers commonly keep an idle connection, so that they close first.
_KEEP_ALIVE_SECONDS = 75
# A worker may be silent this long before it is taken for hung. Loading a model on a busy machine is the longest case.
_HUNG_SECONDS = 60


def server_config(
    app: ASGIApp | Callable[[], ASGIApp], grace: int, workers: int = 1, factory: bool = False
) -> uvicorn.Config:
    return uvicorn.Config(
        app,
        factory=factory,
        workers=workers,
        http=BoundedConnection,
        ws="none",
        lifespan="on",
        log_config=None,
        log_level="warning",
        access_log=False,
        proxy_headers=False,
        server_header=False,
        backlog=BACKLOG,
        timeout_keep_alive=_KEEP_ALIVE_SECONDS,
        timeout_graceful_shutdown=grace,
        timeout_worker_healthcheck=_HUNG_SECONDS,
    )


def serve(settings: Settings, port: int, workers: int, grace: int) -> None:
    """Until SIGTERM or Ctrl-C, and then until open streams have ended or `grace` seconds have passed."""
    configure_logging(settings.log_format)
    with bind(settings.host, port) as listener:
        port = listener.getsockname()[1]
        if workers == 1:
            app = _load(settings)
            listen(listener)
            announce(settings, banner(app.state.context, port, workers))
            _exit_cleanly_on_signals()
            Server(server_config(app, grace)).run([listener])
            return
        with tempfile.TemporaryDirectory(prefix="guard-proxy-", dir=_scratch_place()) as folder:
            settings = replace(settings, shared=Path(folder))
            with ProcessPoolExecutor(1, get_context("spawn"), _end_with_parent) as rehearsal:
                text = rehearsal.submit(_rehearse, settings, port, workers).result()
            listen(listener)
            announce(settings, text)
            os.environ["PROMETHEUS_MULTIPROC_DIR"] = folder
            _Supervisor(server_config(partial(_worker_app, settings), grace, workers, factory=True), [listener]).run()


def _scratch_place() -> str | None:
    """Memory where that can be had, so that a full or read-only disk stops neither rates nor metrics."""
    return "/dev/shm" if "TMPDIR" not in os.environ and os.access("/dev/shm", os.W_OK) else None


def _load(settings: Settings) -> "Starlette":
    # What is loaded stays for good, so the collector need not walk it, now or during requests.
    gc.disable()
    try:
        # The supervisor of several workers never imports the application, and so stays small.
        from guard_proxy.server.app import create_app

        app = create_app(settings)
    finally:
        gc.enable()
    gc.freeze()
    gc.set_threshold(20_000)
    _allow_many_streams()
    return app


def _rehearse(settings: Settings, port: int, workers: int) -> list[str]:
    """Load all that a worker will, once: a mistake is then reported once, and the model's cache is built once."""
    context = _load(settings).state.context
    context.log.close()
    return banner(context, port, workers)


class _Worker(Process):
    def target(self, sockets: list[socket.socket] | None = None) -> None:
        _exit_cleanly_on_signals()
        _end_with_parent()
        self._server = Server(self.config)
        super().target(sockets)

    def always_pong(self) -> None:
        with suppress(EOFError, OSError):
            super().always_pong()


class _Supervisor(Multiprocess):
    def init_processes(self) -> None:
        self.processes = [self._started() for _ in range(self.processes_num)]

    def keep_subprocess_alive(self) -> None:
        """Unlike uvicorn's own, this never stops the healthy workers because a new one failed to start."""
        from prometheus_client.multiprocess import mark_process_dead

        for index, process in enumerate(self.processes):
            if process.is_alive(self.config.timeout_worker_healthcheck) or self.should_exit.is_set():
                continue
            process.kill()
            process.join()
            mark_process_dead(process.pid)  # type: ignore[no-untyped-call]
            logger.error("worker %s ended with status %s; starting another", process.pid, process.exitcode)
            if process.exitcode == STARTUP_FAILURE and self.should_exit.wait(5):
                return
            self.processes[index] = self._started()

    def terminate_all(self) -> None:
        super().terminate_all()
        # Or else new clients would wait in a queue that no worker will read.
        for listener in self.sockets:
            listener.close()

    def _started(self) -> Process:
        worker = _Worker(self.config, self.sockets)
        worker.start()
        # While we hold its end of the pipe, a worker that dies during a health check looks hung, for a whole minute.
        worker.child_conn.close()
        return worker


def _worker_app(settings: Settings) -> ASGIApp:
    configure_logging(settings.log_format)
    try:
        return _load(settings)
    except GuardProxyError as error:
        logger.error("a worker cannot start: %s", error)
        sys.exit(STARTUP_FAILURE)


def _end_with_parent() -> None:
    """A worker whose parent was killed would otherwise hold the port for ever."""

    def watch() -> None:
        if parent := parent_process():
            parent.join()
            signal.raise_signal(signal.SIGTERM)

    threading.Thread(target=watch, name="parent-watch", daemon=True).start()


def _exit_cleanly_on_signals() -> None:
    """uvicorn raises the signal again once it has stopped, which would lose the last log lines and the exit status."""
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: sys.exit(0))


def _allow_many_streams() -> None:
    """A stream takes two descriptors, and the usual soft limit is 1,024."""
    if sys.platform != "win32":
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        with suppress(ValueError, OSError):
            wanted = 65_536 if hard == resource.RLIM_INFINITY else min(hard, 65_536)
            resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, wanted), hard))
