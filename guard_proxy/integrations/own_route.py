"""A chat route whose request and reply have the app's own shape."""

import asyncio
import codecs
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import jiter

from guard_proxy.errors import InputError, ModelUnavailable
from guard_proxy.guard import Guard
from guard_proxy.integrations.exchange import error_reply, refusal, whole_reply
from guard_proxy.policy.decision import Decision
from guard_proxy.replies import ReplyBlocked, ReplyScreen
from guard_proxy.server.proxy_exchange import INLINE_BYTES, block_message, reply_headers
from guard_proxy.text.segment import Submission
from guard_proxy.upstream.messages import UpstreamReply
from guard_proxy.wire import sse
from guard_proxy.wire.body import Json, dump, inflate, parse_body
from guard_proxy.wire.chat import CHAT

FIELDS = ("history", "messages", "message", "prompt", "input", "query", "question", "text", "content")
_DELTAS = frozenset({"content", "delta", "text", "token"})
"""The fields of a streamed event whose text runs on in the next event."""


class _Request:
    """The body's fields as a conversation: those that list messages, then the rest as the person's latest one."""

    def __init__(self, raw: bytes, encoding: str | None, limit: int, fields: Sequence[str]) -> None:
        self.raw = inflate(raw, encoding, limit)
        self._body = body = parse_body(self.raw)
        present = [name for name in fields if body.get(name) is not None]
        if not present:
            raise InputError(f"the body has none of the fields that the guard reads: {', '.join(fields)}")
        self._lists = [name for name in present if _lists_messages(body[name])]
        self._others = [name for name in present if name not in self._lists]
        messages = [message for name in self._lists for message in body[name]]
        if self._others:
            messages.append({"role": "user", "content": [body[name] for name in self._others]})
        self.parsed = CHAT.read({"messages": messages})

    def edited(self, decision: Decision) -> bytes:
        if not decision.edits:
            return self.raw
        messages = iter(self.parsed.apply(decision.edits)["messages"])
        body = self._body | {name: [next(messages) for _ in self._body[name]] for name in self._lists}
        if self._others:
            body.update(zip(self._others, next(messages)["content"], strict=True))
        return dump(body)


def _lists_messages(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(item, dict) and "role" in item for item in value)


@dataclass(frozen=True, slots=True)
class OwnRoute:
    guard: Guard
    fields: Sequence[str]

    async def run(
        self,
        raw: bytes,
        encoding: str | None,
        decide: Callable[[Submission], Awaitable[Decision]],
        forward: Callable[[bytes], Awaitable[UpstreamReply]],
    ) -> UpstreamReply:
        """Raises InputError and ModelUnavailable, but only before the app is called."""
        given = (raw, encoding, self.guard.policy.limits.max_body_bytes, self.fields)
        large = encoding or len(raw) > INLINE_BYTES
        request = await asyncio.to_thread(_Request, *given) if large else _Request(*given)
        decision = await decide(request.parsed.submission)
        screen = ReplyScreen(self.guard, decision)
        if decision.blocked:
            reply = error_reply(CHAT, 400, block_message(decision), "content_filter")
        elif decision.response is not None:
            reply = whole_reply(200, [("content-type", "application/json")], dump({"response": decision.response}))
        else:
            reply = await forward(request.edited(decision))
            if screen.needed and reply.status < 300:
                reply = await _screened(reply, screen)
        return replace(reply, headers=[*reply.headers, *reply_headers(decision, screen).items()])


async def _screened(reply: UpstreamReply, screen: ReplyScreen) -> UpstreamReply:
    kind = dict(reply.headers).get("content-type", "text/plain").partition(";")[0].strip().lower()
    if kind == "text/event-stream":
        return replace(reply, chunks=_Events(screen).stream(reply.chunks))
    if kind in ("application/x-ndjson", "application/jsonl"):
        return replace(reply, chunks=_Lines(screen).stream(reply.chunks))
    if kind.startswith("text/") and kind != "text/html":
        return replace(reply, chunks=_text(reply.chunks, screen))
    if not kind.endswith(("json", "html")):
        return reply
    body = b"".join([chunk async for chunk in reply.chunks])
    try:
        if kind.endswith("html"):
            body = await _html(body, screen)
        elif body:
            data = [jiter.from_json(body)]
            for holder, key in _strings(data):
                holder[key] = await screen.whole(holder[key], arguments=key == "arguments")
            body = dump(data[0])
    except ReplyBlocked as block:
        return error_reply(CHAT, 400, str(block), "content_filter")
    except ModelUnavailable as error:
        return refusal(CHAT, error)
    return whole_reply(reply.status, reply.headers, body)


