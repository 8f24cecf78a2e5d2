"""The upstream that answers when there is none, so that the guard can be tried with no model and no key."""

import base64
import hashlib
import math
import struct
from typing import Any

import orjson

from guard_proxy.policy.upstreams import ECHO
from guard_proxy.upstream.messages import UpstreamError, UpstreamReply, UpstreamRequest

NOTICE = "This is guard-proxy's built-in echo upstream, not a model. Name a real one with --upstream or a policy."
_MOST_ECHOED = 2000
_DIMENSIONS = 8


def echo(request: UpstreamRequest) -> UpstreamReply:
    dialect, body = request.dialect, request.json
    if dialect.name == "embeddings":
        return UpstreamReply.whole(ECHO, orjson.dumps(_embeddings(body)))
    if dialect.name == "compact":
        raise UpstreamError(400, f"a conversation cannot be compacted. {NOTICE}", ECHO)
    segments = dialect.read(body).submission.segments
    latest = next((segment.text for segment in segments if segment.latest), "")
    reply = dialect.reply(f"{NOTICE} You said: {latest[:_MOST_ECHOED]}", body)
    if reply is None:
        words = sum(len(segment.text.split()) for segment in segments)
        return UpstreamReply.whole(ECHO, orjson.dumps({"input_tokens": words, "notice": NOTICE}))
    return UpstreamReply.whole(ECHO, b"".join(reply.chunks), headers=[("content-type", reply.content_type)])


def _embeddings(body: dict[str, Any]) -> dict[str, Any]:
    """Unit vectors made from a hash: equal inputs get equal vectors, and that is all that they mean."""
    given = body.get("input")
    inputs = given if isinstance(given, list) and given and not isinstance(given[0], int) else [given]
    data = []
    for index, item in enumerate(inputs):
        raw = [byte - 127.5 for byte in hashlib.shake_128(repr(item).encode()).digest(_DIMENSIONS)]
        vector = [value / math.hypot(*raw) for value in raw]
        packed = base64.b64encode(struct.pack(f"<{_DIMENSIONS}f", *vector)).decode()
        embedding = packed if body.get("encoding_format") == "base64" else vector
        data.append({"object": "embedding", "index": index, "embedding": embedding})
    usage = {"prompt_tokens": 0, "total_tokens": 0}
    return {"object": "list", "data": data, "model": ECHO, "usage": usage, "notice": NOTICE}
