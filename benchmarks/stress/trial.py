"""What each trial is given, and what it hands in."""

from dataclasses import dataclass
from typing import NamedTuple
from urllib.request import urlopen

import orjson

from benchmarks.harness.prompts import Prompts
from benchmarks.harness.servers import Server


@dataclass(frozen=True)
class Rig:
    prompts: Prompts
    upstream: Server
    scale: float

    def seen(self, what: str) -> int:
        """The `requests` that have reached the upstream, or the `leaks` among them."""
        with urlopen(f"{self.upstream.url}/seen") as reply:
            return int(orjson.loads(reply.read())[what])


class Result(NamedTuple):
    table: str
    claims: dict[str, bool]
    """What must hold, and whether it did."""
