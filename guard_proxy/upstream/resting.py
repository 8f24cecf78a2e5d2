"""Giving an upstream that keeps failing a rest. Pure: the time is passed in."""

from dataclasses import dataclass


@dataclass(slots=True)
class Rest:
    after: int
    seconds: float
    failures: int = 0
    until: float = 0.0

    def resting(self, now: float) -> bool:
        return now < self.until

    def tried(self, now: float) -> None:
        """After a rest one request probes the upstream, and the others stay away until it has succeeded."""
        if self.failures >= self.after:
            self.until = now + self.seconds

    def failed(self, now: float) -> None:
        self.failures += 1
        self.tried(now)

    def succeeded(self) -> None:
        self.failures, self.until = 0, 0.0
