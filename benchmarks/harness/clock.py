"""CPU time, and the cores that it is spent on."""

import ctypes
import os
import time
from collections.abc import Callable

_CORES = sorted(os.sched_getaffinity(0))
SERVER_CORE, CLIENT_CORE = _CORES[0], _CORES[-1]


def cpu_seconds(work: Callable[[], object], rounds: int = 1) -> float:
    """Of this process, in the best round."""
    times = []
    for _ in range(rounds):
        began = time.process_time()
        work()
        times.append(time.process_time() - began)
    return min(times)


def cpu_of(pid: int) -> float:
    """Of all the threads of another process. /proc counts only in hundredths of a second."""
    clock = ctypes.c_int()
    if error := ctypes.CDLL(None).clock_getcpuclockid(pid, ctypes.byref(clock)):
        raise OSError(error, os.strerror(error))
    return time.clock_gettime(clock.value)
