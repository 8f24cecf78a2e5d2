"""OpenAI's Chat Completions."""

import secrets
import time

from guard_proxy.wire import sse
from guard_proxy.wire.body import Json, dump
from guard_proxy.wire.dialect import Reply
from guard_proxy.wire.openai import SETTINGS, OpenAIDialect
from guard_proxy.wire.parsed import Parsed, Path
from guard_proxy.wire.parts import PARTS
from guard_proxy.wire.reader import Reader

_DEFINITIONS = ("tools", "functions", "response_format")
_READ = frozenset({"messages", *_DEFINITIONS})


class Chat(OpenAIDialect):
    name = "chat"
    path = "/v1/chat/completions"

    def read(self, body: Json) -> Parsed:
        reader = Reader(body, PARTS)
        messages = reader.objects(body, "messages")
        reader.definitions(*((key,) for key in _DEFINITIONS))
        for reader.turn, message in enumerate(messages):
            _read_message(reader, message, ("messages", reader.turn))
        reader.rest(_READ, SETTINGS)
        return reader.parsed()

    def reply(self, text: str, request: Json, filtered: bool = False) -> Reply:
        head = {
            "id": f"chatcmpl-{secrets.token_hex(12)}",
            "created": int(time.time()),
            "model": request.get("model") or "guard-proxy",
        }
        message = {"role": "assistant", "content": text}
        end = {"index": 0, "finish_reason": "content_filter" if filtered else "stop"}
        usage = {"prompt_tokens": 0, "completion_tokens": 0, "total_tokens": 0}
        if not request.get("stream"):
            whole = {**head, "object": "chat.completion", "choices": [{**end, "message": message}], "usage": usage}
            return Reply("application/json", [dump(whole)])
        head["object"] = "chat.completion.chunk"
        chunks = [{"index": 0, "delta": message, "finish_reason": None}, {**end, "delta": {}}]
        return Reply(sse.CONTENT_TYPE, [*(sse.event({**head, "choices": [chunk]}) for chunk in chunks), sse.DONE])


def _read_message(reader: Reader, message: Json, path: Path) -> None:
    passage = reader.message(message, path, skip=("tool_calls", "function_call"))
    if passage.role == "user":
        reader.written(passage)
    if message.get("tool_calls"):
        for index, call in enumerate(reader.objects(message, "tool_calls", path)):
            _read_calls(reader, call, (*path, "tool_calls", index))
    if isinstance(message.get("function_call"), dict):
        reader.call(message["function_call"], (*path, "function_call"), "arguments")
    elif message.get("function_call"):
        reader.walk(message["function_call"], (*path, "function_call"), passage)


def _read_calls(reader: Reader, call: Json, path: Path) -> None:
    kinds = [kind for kind in ("function", "custom") if isinstance(call.get(kind), dict)]
    if "function" in kinds:
        reader.call(call["function"], (*path, "function"), "arguments")
    if "custom" in kinds:
        reader.call(call["custom"], (*path, "custom"), "input", form="string")
    reader.fields(call, path, reader.passage("assistant", path), skip=kinds)


CHAT = Chat()
