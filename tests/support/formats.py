"""What a real upstream would send for a scripted answer, in each API. Written apart from the proxy's own dialects."""

import json
import uuid
from dataclasses import dataclass, field

SIGNATURE = "c2lnbmVk"


@dataclass
class ToolCall:
    name: str
    arguments: str | list[str] = "{}"
    id: str = field(default_factory=lambda: f"call_{uuid.uuid4().hex[:12]}")


@dataclass
class Says:
    """A text is a string, or the list of pieces that it is streamed in."""

    text: str | list[str] = ""
    calls: list[ToolCall] = field(default_factory=list)
    thinking: str | list[str] = ""
    """Signed, in Messages and Responses."""
    cut: int | None = None
    """Write the stream this many bytes at a time."""
    keep: int | None = None
    """Send only this many events (or all but so many, if negative), and then do `end`."""
    end: str = "close"
    """`close` the body properly, `reset` the connection, or `hang` until the other side leaves."""


def pieces(text):
    return [text] if isinstance(text, str) and text else list(text)


def whole(path, request, says):
    return _FORMATS[path](request, says)[0]


def events(path, request, says):
    named = path in ("/responses", "/messages")
    frames = [
        (f"event: {event['type']}\n" if named else "") + f"data: {json.dumps(event, ensure_ascii=False)}\n\n"
        for event in _FORMATS[path](request, says)[1]
    ]
    return [frame.encode() for frame in frames] + ([] if named else [b"data: [DONE]\n\n"])


def _tokens(text):
    return [{"token": piece, "logprob": -0.1, "bytes": list(piece.encode()), "top_logprobs": []} for piece in text]


def _choices(request, kind, final, chunks, reason):
    head = {"id": "cmpl-1", "object": kind, "created": 1, "model": request.get("model") or "mock"}
    usage = {"prompt_tokens": 11, "completion_tokens": 7, "total_tokens": 18}
    body = {**head, "choices": [{"index": 0, **final, "finish_reason": reason}], "usage": usage}
    head["object"] += ".chunk" if kind == "chat.completion" else ""
    stream = [{**head, "choices": [{"index": 0, "finish_reason": None, **chunk}]} for chunk in chunks]
    stream[-1]["choices"][0]["finish_reason"] = reason
    if (request.get("stream_options") or {}).get("include_usage"):
        stream.append({**head, "choices": [], "usage": usage})
    return body, stream


