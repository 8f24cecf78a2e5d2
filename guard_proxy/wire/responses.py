"""OpenAI's Responses, with its token counter and its compaction."""

import secrets
import time
from typing import Any

from guard_proxy.wire import sse
from guard_proxy.wire.body import Json
from guard_proxy.wire.dialect import Editor, Replies, Reply, Textless, dig, model_of
from guard_proxy.wire.items import read_item
from guard_proxy.wire.openai import SETTINGS, OpenAIDialect
from guard_proxy.wire.parsed import Parsed
from guard_proxy.wire.parts import handler_for
from guard_proxy.wire.reader import Reader, tool_name
from guard_proxy.wire.rewriter import Kind, Rewriter

_STORED = ("previous_response_id", "conversation")
_READ = frozenset({"instructions", "input", "prompt", "tools", "text", *_STORED})
_ENDS = ("response.completed", "response.incomplete", "response.failed", "error")
_POSITION = ("output_index", "content_index", "summary_index", "command_index")
_REPEATED = ("text", "refusal", "arguments", "input", "code", "command")
"""The fields in which a `*.done` event repeats the text of its deltas."""
_ECHOED = ("instructions", "tools", "metadata", "user", "safety_identifier", "prompt_cache_key")
_FILTERED = {"status": "incomplete", "incomplete_details": {"reason": "content_filter"}}


class _Requests(OpenAIDialect):
    def read(self, body: Json) -> Parsed:
        reader = Reader(body, handler_for)
        reader.read("instructions", "system")
        reader.definitions("tools", "text")
        if isinstance(body.get("input"), str):
            reader.written(reader.read("input", "user"))
        elif body.get("input") is not None:
            items = reader.objects(body, "input")
            for reader.turn, item in enumerate(items):
                read_item(reader, item, ("input", reader.turn))
        reader.stored("prompt", *_STORED)
        if isinstance(body.get("prompt"), dict):
            variables, path = body["prompt"].get("variables"), ("prompt", "variables")
            passage = reader.passage("user", path)
            # A variable may have any name, even one that elsewhere holds a tag.
            for name, value in variables.items() if isinstance(variables, dict) else ():
                reader.walk(value, (*path, name), passage)
            reader.fields(body["prompt"], ("prompt",), passage, skip=("variables", "version"))
        else:
            reader.read("prompt", "user")
        reader.rest(_READ, SETTINGS)
        return reader.parsed()


class InputTokens(Textless, _Requests):
    name = "input_tokens"
    path = "/v1/responses/input_tokens"


class Responses(_Requests):
    name = "responses"
    path = "/v1/responses"

    @property
    def replies(self) -> Replies:
        return self

    def reply(self, text: str, request: Json, filtered: bool = False) -> Reply | None:
        started, item_id = _response(request), f"msg_{secrets.token_hex(12)}"
        done = _message(item_id, [text], "incomplete" if filtered else "completed")
        usage = {
            "input_tokens": 0,
            "input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0},
            "output_tokens": 0,
            "output_tokens_details": {"reasoning_tokens": 0},
            "total_tokens": 0,
        }
        whole = {**started, "output": [done], "usage": usage, **(_FILTERED if filtered else {"status": "completed"})}
        if not request.get("stream"):
            return Reply("application/json", [sse.save(whole)])
        at, part = {"item_id": item_id, "output_index": 0, "content_index": 0}, done["content"][0]
        events: list[Json] = [
            {"type": "response.created", "response": started},
            {"type": "response.output_item.added", "output_index": 0, "item": _message(item_id, [], "in_progress")},
            {"type": "response.content_part.added", **at, "part": {**part, "text": ""}},
            {"type": "response.output_text.delta", **at, "delta": text, "logprobs": []},
            {"type": "response.output_text.done", **at, "text": text, "logprobs": []},
            {"type": "response.content_part.done", **at, "part": part},
            {"type": "response.output_item.done", "output_index": 0, "item": done},
            {"type": f"response.{whole['status']}", "response": whole},
        ]
        return Reply(sse.CONTENT_TYPE, [sse.typed({**event, "sequence_number": n}) for n, event in enumerate(events)])

    def editor(self, rewriter: Rewriter, request: Json) -> Editor:
        return _Editor(rewriter, request)

    def asks_for_json(self, request: Json) -> bool:
        return dig(request, "text", "format", "type") in ("json_object", "json_schema")

    def ends(self, event: Json, request: Json) -> bool:
        return event.get("type") in _ENDS or bool(event.get("error"))

    def stream_error(self, status: int, message: str, code: str, after: Json) -> bytes:
        """The SDK yields the API's own flat error event, and raises only on a nested one."""
        number = last + 1 if isinstance(last := after.get("sequence_number"), int) else 0
        flat = {"type": "error", "code": code, "message": message, "param": None, "sequence_number": number}
        return sse.typed({**flat, **self.error(status, message, code)})


class Compact(Responses):
    """Its reply is a conversation to send back later, for which no text of ours can stand."""

    name = "compact"
    path = "/v1/responses/compact"

    def reply(self, text: str, request: Json, filtered: bool = False) -> None:
        return None


