"""Noticing that a policy's files have been saved."""

import os
from collections.abc import Iterable
from pathlib import Path

_State = tuple[int, int, int, int] | None


class FileWatch:
    """Compares what the paths lead to, so it sees a write in place, a file replaced and a symlink swapped alike."""

    def __init__(self, paths: Iterable[Path]) -> None:
        self._read = self._previous = _states(paths)

    def follow(self, paths: Iterable[Path]) -> None:
        """Watch these from now on. A file that was saved again while it was being read still counts as changed."""
        self._read = self._previous = {path: self._read.get(path, state) for path, state in _states(paths).items()}

    def changed(self) -> bool:
        """True once for each change, when two calls in a row have seen the same: half a policy may still be valid."""
        now = _states(self._read)
        settled, self._previous = now == self._previous, now
        if not settled or now == self._read:
            return False
        self._read = now
        return True

    @property
    def moved_on(self) -> bool:
        """Whether a file has been touched since the change that was last reported."""
        return _states(self._read) != self._read


def _states(paths: Iterable[Path]) -> dict[Path, _State]:
    return {path: _state(path) for path in paths}


def _state(path: Path) -> _State:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
