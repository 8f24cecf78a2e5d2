"""The command line and the set-up that the speed and stress commands share."""

import argparse
import os
import resource
import sys
import tempfile
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path

from benchmarks.harness.clock import CLIENT_CORE
from guard_proxy.errors import GuardProxyError
from tests.support.servers import private_environment


def arguments(program: str, description: str | None, parts: Collection[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(program, description=description)
    parser.add_argument("prompts", type=Path, help="a folder of labelled rows")
    parser.add_argument("--only", nargs="+", choices=parts, metavar="PART", help=f"of {', '.join(parts)}")
    parser.add_argument("--scale", type=float, default=1, help="send this share of the requests, for a quick look")
    return parser.parse_args()


@contextmanager
def prepared() -> Iterator[Path]:
    """Gives a scratch folder. Nothing is written to the user's own log, and no telemetry is sent."""
    os.sched_setaffinity(0, {CLIENT_CORE})
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(most, 65_536), most))
    # An installed package has its bytecode, so a start must not be timed without it.
    for name in ("PYTHONDONTWRITEBYTECODE", "GUARD_PROXY_KEY"):
        os.environ.pop(name, None)
    with tempfile.TemporaryDirectory() as folder:
        os.environ |= private_environment(folder) | {"HF_HUB_DISABLE_TELEMETRY": "1", "ORT_DISABLE_TELEMETRY": "1"}
        try:
            yield Path(folder)
        except GuardProxyError as error:
            sys.exit(str(error))