class _Editor:
    def __init__(self, rewriter: Rewriter, request: Json) -> None:
        self._rewriter = rewriter
        include = request.get("include")
        # A stream shows reasoning before the encrypted content that signs it.
        self._sealed = request.get("store") is False or (
            isinstance(include, list) and "reasoning.encrypted_content" in include
        )
        self._response, self._started = _response(request), False
        self._items: dict[Any, Json] = {}
        self._done: set[Any] = set()
        self._deltas: dict[tuple[Any, ...], Json] = {}
        self._echoes: dict[str, tuple[Any, Any]] = {}
        self._sequence = 0

    async def whole(self, reply: Json) -> None:
        for item in reply.get("output") or ():
            await self._edit_item(item)
        await self._rewriter.edit_all(reply, "output_text")
        for key in filter(reply.get, _ECHOED):
            if key not in self._echoes or self._echoes[key][0] != reply[key]:
                self._echoes[key] = reply[key], await self._rewriter.echo(reply[key])
            reply[key] = self._echoes[key][1]

    async def event(self, name: str, data: Json) -> bytes:
        kind, index = str(data.get("type") or name), data.get("output_index")
        if isinstance(data.get("delta"), str):
            if kind != "response.audio.delta":
                key = (kind, *map(data.get, _POSITION))
                self._deltas[key] = data
                data["delta"] = await self._rewriter.feed(key, data["delta"], self._kind(kind, index))
                if self._rewriter.screens and data.get("logprobs"):
                    data["logprobs"] = []
            return self._numbered(data, name)

        rests = []
        if kind in ("response.completed", "response.incomplete"):
            rests = await self._flush({})
        elif kind.endswith(".done") and index is not None:
            rests = await self._flush(data)
        await self._edit_copies(kind, index, data)
        return b"".join([*(self._numbered(rest, name and rest["type"]) for rest in rests), self._numbered(data, name)])

    async def finish(self) -> bytes:
        return b"".join([self._numbered(rest, rest["type"]) for rest in await self._flush({})])

    def filtered(self) -> bytes:
        output = []
        for index, item in self._items.items():
            if index in self._done:
                output.append(item)
            elif item.get("type") == "message":
                keys = [key for key in self._rewriter.open_keys() if key[:2] == ("response.output_text.delta", index)]
                output.append(_message(item.get("id"), list(map(self._rewriter.released, keys)), "incomplete"))
        events = [] if self._started else [{"type": "response.created", "response": self._response}]
        events.append({"type": "response.incomplete", "response": {**self._response, "output": output, **_FILTERED}})
        return b"".join(self._numbered({**event, "sequence_number": 0}, str(event["type"])) for event in events)

    async def _edit_copies(self, kind: str, index: Any, data: Json) -> None:
        rewriter = self._rewriter
        if isinstance(data.get("response"), dict):
            await self.whole(data["response"])
            self._response, self._started = data["response"], True
        if isinstance(data.get("item"), dict):
            await self._edit_item(data["item"], opening=kind == "response.output_item.added")
            self._items[index] = data["item"]
            if kind == "response.output_item.done":
                self._done.add(index)
        text_kind = self._kind(kind, index)
        for key in _REPEATED:
            if data.get(key) and isinstance(data[key], str):
                data[key] = await rewriter.whole(data[key], text_kind)
        await rewriter.edit_all(data, "part", "annotation", signed=text_kind.signed)
        self._drop_logprobs(data, data.get("part"))

    async def _edit_item(self, item: Json, opening: bool = False) -> None:
        signed = self._sealed and item.get("type") == "reasoning"
        if item.get("type") == "message":
            item.setdefault("role", "assistant")
        await self._rewriter.edit(item, lambda reader: read_item(reader, item, ()), signed, opening=opening)
        if isinstance(item.get("content"), list):
            self._drop_logprobs(*item["content"])

    def _drop_logprobs(self, *holders: object) -> None:
        """They would spell out what a rule has changed."""
        for holder in holders if self._rewriter.screens and self._rewriter.changed else ():
            if isinstance(holder, dict) and holder.get("logprobs"):
                holder["logprobs"] = []

    def _kind(self, event: str, index: Any) -> Kind:
        item = self._items.get(index, {})
        if "reasoning" in event or item.get("type") == "reasoning":
            return Kind(signed=self._sealed or bool(item.get("encrypted_content")))
        if "_call" in event:
            return Kind(tool_name(item), arguments="arguments" in event)
        return self._rewriter.prose

    async def _flush(self, at: Json) -> list[Json]:
        """Deltas with the rest of each text at this position."""
        rests = []
        for key in list(self._deltas):
            if all(at.get(name, value) == value for name, value in zip(_POSITION, key[1:], strict=True)):
                last = self._deltas.pop(key)
                if rest := await self._rewriter.close(key):
                    rests.append({**last, "delta": rest, **({"logprobs": []} if "logprobs" in last else {})})
        return rests

    def _numbered(self, data: Json, name: str) -> bytes:
        """The events that we add move the later ones' numbers up."""
        if isinstance(data.get("sequence_number"), int):
            data["sequence_number"] = max(self._sequence, data["sequence_number"])
            self._sequence = data["sequence_number"] + 1
        return sse.event(data, name)


def _response(request: Json) -> Json:
    return {
        "id": f"resp_{secrets.token_hex(12)}",
        "object": "response",
        "created_at": int(time.time()),
        "model": model_of(request),
        "status": "in_progress",
        "output": [],
        "error": None,
        "incomplete_details": None,
        "parallel_tool_calls": True,
        "tool_choice": "auto",
        "tools": [],
    }


def _message(item_id: object, texts: list[str], status: str) -> Json:
    content = [{"type": "output_text", "text": text, "annotations": []} for text in texts]
    return {"type": "message", "id": item_id, "role": "assistant", "status": status, "content": content}


RESPONSES = Responses()
INPUT_TOKENS = InputTokens()
COMPACT = Compact()
