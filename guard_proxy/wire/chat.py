"""OpenAI's Chat Completions."""

from typing import Any

from guard_proxy.errors import InputError
from guard_proxy.wire.body import Json
from guard_proxy.wire.choices import ChoicesDialect, ChoicesEditor, Piece, own_reply
from guard_proxy.wire.dialect import Reply
from guard_proxy.wire.openai import SETTINGS
from guard_proxy.wire.parsed import Parsed, Path
from guard_proxy.wire.parts import handler_for
from guard_proxy.wire.reader import Passage, Reader
from guard_proxy.wire.rewriter import Kind, Rewriter

_DEFINITIONS = ("tools", "functions", "response_format")
_READ = frozenset({"messages", *_DEFINITIONS})
_CALLS = ("tool_calls", "function_call")
_ARGUMENTS = {"function": "arguments", "custom": "input"}
_STREAMED = ("content", "refusal", "reasoning_content", "reasoning")


class Chat(ChoicesDialect):
    name = "chat"
    path = "/v1/chat/completions"

    def read(self, body: Json) -> Parsed:
        reader = Reader(body, handler_for)
        messages = reader.objects(body, "messages")
        if not messages:
            raise InputError("messages must not be empty.")
        reader.definitions(*_DEFINITIONS)
        for reader.turn, message in enumerate(messages):
            path = ("messages", reader.turn)
            _read_calls(reader, message, path, reader.message(message, path, skip=_CALLS))
        reader.rest(_READ, SETTINGS)
        return reader.parsed()

    def reply(self, text: str, request: Json, filtered: bool = False) -> Reply:
        message = {"role": "assistant", "content": text}
        kind = "chat.completion.chunk" if request.get("stream") else "chat.completion"
        return own_reply(request, filtered, "chatcmpl", kind, {"message": message}, ({"delta": message}, {"delta": {}}))

    def editor(self, rewriter: Rewriter, request: Json) -> ChoicesEditor:
        return _Editor(rewriter)


def _read_calls(reader: Reader, message: Json, path: Path, passage: Passage) -> None:
    if message.get("tool_calls"):
        for index, call in enumerate(reader.objects(message, "tool_calls", path)):
            where = (*path, "tool_calls", index)
            kinds = [kind for kind in _ARGUMENTS if isinstance(call.get(kind), dict)]
            for kind in kinds:
                reader.call(call[kind], (*where, kind), _ARGUMENTS[kind], "string" if kind == "custom" else "arguments")
            reader.fields(call, where, passage, skip=kinds)
    if isinstance(old_style := message.get("function_call"), dict):
        reader.call(old_style, (*path, "function_call"), "arguments")
    elif old_style:
        reader.walk(old_style, (*path, "function_call"), passage)


class _Editor(ChoicesEditor):
    copies = (*ChoicesEditor.copies, "text")

    def __init__(self, rewriter: Rewriter) -> None:
        super().__init__(rewriter)
        self._tools: dict[tuple[Any, ...], str] = {}
        self._ids: dict[tuple[int, Any], Any] = {}

    async def edit_choice(self, choice: Json, index: int) -> None:
        message = choice.get("message")
        if not isinstance(message, dict):
            return

        def read(reader: Reader) -> None:
            passage = reader.passage("assistant", ())
            reader.fields(message, (), passage, skip=_CALLS)
            _read_calls(reader, message, (), passage)

        await self.rewriter.edit(message, read, thread=index)
        if isinstance(message.get("audio"), dict):
            await self.rewriter.edit_all(message["audio"], "transcript")

    async def pieces(self, choice: Json, index: int) -> list[Piece]:
        if self.rewriter.screens:
            # Some servers repeat the whole message so far in every chunk.
            choice.pop("message", None)
        delta = choice.get("delta")
        if not isinstance(delta, dict):
            return []
        pieces = []
        for key, value in delta.items():
            if not value or key == "role":
                continue
            if key in _STREAMED and isinstance(value, str):
                kind = Kind(None, self.rewriter.prose.arguments and key == "content", False, (index, key))
                pieces.append(Piece((key,), delta, key, kind))
            elif key == "tool_calls" and isinstance(value, list):
                for call in value:
                    pieces += await self._call_pieces(call, index)
            elif key == "function_call" and isinstance(value, dict):
                pieces += await self._arguments(value, "arguments", (key, "arguments"), index)
            elif key == "audio" and isinstance(value, dict):
                if isinstance(value.get("transcript"), str):
                    pieces.append(Piece((key, "transcript"), value, "transcript", Kind()))
            else:
                # Gateways stream copies of reasoning in these, and send the signature last.
                await self.rewriter.edit_all(delta, key, signed=key in ("thinking_blocks", "reasoning_details"))
        return pieces

    def choice(self, name: tuple[Any, ...] | None, text: str) -> Json:
        match name:
            case ("tool_calls", position, _, kind):
                return {"delta": {"tool_calls": [{"index": position, kind: {_ARGUMENTS[kind]: text}}]}}
            case (key, inner):
                return {"delta": {key: {inner: text}}}
            case (key,):
                return {"delta": {key: text}}
        return {"delta": {}}

    async def _call_pieces(self, call: Json, index: int) -> list[Piece]:
        position = call.get("index") or 0
        # Some servers number every call 0, and tell them apart by id alone.
        if call.get("id") and any(isinstance(call.get(kind), dict) and call[kind].get("name") for kind in _ARGUMENTS):
            self._ids[index, position] = call["id"]
        pieces = []
        for kind, field in _ARGUMENTS.items():
            if isinstance(call.get(kind), dict):
                name = ("tool_calls", position, self._ids.get((index, position)), kind)
                pieces += await self._arguments(call[kind], field, name, index)
        return pieces

    async def _arguments(self, holder: Json, field: str, name: tuple[Any, ...], index: int) -> list[Piece]:
        tool = self._tools.get((index, name), "")
        if holder.get("name") and holder["name"] != tool:
            tool = self._tools[index, name] = tool + holder["name"]
            await self.rewriter.announce(tool)
        if isinstance(holder.get(field), dict):
            await self.rewriter.edit(holder, lambda reader: reader.call(holder, (), field))
        if not isinstance(holder.get(field), str):
            return []
        return [Piece(name, holder, field, Kind(tool, field == "arguments"))]


CHAT = Chat()
