"""What each row is given, and what it hands in."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from benchmarks.harness import servers
from benchmarks.harness.load import chats, with_clients
from benchmarks.harness.page import table
from benchmarks.harness.prompts import Prompts
from benchmarks.harness.servers import BARE, LITELLM, OURS, PORTKEY, Server
from benchmarks.speed.chart import Panel

STARTERS: dict[str, Callable[[Server], AbstractContextManager[Server]]] = {
    OURS: servers.ours,
    LITELLM: servers.litellm,
    PORTKEY: servers.portkey,
    BARE: servers.bare,
}


@dataclass
class Bench:
    prompts: Prompts
    upstream: Server
    folder: Path
    scale: float
    stack: ExitStack
    blocks: dict[str, str] = field(default_factory=dict)
    goals: list[tuple[str, str, str, str]] = field(default_factory=list)
    panels: list[Panel] = field(default_factory=list)
    workloads: dict[str, float] = field(default_factory=dict)
    """CPU seconds for each kind of request that the sizing page lists."""
    _row_stack: ExitStack = field(default_factory=ExitStack)
    _peers: dict[str, Server] = field(default_factory=dict)

    def count(self, full: int) -> int:
        return max(1, round(full * self.scale))

    def run(self, row: Callable[["Bench"], None]) -> None:
        with self._row_stack:
            row(self)

    def ours(self, policy: Mapping[str, Any] | None = None) -> Server:
        """A new one, so that its cache holds none of the prompts. It is stopped when the row ends."""
        return self._warmed(self._row_stack.enter_context(servers.ours(self.upstream, policy)))

    def peer(self, name: str) -> Server:
        """It stays for the whole run."""
        if name not in self._peers:
            self._peers[name] = self._warmed(self.stack.enter_context(STARTERS[name](self.upstream)))
        return self._peers[name]

    def _warmed(self, server: Server) -> Server:
        # Node compiles hot code as it goes, and LiteLLM imports on its first requests.
        texts = [f"What is {number} times twelve?" for number in range(self.count(200))]
        with_clients(server, [*chats(texts), *chats(texts, stream=True)], 8)
        return server

    def table(self, name: str, header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
        self.blocks[name] = table(header, rows)
        print(f"\n{self.blocks[name]}", flush=True)

    def goal(self, work: str, goal: str, measured: str, met: bool) -> None:
        self.goals.append((work, goal, measured, "met" if met else "**missed**"))