def _chat(request, says):
    def logprobs(text):
        return {"content": _tokens(text), "refusal": None} if request.get("logprobs") else None

    text = pieces(says.text)
    message = {"role": "assistant", "content": "".join(text) or None}
    chunks = [{"delta": {"role": "assistant", "content": ""}}]
    if says.thinking:
        message["reasoning_content"] = "".join(says.thinking)
        chunks += [{"delta": {"reasoning_content": piece}} for piece in pieces(says.thinking)]
    chunks += [{"delta": {"content": piece}, "logprobs": logprobs([piece])} for piece in text]
    for index, call in enumerate(says.calls):
        made = {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": ""}}
        deltas = [made, *({"function": {"arguments": piece}} for piece in pieces(call.arguments))]
        chunks += [{"delta": {"tool_calls": [{"index": index, **delta}]}} for delta in deltas]
        function = {"name": call.name, "arguments": "".join(call.arguments)}
        message.setdefault("tool_calls", []).append({**made, "function": function})
    final, reason = {"message": message, "logprobs": logprobs(text)}, "tool_calls" if says.calls else "stop"
    return _choices(request, "chat.completion", final, [*chunks, {"delta": {}}], reason)


def _completions(request, says):
    def choice(text):
        logprobs = {"tokens": text, "token_logprobs": [-0.1] * len(text)} if request.get("logprobs") else None
        return {"text": "".join(text), "logprobs": logprobs}

    text = pieces(says.text)
    return _choices(
        request, "text_completion", choice(text), [*(choice([piece]) for piece in text), choice([])], "stop"
    )


def _messages(request, says):
    blocks = []
    if says.thinking:
        deltas = [{"type": "thinking_delta", "thinking": piece} for piece in pieces(says.thinking)]
        block = {"type": "thinking", "thinking": "".join(says.thinking), "signature": SIGNATURE}
        signed = {"type": "signature_delta", "signature": SIGNATURE}
        blocks.append((block, {"thinking": "", "signature": ""}, [*deltas, signed]))
    if says.text:
        deltas = [{"type": "text_delta", "text": piece} for piece in pieces(says.text)]
        blocks.append(({"type": "text", "text": "".join(says.text)}, {"text": ""}, deltas))
    for call in says.calls:
        deltas = [{"type": "input_json_delta", "partial_json": piece} for piece in pieces(call.arguments)]
        block = {"type": "tool_use", "id": call.id, "name": call.name, "input": json.loads("".join(call.arguments))}
        blocks.append((block, {"input": {}}, deltas))
    ending = {"stop_reason": "tool_use" if says.calls else "end_turn", "stop_sequence": None}
    body = {"id": "msg_1", "type": "message", "role": "assistant", "model": request.get("model") or "mock", **ending}
    start = {**body, "content": [], "stop_reason": None, "usage": {"input_tokens": 11, "output_tokens": 1}}
    stream = [{"type": "message_start", "message": start}, {"type": "ping"}]
    for index, (block, empty, deltas) in enumerate(blocks):
        stream.append({"type": "content_block_start", "index": index, "content_block": block | empty})
        stream += [{"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas]
        stream.append({"type": "content_block_stop", "index": index})
    stream += [{"type": "message_delta", "delta": ending, "usage": {"output_tokens": 7}}, {"type": "message_stop"}]
    usage = {"input_tokens": 11, "output_tokens": 7}
    return {**body, "content": [block for block, _, _ in blocks], "usage": usage}, stream


def _text_events(name, part_name, text, part, at, logprobs):
    return [
        {"type": f"response.{part_name}.added", **at, "part": {**part, "text": "", **logprobs([])}},
        *({"type": f"response.{name}.delta", **at, "delta": piece, **logprobs([piece])} for piece in text),
        {"type": f"response.{name}.done", **at, "text": part["text"], **logprobs(text)},
        {"type": f"response.{part_name}.done", **at, "part": part},
    ]


def _responses(request, says):
    def logprobs(text):
        return {"logprobs": _tokens(text) if request.get("top_logprobs") else []}

    items = []
    if says.thinking:
        part = {"type": "summary_text", "text": "".join(says.thinking)}
        item = {"type": "reasoning", "id": "rs_1", "summary": [part], "encrypted_content": SIGNATURE}
        names, at = ("reasoning_summary_text", "reasoning_summary_part"), {"summary_index": 0}
        items.append((item, {"summary": []}, _text_events(*names, pieces(says.thinking), part, at, lambda _: {})))
    if text := pieces(says.text):
        part = {"type": "output_text", "text": "".join(text), "annotations": [], **logprobs(text)}
        item = {"type": "message", "id": "msg_1", "role": "assistant", "status": "completed", "content": [part]}
        inner = _text_events("output_text", "content_part", text, part, {"content_index": 0}, logprobs)
        items.append((item, {"content": [], "status": "in_progress"}, inner))
    for call in says.calls:
        arguments, name = "".join(call.arguments), "response.function_call_arguments"
        item = {"type": "function_call", "id": f"fc_{call.id}", "call_id": call.id, "name": call.name}
        inner = [{"type": f"{name}.delta", "delta": piece} for piece in pieces(call.arguments)]
        inner.append({"type": f"{name}.done", "arguments": arguments})
        items.append(({**item, "arguments": arguments, "status": "completed"}, {"arguments": ""}, inner))
    start = {
        "id": f"resp_{uuid.uuid4().hex}",
        "object": "response",
        "created_at": 1,
        "model": request.get("model") or "mock",
        "status": "in_progress",
        "instructions": request.get("instructions"),
        "tools": request.get("tools") or [],
        "tool_choice": "auto",
        "parallel_tool_calls": True,
        "output": [],
    }
    usage = {
        "input_tokens": 11,
        "input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0},
        "output_tokens": 7,
        "output_tokens_details": {"reasoning_tokens": 0},
        "total_tokens": 18,
    }
    body = {**start, "status": "completed", "output": [item for item, _, _ in items], "usage": usage}
    stream = [{"type": "response.created", "response": start}]
    for index, (item, empty, inner) in enumerate(items):
        stream.append({"type": "response.output_item.added", "output_index": index, "item": item | empty})
        stream += [{**event, "output_index": index, "item_id": item["id"]} for event in inner]
        stream.append({"type": "response.output_item.done", "output_index": index, "item": item})
    stream.append({"type": "response.completed", "response": body})
    return body, [{**event, "sequence_number": number} for number, event in enumerate(stream)]


def _embeddings(request, says):
    data = [{"object": "embedding", "index": 0, "embedding": [0.6, 0.8]}]
    return {"object": "list", "model": "mock", "data": data, "usage": {"prompt_tokens": 11, "total_tokens": 11}}, []


_FORMATS = {
    "/chat/completions": _chat,
    "/completions": _completions,
    "/responses": _responses,
    "/responses/compact": _responses,
    "/responses/input_tokens": lambda request, says: ({"object": "response.input_tokens", "input_tokens": 11}, []),
    "/messages": _messages,
    "/messages/count_tokens": lambda request, says: ({"input_tokens": 11}, []),
    "/embeddings": _embeddings,
    "/models": lambda request, says: ({"object": "list", "data": [{"id": "mock", "object": "model"}]}, []),
}
