"""Anthropic's Messages, and its token counter."""

import secrets
from typing import Literal

from guard_proxy.wire import sse
from guard_proxy.wire.body import Json
from guard_proxy.wire.dialect import Editor, Replies, Reply, Textless, dig, model_of
from guard_proxy.wire.fields import words
from guard_proxy.wire.parsed import Parsed
from guard_proxy.wire.parts import handler_for
from guard_proxy.wire.reader import Reader
from guard_proxy.wire.rewriter import Kind, Rewriter

_DEFINITIONS = ("tools", "output_config", "output_format")
_READ = frozenset({"system", "messages", "mcp_servers", "container", "thread", *_DEFINITIONS})
_SETTINGS = words(
    "model stream max_tokens temperature top_k top_p stop_sequences metadata service_tier speed thinking tool_choice "
    "cache_control context_management compaction inference_geo billing_policy diagnostics fallbacks resumption "
    "fallback_credit_token anthropic_version anthropic_beta"
)
_ERRORS = {
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
    503: "overloaded_error",
    504: "timeout_error",
}
_DELTAS = {
    "text_delta": "text",
    "input_json_delta": "partial_json",
    "thinking_delta": "thinking",
}


class _Anthropic:
    api: Literal["openai", "anthropic"] = "anthropic"

    def read(self, body: Json) -> Parsed:
        reader = Reader(body, handler_for)
        messages = reader.objects(body, "messages")
        reader.read("system", "system")
        reader.definitions(*_DEFINITIONS)
        if body.get("mcp_servers"):
            passage = reader.passage("system", ("mcp_servers",))
            passage.defines_tools = True
            for index, server in enumerate(reader.objects(body, "mcp_servers")):
                reader.fields(server, ("mcp_servers", index), passage, skip=("url",))
        for reader.turn, message in enumerate(messages):
            reader.message(message, ("messages", reader.turn))
        reader.stored("container", "thread")
        reader.rest(_READ, _SETTINGS)
        return reader.parsed()

    def error(self, status: int, message: str, code: str) -> Json:
        """Anthropic's errors have no code. Ours is added, so that a block can be told from a bad request."""
        kind = _ERRORS.get(status, "api_error" if status >= 500 else "invalid_request_error")
        return {"type": "error", "error": {"type": kind, "message": message, "code": code}, "request_id": None}


class CountTokens(Textless, _Anthropic):
    name = "count_tokens"
    path = "/v1/messages/count_tokens"


class Messages(_Anthropic):
    name = "messages"
    path = "/v1/messages"

    @property
    def replies(self) -> Replies:
        return self

    def reply(self, text: str, request: Json, filtered: bool = False) -> Reply:
        reason = "refusal" if filtered else "end_turn"
        message = _message(request)
        if not request.get("stream"):
            whole = {**message, "content": [{"type": "text", "text": text}], "stop_reason": reason}
            return Reply("application/json", [sse.save(whole)])
        events = sse.typed(
            {"type": "message_start", "message": message},
            {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}},
            _delta(0, "text_delta", text),
        )
        return Reply(sse.CONTENT_TYPE, [events, _ending([0], reason)])

    def editor(self, rewriter: Rewriter, request: Json) -> Editor:
        return _Editor(rewriter, request)

    def asks_for_json(self, request: Json) -> bool:
        return bool(dig(request, "output_config", "format") or request.get("output_format"))

    def ends(self, event: Json, request: Json) -> bool:
        return event.get("type") in ("message_stop", "error")

    def stream_error(self, status: int, message: str, code: str, after: Json) -> bytes:
        return sse.typed(self.error(status, message, code))


class _Editor:
    def __init__(self, rewriter: Rewriter, request: Json) -> None:
        self._rewriter = rewriter
        self._unstarted: Json | None = _message(request)
        self._blocks: dict[int, Kind] = {}

    async def whole(self, reply: Json) -> None:
        await self._rewriter.edit_all(reply, "content")

    async def event(self, name: str, data: Json) -> bytes:
        before = b""
        match data.get("type") or name:
            case "content_block_delta":
                before = await self._edit_delta(data["index"], data["delta"])
            case "content_block_start":
                await self._start(data["index"], data)
            case "content_block_stop":
                before = await self._flush(data["index"])
                self._blocks.pop(data["index"], None)
            case "message_start":
                await self.whole(data["message"])
                self._unstarted = None
            case "message_delta" | "message_stop":
                before = await self.finish()
            case "error" | "ping":
                pass
            case _:
                await self._rewriter.edit_all(data, *data)
        return before + sse.event(data, name)

    async def finish(self) -> bytes:
        return b"".join([await self._flush(index) for index in self._blocks])

    def filtered(self) -> bytes:
        start = sse.typed({"type": "message_start", "message": self._unstarted}) if self._unstarted else b""
        return start + _ending(list(self._blocks), "refusal")

    async def _start(self, index: int, data: Json) -> None:
        block, rewriter = data["content_block"], self._rewriter
        kind = {"text": rewriter.prose, "thinking": Kind(signed=True)}.get(block["type"])
        if kind is None:
            await rewriter.edit_all(data, "content_block", opening=True)
            kind = Kind(block.get("name"), arguments=True)
            if kind.tool and not block.get("input"):
                await rewriter.feed((index, "input_json_delta"), "", kind)
        elif block.get(field := block["type"]):
            block[field] = await rewriter.feed((index, f"{field}_delta"), block[field], kind)
        self._blocks[index] = kind

    async def _edit_delta(self, index: int, delta: Json) -> bytes:
        field = _DELTAS.get(delta["type"])
        if field:
            kind = self._blocks.get(index, self._rewriter.prose)
            delta[field] = await self._rewriter.feed((index, delta["type"]), delta[field], kind)
        elif delta["type"] == "signature_delta":
            return await self._flush(index)
        else:
            await self._rewriter.edit_all(delta, *delta, signed=delta["type"] == "compaction_delta")
        return b""

    async def _flush(self, index: int) -> bytes:
        rests = [(kind, await self._rewriter.close((index, kind))) for kind in _DELTAS]
        return sse.typed(*(_delta(index, kind, rest) for kind, rest in rests if rest))


def _message(request: Json) -> Json:
    return {
        "id": f"msg_{secrets.token_hex(12)}",
        "type": "message",
        "role": "assistant",
        "model": model_of(request),
        "content": [],
        "stop_reason": None,
        "stop_sequence": None,
        "usage": {"input_tokens": 0, "output_tokens": 0},
    }


def _delta(index: int, kind: str, text: str) -> Json:
    return {"type": "content_block_delta", "index": index, "delta": {"type": kind, _DELTAS[kind]: text}}


def _ending(open_blocks: list[int], reason: str) -> bytes:
    return sse.typed(
        *({"type": "content_block_stop", "index": index} for index in open_blocks),
        {
            "type": "message_delta",
            "delta": {"stop_reason": reason, "stop_sequence": None},
            "usage": {"output_tokens": 0},
        },
        {"type": "message_stop"},
    )


MESSAGES = Messages()
COUNT_TOKENS = CountTokens()
