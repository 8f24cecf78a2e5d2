"""The listening socket, and saying why it cannot be had."""

import errno
import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager

from guard_proxy.errors import GuardProxyError

BACKLOG = 4096

_CAUSES = {
    errno.EADDRINUSE: "the port is in use. Stop what is using it, or choose another with --port",
    errno.EACCES: "this user may not use that port. Choose one above 1023 with --port",
    errno.EADDRNOTAVAIL: "that is not an address of this machine. Check --host",
}


@contextmanager
def bind(host: str, port: int) -> Iterator[socket.socket]:
    """Finds a busy port before a model is loaded. Until `listen`, clients and probes are refused, not kept waiting."""
    with socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET) as listener:
        # On Windows this option would let two servers share the port.
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, os.name == "posix")
        with _explained(host, port):
            listener.bind((host, port))
        yield listener


def listen(listener: socket.socket) -> None:
    with _explained(*listener.getsockname()[:2]):
        listener.listen(BACKLOG)


@contextmanager
def _explained(host: str, port: int) -> Iterator[None]:
    try:
        yield
    except socket.gaierror as error:
        raise GuardProxyError(f'cannot listen on "{host}": it is neither an address nor a known host name') from error
    except OSError as error:
        cause = _CAUSES.get(error.errno or 0, error.strerror)
        raise GuardProxyError(f"cannot listen on {host}:{port}: {cause}") from error
