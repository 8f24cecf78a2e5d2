"""A reply on its way back: real values are restored, and then output rules read what the client would get."""

from collections.abc import Collection, Sequence
from dataclasses import replace

from guard_proxy.errors import GuardProxyError
from guard_proxy.guard import Guard
from guard_proxy.policy.decision import Decision
from guard_proxy.policy.holdback import Holdback, Passage
from guard_proxy.policy.rules import STRENGTH
from guard_proxy.policy.schema import Action
from guard_proxy.policy.verdict import Fired
from guard_proxy.policy.watch import watches
from guard_proxy.text.segment import Edit, Segment, edited
from guard_proxy.wire.jsontext import readable, rewritten

SECRET_WITHHELD = Fired("secret-withheld", "flag", "matched")
"""The reply used a secret's placeholder outside its setting, and the placeholder was left as it was."""


class ReplyBlocked(GuardProxyError):
    def __init__(self, decision: Decision) -> None:
        super().__init__(f"The reply was blocked by the content policy: {', '.join(decision.blockers)}")
        self.decision = decision


class ReplyScreen:
    """For the reply to one request, of which `decision` was made."""

    def __init__(self, guard: Guard, decision: Decision) -> None:
        self.guard, self.decision = guard, decision
        self.screens = bool(guard.policy.needs["output"].rules)
        self.needed = self.screens or bool(decision.vault)
        """If not, the reply can be relayed byte for byte."""
        self._fired: dict[str, Fired] = {}

    @property
    def rules(self) -> tuple[Fired, ...]:
        """What has fired on the reply so far."""
        return (*self._fired.values(), *([SECRET_WITHHELD] if self.decision.vault.withheld else []))

    @property
    def action(self) -> Action:
        """In shadow mode, the one that it would have taken."""
        counted = (rule.action for rule in self.rules if self.decision.shadow or not rule.shadow)
        return max(counted, key=STRENGTH.__getitem__, default="allow")

    def channel(self, tool: str | None = None, arguments: bool = False) -> "Channel":
        """For one streamed text of the reply: a message, its reasoning, or the JSON `arguments` of a call to `tool`."""
        return Channel(self, tool, arguments)

    async def whole(self, text: str, tool: str | None = None, arguments: bool = False) -> str:
        """The text as the client may have it. Raises ReplyBlocked."""
        if self.decision.vault:
            text = self.decision.vault.restore(text, arguments)
        return await self.remainder(text, 0, tool, arguments) if self.screens else text

    async def echo(self, text: str, arguments: bool = False) -> str | None:
        """Like `whole`, for the request's own text. No rule fires on it: what one would block is None."""
        try:
            return await ReplyScreen(self.guard, self.decision).whole(text, arguments=arguments)
        except ReplyBlocked:
            return None

    async def remainder(self, text: str, released: int, tool: str | None, arguments: bool) -> str:
        """Put a finished text before every rule, and give what may follow the part that is already released."""
        if not arguments:
            return _clipped(text, released, len(text), await self.edits(text, tool))
        edits = await self.edits(readable(text), tool)
        if released or not edits:
            return text[released:]
        return "{}" if any(edit.action == "drop" for edit in edits) else rewritten(text, edits)

    async def edits(self, text: str, tool: str | None, only: Collection[str] | None = None) -> Sequence[Edit]:
        """What the rules would change, or `only` those so named: a piece of a text can mislead the others."""
        request = self.decision
        segment = Segment(text, "assistant", "reply" if tool is None else f"reply: call to {tool}", tool=tool)
        decision = await self.guard.adecide(
            replace(request.submission, segments=(segment,), stage="output", unreadable=(), route_by=request.latest)
        )
        fired = [rule for rule in decision.rules if only is None or rule.name in only]
        for rule in fired:
            if STRENGTH[rule.action] >= STRENGTH[self._fired.get(rule.name, rule).action]:
                self._fired[rule.name] = rule
        enforced = {rule.action for rule in fired if not rule.shadow}
        if "block" in enforced:
            raise ReplyBlocked(decision)
        return [edit for edit in decision.edits if edit.action in enforced]


class Channel:
    """Takes a text in pieces, and gives back what may be released. Both steps raise ReplyBlocked."""

    def __init__(self, screen: ReplyScreen, tool: str | None, arguments: bool) -> None:
        self._screen, self._tool, self._arguments = screen, tool, arguments
        self._restorer = screen.decision.vault.restorer(arguments)
        needs = watches(screen.guard.policy, tool) if screen.screens else ()
        self._opening = [watch.name for watch in needs if watch.opening]
        # Half a call's arguments are of no use, and cannot be edited into valid JSON once the rest has gone.
        reading = [watch for watch in needs if watch.reads_text]
        self._holdback = Holdback(reading, screen.guard.finders, whole=arguments) if reading else None
        self._pieces: list[str] = []
        self._released = 0
        self._dropped = False

    async def feed(self, text: str) -> str:
        text = self._restorer.feed(text)
        if not self._screen.screens:
            return text
        if self._opening:
            opening, self._opening = self._opening, []
            await self._screen.edits("", self._tool, opening)
        self._pieces.append(text)
        if self._holdback is None:
            self._released += len(text)
            return text
        passage = None if self._dropped else self._holdback.feed(text)
        return await self._release(passage) if passage else ""

    async def finish(self) -> str:
        rest = self._restorer.finish()
        if not self._screen.screens:
            return rest
        rest = await self._screen.remainder("".join([*self._pieces, rest]), self._released, self._tool, self._arguments)
        return "" if self._dropped else rest

    async def _release(self, passage: Passage) -> str:
        text, start, end, rules = passage
        self._released += end - start
        if not rules:
            return text[start:end]
        edits = await self._screen.edits(text, self._tool, rules)
        # The rest would go on from what was dropped, so it goes too.
        drop = next((edit for edit in edits if edit.action == "drop" and edit.end > start), None)
        self._dropped = drop is not None
        return drop.replacement if drop else _clipped(text, start, end, edits)


def _clipped(text: str, start: int, end: int, edits: Sequence[Edit]) -> str:
    """`text[start:end]`, with the edits that touch it."""
    touching = (edit for edit in edits if edit.start < end and edit.end > start)
    return edited(text[start:end], (replace(e, start=max(e.start - start, 0), end=e.end - start) for e in touching))
