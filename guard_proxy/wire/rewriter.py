"""Passes a reply's texts through a screen, in pieces or whole, so that every copy of a text comes out the same."""

import os.path
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

from guard_proxy.wire.body import Json, dump
from guard_proxy.wire.parsed import decoded
from guard_proxy.wire.parts import handler_for
from guard_proxy.wire.reader import Reader

_SEAM = 64
"""Characters on each side of the cut between two parts that are read again, joined."""


class Channel(Protocol):
    async def feed(self, text: str) -> str: ...

    async def finish(self) -> str: ...


class Screen(Protocol):
    @property
    def screens(self) -> bool:
        """There are output rules. Without any, the screen only restores."""

    def channel(self, tool: str | None = None, arguments: bool = False) -> Channel: ...

    async def whole(self, text: str, tool: str | None = None, arguments: bool = False) -> str: ...

    async def echo(self, text: str, arguments: bool = False) -> str | None: ...


class Kind(NamedTuple):
    """What sort of text it is."""

    tool: str | None = None
    arguments: bool = False
    signed: bool = False
    thread: Hashable = None
    """Texts of one thread are shown as one, so a word may span two of them."""


@dataclass(slots=True)
class _Open:
    kind: Kind
    channel: Channel
    received: list[str] = field(default_factory=list)
    released: list[str] = field(default_factory=list)


class Rewriter:
    def __init__(self, screen: Screen, json_text: bool = False) -> None:
        self.screens = screen.screens
        self.prose = Kind(arguments=json_text, thread=0)
        self.changed = False
        """Some text that has ended differs from what the upstream sent."""
        self._screen = screen
        self._open: dict[Hashable, _Open] = {}
        self._results: dict[tuple[str, str | None, bool], str] = {}
        self._tails: dict[Hashable, str] = {}

    def __contains__(self, key: Hashable) -> bool:
        return key in self._open

    def open_keys(self) -> list[Any]:
        return list(self._open)

    def received(self, key: Hashable) -> str:
        return "".join(self._open[key].received)

    def released(self, key: Hashable) -> str:
        return "".join(self._open[key].released)

    async def feed(self, key: Hashable, text: str, kind: Kind) -> str:
        """What can be released of the text named `key`, now that it has grown by `text`."""
        state = self._open.get(key)
        if state is None:
            state = self._open[key] = _Open(kind, self._channel(kind))
        released = await state.channel.feed(text)
        state.received.append(text)
        state.released.append(released)
        return released

    async def close(self, key: Hashable) -> str:
        """The rest of the text named `key`."""
        if key not in self._open:
            return ""
        state = self._open[key]
        rest = await state.channel.finish()
        received, released = self.received(key), self.released(key) + rest
        del self._open[key]
        self._results[received, state.kind.tool, state.kind.signed] = released
        self.changed |= received != released
        if state.kind.thread is not None and released:
            text = self._tails.get(state.kind.thread, "") + released
            # Half a word could be taken for a whole one.
            self._tails[state.kind.thread] = text if len(text) <= _SEAM else text[-_SEAM:].split(" ", 1)[-1]
        return rest

    async def whole(self, text: str, kind: Kind) -> str:
        """A text that comes in one piece. One that was streamed before comes out as it did then."""
        known = self._results.get((text, kind.tool, kind.signed))
        if known is not None:
            return known
        key = object()
        return await self.feed(key, text, kind) + await self.close(key)

    async def announce(self, tool: str) -> None:
        """Let rules on `tool` stop a call before any of it is relayed."""
        await self._screen.channel(tool, True).feed("")

    async def edit(
        self, node: Json, read: Callable[[Reader], object], signed: bool = False, thread: int = 0, opening: bool = False
    ) -> None:
        """Edit in place all that the assistant wrote in `node`, as `read` finds it.

        A call that is only `opening` has its arguments still to come.
        """
        reader = Reader(node, handler_for)
        read(reader)
        for passage in reader.passages:
            if passage.role != "assistant":
                continue
            if passage.tool is not None:
                await self.announce(passage.tool)
            for path, form, source, _ in passage.slots:
                holder: Any = node
                for step in path[:-1]:
                    holder = holder[step]
                old = holder[path[-1]]
                if form in ("name", "file") or (opening and not old):
                    continue
                kind = Kind(passage.tool, form in ("arguments", "data"), signed or passage.signed)
                if form == "part" and kind == Kind():
                    kind = self.prose._replace(thread=thread)
                text = await self.whole(source, kind)
                if text != source:
                    holder[path[-1]] = text if isinstance(old, str) else decoded(text, old)

    async def edit_all(
        self, node: Json, *keys: str, signed: bool = False, thread: int = 0, opening: bool = False
    ) -> None:
        """Edit in place every string under these keys of `node`."""

        def read(reader: Reader) -> None:
            reader.fields({key: node[key] for key in keys if key in node}, (), reader.passage("assistant", ()))

        await self.edit(node, read, signed, thread, opening)

    async def echo(self, value: Any) -> Any:
        """A part of the request that the reply repeats."""
        if isinstance(value, str):
            return await self._screen.echo(value)
        return decoded(await self._screen.echo(dump(value).decode(), arguments=True) or "", value)

    def _channel(self, kind: Kind) -> Channel:
        if kind.signed:
            return _Unedited(self._screen.channel(kind.tool, kind.arguments) if self.screens else None)
        channel = self._screen.channel(kind.tool, kind.arguments)
        tail = self._tails.get(kind.thread) if self.screens else None
        return _Seam(channel, tail, self._screen) if tail else channel


class _Unedited:
    """Signed text: a rule can stop it, but nothing may change it."""

    def __init__(self, channel: Channel | None) -> None:
        self._channel = channel
        self._held: list[str] = []
        self._in_step = True

    async def feed(self, text: str) -> str:
        if self._channel is None:
            return text
        self._held.append(text)
        cleared = await self._channel.feed(text)
        if cleared and self._in_step:
            held = "".join(self._held)
            # Once the screen has changed something, its output no longer shows how much of the text it has cleared.
            self._in_step = held.startswith(cleared)
            if self._in_step:
                self._held = [held[len(cleared) :]]
                return cleared
        return ""

    async def finish(self) -> str:
        if self._channel is not None:
            await self._channel.finish()
        return "".join(self._held)


class _Seam:
    """A part that follows another: its start is held until it has been read together with the other's end."""

    def __init__(self, channel: Channel, tail: str, screen: Screen) -> None:
        self._channel, self._tail, self._screen = channel, tail, screen
        self._head = ""

    async def feed(self, text: str) -> str:
        self._head += await self._channel.feed(text)
        if self._tail and len(self._head) < _SEAM:
            return ""
        return await self._release(len(self._head.rsplit(" ", 1)[0]))

    async def finish(self) -> str:
        self._head += await self._channel.finish()
        return await self._release(len(self._head))

    async def _release(self, whole_words: int) -> str:
        tail, head, rest = self._tail, self._head[:whole_words], self._head[whole_words:]
        self._tail = self._head = ""
        if tail and head and not (joined := await self._screen.whole(tail + head)).endswith(head):
            head = joined[len(os.path.commonprefix([tail, joined])) :]  # noqa: RUF071
        return head + rest
