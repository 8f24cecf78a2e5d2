"""`POST /beta/litellm_basic_guardrail_api`: LiteLLM's generic guardrail API."""

from starlette.responses import Response

from guard_proxy.policy.decision import Decision
from guard_proxy.server.context import Context
from guard_proxy.server.proxy_exchange import block_message
from guard_proxy.server.sidecar.endpoint import Asked, json_reply, validated
from guard_proxy.server.sidecar.litellm_inputs import Inputs, Unwritable, View
from guard_proxy.wire.body import Json


async def answer(context: Context, asked: Asked) -> Response:
    inputs = validated(Inputs, asked.body)
    if inputs.input_type == "response" and not context.guard.policy.needs["output"].rules:
        return json_reply({"action": "NONE"})
    view = await asked.run(lambda: View(inputs, asked.key))
    decision = await context.decide(view.submission)
    context.record(decision, status=200)
    return json_reply(await asked.run(lambda: _verdict(view, decision)), decision.headers())


def _verdict(view: View, decision: Decision) -> Json:
    if decision.blocked:
        return {"action": "BLOCKED", "blocked_reason": block_message(decision)}
    if decision.response is not None:
        # The API has no other way to answer in the model's place.
        return {"action": "BLOCKED", "blocked_reason": decision.response}
    if not decision.edits:
        return {"action": "NONE"}
    try:
        return {"action": "GUARDRAIL_INTERVENED", **view.rewritten(decision.edits)}
    except Unwritable as error:
        return {"action": "BLOCKED", "blocked_reason": str(error)}
