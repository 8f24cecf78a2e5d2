"""Keeps a conversation on the upstream that holds its state, whatever the routes would choose for this turn."""

import hashlib
from dataclasses import dataclass
from typing import Protocol

from guard_proxy.policy.decision import Decision
from guard_proxy.wire.body import Json, dump
from guard_proxy.wire.dialect import dig
from guard_proxy.wire.parsed import Parsed


class Notes(Protocol):
    """Shared by all workers."""

    async def remember(self, key: str, value: str) -> None: ...

    async def recall(self, key: str) -> str | None: ...


@dataclass(frozen=True, slots=True)
class Affinity:
    notes: Notes

    async def upstream(self, parsed: Parsed, decision: Decision) -> str:
        """A route that was chosen on a hazard always stands: it is there to keep that text from other upstreams."""
        if decision.route_on_hazard:
            return decision.upstream
        previous = parsed.body.get("previous_response_id")
        keys = [
            previous and _key("response", previous),
            _conversation(parsed.body),
            parsed.in_tool_loop and _loop(parsed, decision),
        ]
        for key in filter(None, keys):
            if (name := await self.notes.recall(str(key))) in decision.policy.upstreams:
                return str(name)
        return decision.upstream

    async def served(self, parsed: Parsed, decision: Decision, upstream: str) -> None:
        may_loop = parsed.in_tool_loop or parsed.body.get("tools") or parsed.body.get("functions")
        for key in filter(None, (_conversation(parsed.body), _loop(parsed, decision) if may_loop else None)):
            await self.notes.remember(key, upstream)

    async def issued(self, reply: Json, upstream: str) -> None:
        """Note the id in a reply of the Responses API, or in its first event."""
        if response_id := dig(reply, "response", "id") or reply.get("id"):
            await self.notes.remember(_key("response", response_id), upstream)


def _conversation(body: Json) -> str | None:
    given = dig(body, "conversation", "id") or body.get("conversation")
    return _key("conversation", given) if given else None


def _loop(parsed: Parsed, decision: Decision) -> str | None:
    return _key("loop", decision.submission.key, decision.submission.model, parsed.asked) if parsed.asked else None


def _key(kind: str, *parts: object) -> str:
    return f"{kind}:{hashlib.sha256(dump(parts)).hexdigest()[:32]}"
