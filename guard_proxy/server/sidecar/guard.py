"""`POST /v1/guard`: the decision on a text or a conversation."""

from dataclasses import replace
from typing import Any

from pydantic import BaseModel
from starlette.responses import Response

from guard_proxy.errors import InputError
from guard_proxy.server.context import Context
from guard_proxy.server.sidecar.endpoint import json_reply, validated
from guard_proxy.text.segment import Role, Segment, Submission, edited
from guard_proxy.wire.body import Json
from guard_proxy.wire.chat import CHAT


class GuardRequest(BaseModel):
    text: str | None = None
    role: Role = "user"
    messages: list[Any] | None = None


async def answer(context: Context, body: Json, key: str | None) -> Response:
    request = validated(GuardRequest, body)
    if (request.text is None) == (request.messages is None):
        raise InputError("Give either `text` or `messages`.")
    if request.text is not None:
        segment = Segment(request.text, request.role, latest=request.role == "user")
        decision = await context.decide(Submission((segment,), key=key), all_answers=True)
        forwarded: Json = {"text": edited(request.text, decision.edits)}
    else:
        parsed = CHAT.read({"messages": request.messages})
        decision = await context.decide(replace(parsed.submission, key=key), all_answers=True)
        forwarded = parsed.apply(decision.edits)
    context.record(decision, status=200)
    return json_reply(decision.to_json() | forwarded, decision.headers())
