"""What evaluating a policy comes to, and why."""

from dataclasses import dataclass
from typing import Any, Literal

from guard_proxy.entities.finding import Finding
from guard_proxy.policy.schema import Action
from guard_proxy.text.segment import Edit, Span

Outcome = Literal["matched", "abstained"]


@dataclass(frozen=True, slots=True)
class Fired:
    """One rule that fired, at the segment where it did so most strongly."""

    name: str
    action: Action
    """As it applies there: a `block` in history is a `drop`, and a `redact` with nothing to replace is a `flag`."""
    outcome: Outcome
    shadow: bool = False
    segment: int | None = None
    """The index of the submission's segment, or None for a rule about the whole request."""
    stretch: Span | None = None
    """The first offending part of that segment's text, where that is less than all of it."""
    place: str | None = None

    def to_json(self) -> dict[str, Any]:
        body: dict[str, Any] = {"name": self.name, "action": self.action, "outcome": self.outcome}
        if self.shadow:
            body["shadow"] = True
        if self.place is not None:
            body["place"] = self.place
        if self.stretch is not None:
            body["stretch"] = list(self.stretch)
        return body


@dataclass(frozen=True, slots=True)
class Verdict:
    """What enforcing the policy would do, whatever its mode. Rules in shadow are listed, and add nothing else."""

    action: Action
    rules: tuple[Fired, ...]
    upstream: str
    route_on_hazard: bool = False
    drops: tuple[Edit, ...] = ()
    redactions: tuple[tuple[int, Finding], ...] = ()
    """Each with the index of its part, in whose text its offsets are."""
    response: str | None = None
