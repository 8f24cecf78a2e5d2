"""What became of one request, as the log line, the metrics and the trace all tell it. It holds no prompt text."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from guard_proxy.policy.decision import Decision
from guard_proxy.policy.verdict import Fired


@dataclass(frozen=True, slots=True)
class Outcome:
    decision: Decision
    upstream: str | None
    """The one that was called, if any was."""
    status: int | None
    upstream_seconds: float | None
    added_seconds: float
    """The request's time with us, less the upstream's."""
    usage: Mapping[str, Any]
    reply_rules: Sequence[Fired]

    @property
    def abstained(self) -> bool:
        return any(rule.outcome == "abstained" for rule in self.decision.rules)

    @property
    def reply_tokens(self) -> int:
        tokens = self.usage.get("completion_tokens") or self.usage.get("output_tokens")
        return tokens if isinstance(tokens, int) and 0 < tokens < 2**31 else 0

    def line(self) -> str:
        decision = self.decision
        words = [f"{'would ' * decision.shadow}{decision.action}".ljust(7), f"{self.added_seconds * 1000:5.1f} ms"]
        words += [_describe(rule, decision.shadow) for rule in decision.rules]
        words += [f"reply: {_describe(rule, decision.shadow)}" for rule in self.reply_rules]
        if self.upstream and self.upstream_seconds is not None:
            words.append(f"-> {self.upstream} {self.status or 'no reply'} in {self.upstream_seconds:.2f} s")
        if decision.error:
            words.append(f"UNSCREENED: {decision.error}")
        if decision.submission.key:
            words.append(f"key={decision.submission.key}")
        return "  ".join([*words, f"id={decision.id}"])

    def fields(self) -> dict[str, Any]:
        decision = self.decision
        return {
            "event": "decision",
            "id": decision.id,
            "action": decision.action,
            "mode": decision.policy.mode,
            "rules": [rule.name for rule in decision.rules],
            "unsure_rules": [rule.name for rule in decision.rules if rule.outcome == "abstained"],
            "reply_rules": [rule.name for rule in self.reply_rules],
            "key": decision.submission.key,
            "upstream": self.upstream,
            "status": self.status,
            "added_ms": round(self.added_seconds * 1000, 2),
            "upstream_ms": self.upstream_seconds and round(self.upstream_seconds * 1000, 2),
            "policy": decision.policy_version,
            "error": decision.error,
        }


def _describe(rule: Fired, all_in_shadow: bool) -> str:
    notes = [rule.action, *["unsure"] * (rule.outcome == "abstained"), *["shadow"] * (rule.shadow > all_in_shadow)]
    return f"{rule.name} ({', '.join(notes)})"
