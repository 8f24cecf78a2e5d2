"""One request through the guard: screen it, forward it, and relay the reply. It needs no server, only a `send`."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import TypeVar

from guard_proxy.errors import ModelUnavailable
from guard_proxy.guard import Guard
from guard_proxy.policy.decision import Decision
from guard_proxy.policy.rules import STRENGTH, TOKEN_IDS, UNREADABLE
from guard_proxy.replies import ReplyBlocked, ReplyScreen
from guard_proxy.server.proxy_affinity import Affinity
from guard_proxy.server.proxy_relay import Relay, failure
from guard_proxy.text.segment import Submission
from guard_proxy.upstream.messages import Headers, UpstreamError, UpstreamReply, UpstreamRequest
from guard_proxy.wire.body import Json, dump, inflate, parse_body
from guard_proxy.wire.dialect import Dialect
from guard_proxy.wire.parsed import Parsed
from guard_proxy.wire.sse import BadReply

T = TypeVar("T")

CLIENT_LEFT = 499
INLINE_BYTES = 256 * 1024
"""A body of this size takes about a millisecond to read. Larger ones are read off the event loop."""


@dataclass(frozen=True, slots=True)
class Call:
    """A client's request, as it came."""

    dialect: Dialect
    body: bytes
    headers: Mapping[str, str]
    """Looked up by names in lower case."""
    query: str = ""
    key: str | None = None
    """The name of the client's key."""


@dataclass(frozen=True, slots=True)
class Exchange:
    guard: Guard
    send: Callable[[str, UpstreamRequest], Awaitable[UpstreamReply]]
    """Takes the upstream's name. It, and the chunks of its reply, raise UpstreamError."""
    decide: Callable[[Submission], Awaitable[Decision]] | None = None
    """In place of the guard's own `adecide`."""
    record: Callable[..., None] | None = None
    """Called once for each decision, when its reply has ended, as `Context.record` is."""
    affinity: Affinity | None = None
    threads: bool = True
    """Without them nothing here needs an event loop, so that blocking code can drive the coroutines itself."""

    async def run(self, call: Call) -> UpstreamReply:
        """The reply for the client, which must be closed. One that is not a stream has a `content-length`.

        Raises InputError, and whatever `decide` raises. Cancelling it hangs up on the upstream.
        """
        encoding = call.headers.get("content-encoding")
        large = self.threads and (bool(encoding) or len(call.body) > INLINE_BYTES)
        raw, parsed = await _maybe_in_thread(large, partial(self._read, call, encoding))
        submission = replace(parsed.submission, key=call.key) if call.key else parsed.submission
        decision = await (self.decide or self.guard.adecide)(submission)
        turn = _Turn(self, call, parsed, decision)
        try:
            return await turn.answer(raw, large)
        except BaseException as error:
            await turn.close(CLIENT_LEFT if isinstance(error, asyncio.CancelledError) else 500)
            raise

    def _read(self, call: Call, encoding: str | None) -> tuple[bytes, Parsed]:
        raw = inflate(call.body, encoding, self.guard.policy.limits.max_body_bytes)
        return raw, call.dialect.read(parse_body(raw))