async def _html(body: bytes, screen: ReplyScreen) -> bytes:
    """A value is the client's own text, and restoring it into a page could make markup of it. So rules only read."""
    await screen.edits(body.decode(errors="replace"), None)
    return body


async def _text(chunks: AsyncIterator[bytes], screen: ReplyScreen) -> AsyncIterator[bytes]:
    channel, decoder = screen.channel(), codecs.getincrementaldecoder("utf-8")("replace")
    try:
        async for chunk in chunks:
            yield (await channel.feed(decoder.decode(chunk))).encode()
        yield (await channel.feed(decoder.decode(b"", final=True)) + await channel.finish()).encode()
    except (ReplyBlocked, ModelUnavailable) as error:
        yield f"\n\n[{error}]".encode()


def _strings(node: Any) -> Iterator[tuple[Any, Any]]:
    """Each string under `node`: what holds it, and its key there."""
    for key, value in node.items() if isinstance(node, dict) else enumerate(node):
        if isinstance(value, str):
            yield node, key
        elif isinstance(value, dict | list):
            yield from _strings(value)


@dataclass(slots=True)
class _Event:
    head: bytes
    """The lines that are not data."""
    data: list[Any]
    """Its one value, or nothing."""
    is_json: bool = False


class _Events:
    """Server-sent events of any shape. The latest one with text waits for the next, to take what is held back."""

    def __init__(self, screen: ReplyScreen) -> None:
        self._screen, self._channel = screen, screen.channel()
        self._framer = sse.Framer()
        self._waiting: list[_Event] = []
        self._last: tuple[Any, Any] | None = None

    async def stream(self, chunks: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
        try:
            async for chunk in chunks:
                for event in self._read(chunk):
                    yield await self._released(event)
            for event in self._read(b"\n\n"):
                yield await self._released(event)
            if self._last:
                holder, key = self._last
                holder[key] += await self._channel.finish()
            yield b"".join(map(self._written, self._waiting))
        except ReplyBlocked as block:
            yield self._error(CHAT.error(400, str(block), "content_filter"))
        except ModelUnavailable as error:
            yield self._error(CHAT.error(503, str(error), "guard_unavailable"))

    async def _released(self, event: _Event) -> bytes:
        ready: list[_Event] = []
        for holder, key in _strings(event.data):
            bare = holder is event.data and holder[key] != "[DONE]" and not self._is_named(event)
            if bare or key in _DELTAS:
                holder[key] = await self._channel.feed(holder[key])
                ready, self._waiting, self._last = ready + self._waiting, [], (holder, key)
            else:
                holder[key] = await self._screen.whole(holder[key], arguments=key == "arguments")
        (self._waiting if self._last and (event.data or event.head[:1] != b":") else ready).append(event)
        return b"".join(map(self._written, ready))

    def _is_named(self, event: _Event) -> bool:
        names = [line[6:].strip() for line in event.head.splitlines() if line.startswith(b"event:")]
        return bool(names) and names[-1].decode(errors="replace") not in (*_DELTAS, "message")

    def _read(self, chunk: bytes) -> Iterator[_Event]:
        head, data = b"", list[bytes]()
        for line in self._framer.feed(chunk).splitlines():
            if line.startswith(b"data:"):
                data.append(line[5:].removeprefix(b" "))
            elif line:
                head += line + b"\n"
            elif head or data:
                yield _event(head, b"\n".join(data)) if data else _Event(head, [])
                head, data = b"", []

    def _written(self, event: _Event) -> bytes:
        lines = [
            line for value in event.data for line in (dump(value) if event.is_json else value.encode()).split(b"\n")
        ]
        return event.head + b"".join(b"data: %b\n" % line for line in lines) + b"\n"

    def _error(self, body: Json) -> bytes:
        return sse.event(body, "error")


class _Lines(_Events):
    """One JSON value a line."""

    def __init__(self, screen: ReplyScreen) -> None:
        super().__init__(screen)
        self._unended = bytearray()

    def _read(self, chunk: bytes) -> Iterator[_Event]:
        self._unended += chunk
        if b"\n" in chunk:
            *lines, self._unended = self._unended.split(b"\n")
            yield from (_event(b"", bytes(line)) for line in lines if line.strip())

    def _written(self, event: _Event) -> bytes:
        return dump(event.data[0]) + b"\n"

    def _error(self, body: Json) -> bytes:
        return dump(body) + b"\n"


def _event(head: bytes, data: bytes) -> _Event:
    # A bare token such as 42 is text, though it is JSON too.
    if data.startswith((b"{", b"[", b'"')):
        with suppress(ValueError):
            return _Event(head, [jiter.from_json(data)], is_json=True)
    return _Event(head, [data.decode(errors="replace")])