class _Turn:
    """What follows a decision."""

    def __init__(self, exchange: Exchange, call: Call, parsed: Parsed, decision: Decision) -> None:
        self._exchange, self._call, self._parsed, self._decision = exchange, call, parsed, decision
        self._relay = Relay(exchange.guard, decision, call.dialect, parsed.body)
        self._upstream: str | None = None
        self._reply: UpstreamReply | None = None
        self._sent: float | None = None
        self._status: int | None = None
        self._closed = False

    async def answer(self, raw: bytes, large: bool) -> UpstreamReply:
        decision = self._decision
        if decision.blocked:
            return self._blocked(block_message(decision))
        if decision.response is not None:
            return self._own(decision.response, filtered=False) or self._error(400, decision.response, "content_filter")
        body = self._parsed.body
        if decision.edits:
            body, raw = await _maybe_in_thread(large, self._edited)
        try:
            return await self._forward(body, raw)
        except ReplyBlocked as block:
            return self._blocked(str(block))
        except (UpstreamError, BadReply, ModelUnavailable) as error:
            self._upstream = getattr(error, "upstream", None) or self._upstream
            return self._error(*failure(error, self._upstream))

    async def close(self, status: int | None = None) -> None:
        if self._closed:
            return
        self._closed = True
        try:
            if self._reply:
                await self._reply.aclose()
        finally:
            self._record(status or self._status or self._relay.status or CLIENT_LEFT)

    def _record(self, status: int) -> None:
        if self._exchange.record:
            self._exchange.record(
                self._decision,
                upstream=self._upstream,
                status=status,
                upstream_seconds=self._sent and (self._relay.ended_at or time.perf_counter()) - self._sent,
                usage=self._relay.usage or None,
                reply_rules=self._relay.screen.rules,
            )

    def _edited(self) -> tuple[Json, bytes]:
        body = self._parsed.apply(self._decision.edits)
        return body, dump(body)

    async def _forward(self, body: Json, raw: bytes) -> UpstreamReply:
        call, affinity, relay = self._call, self._exchange.affinity, self._relay
        self._upstream = await affinity.upstream(self._parsed, self._decision) if affinity else self._decision.upstream
        request = UpstreamRequest("POST", call.dialect.path, call.query, call.headers, raw, body, call.dialect)
        self._sent = time.perf_counter()
        reply = self._reply = await self._exchange.send(self._upstream, request)
        self._upstream, ok = reply.upstream, reply.status < 300
        if affinity and ok:
            await affinity.served(self._parsed, self._decision, reply.upstream)
            if call.dialect.name == "responses":
                relay.on_start = partial(affinity.issued, upstream=reply.upstream)
        if ok and relay.is_stream(reply):
            # The second header keeps nginx from buffering the stream.
            headers = self._headers([*reply.headers, ("x-accel-buffering", "no")])
            return replace(reply, headers=headers, chunks=relay.stream(reply), aclose=self.close)
        return self._whole(reply.status, reply.headers, await relay.whole(reply))

    def _blocked(self, message: str) -> UpstreamReply:
        as_reply = self._decision.policy.block_style == "reply"
        return (as_reply and self._own(message, filtered=True)) or self._error(400, message, "content_filter")

    def _own(self, text: str, filtered: bool) -> UpstreamReply | None:
        reply = self._call.dialect.reply(text, self._parsed.body, filtered)
        return reply and self._whole(200, [("content-type", reply.content_type)], b"".join(reply.chunks))

    def _error(self, status: int, message: str, code: str) -> UpstreamReply:
        body = dump(self._call.dialect.error(status, message, code))
        return self._whole(status, [("content-type", "application/json")], body)

    def _whole(self, status: int, headers: Headers, body: bytes) -> UpstreamReply:
        self._status = status
        headers = self._headers([*headers, ("content-length", str(len(body)))])
        return replace(UpstreamReply.whole(self._upstream or "", body, status, headers), aclose=self.close)

    def _headers(self, others: Headers) -> Headers:
        ours = reply_headers(self._decision, self._relay.screen)
        if self._upstream:
            ours["x-guard-upstream"] = self._upstream
        return [*(header for header in others if not header[0].startswith("x-guard-")), *ours.items()]


def block_message(decision: Decision) -> str:
    """Names the rules, and never quotes the text."""
    message = f"The request was blocked by the content policy: {', '.join(decision.blockers)}"
    if UNREADABLE in decision.blockers or TOKEN_IDS in decision.blockers:
        return f"{message} ({'; '.join(decision.submission.unreadable[:3])})"
    return message


def reply_headers(decision: Decision, screen: ReplyScreen) -> dict[str, str]:
    """The decision's headers, with the rules that have fired on the reply so far."""
    headers = decision.headers()
    if screen.rules:
        headers["x-guard-action"] = max(decision.action, screen.action, key=STRENGTH.__getitem__)
        headers["x-guard-rules"] = ",".join(dict.fromkeys(rule.name for rule in (*decision.rules, *screen.rules)))
    return headers


async def _maybe_in_thread(large: bool, work: Callable[[], T]) -> T:
    return await asyncio.to_thread(work) if large else work()
