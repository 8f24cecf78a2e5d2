"""`POST /v1/systemone`: any questions about any state, as Laya's server answers them."""

from dataclasses import replace
from typing import Any

from starlette.responses import Response

from guard_proxy.calibration.gate import apply_confidence_gate, check_min_confidence
from guard_proxy.errors import InputError
from guard_proxy.guard import Guard
from guard_proxy.models.systemone import Inquiry
from guard_proxy.questions.presets import BUILTIN
from guard_proxy.questions.spec import as_text, question_from_spec, spec_of
from guard_proxy.questions.types import Answer, Question
from guard_proxy.server.context import Context
from guard_proxy.server.sidecar.endpoint import Asked, json_reply
from guard_proxy.text.segment import Segment, Submission
from guard_proxy.wire.body import Json

_TIERS = ("SIMPLE", "MEDIUM", "COMPLEX", "REASONING")
"""What LiteLLM's router chooses between, under the id `tier`. They stand for the four levels of `difficulty`."""

_ROUTED_MESSAGE = "\nClassify this message:\n"
"""The router puts this, after any context, before the message. Read with it, every message looks like a task."""

_MEDIA = ("images", "assets", "audio", "videos")


async def answer(context: Context, asked: Asked) -> Response:
    body = asked.body
    guard, state, specs = context.guard, body.get("state"), body.get("questions")
    if not isinstance(state, str | dict | list):
        raise InputError("`state` must be a text, an object or a list")
    if media := next((name for name in _MEDIA if body.get(name)), None):
        raise InputError(f"guard-proxy answers questions about text, and cannot read `{media}`")
    threshold = None if body.get("min_confidence") is None else check_min_confidence(body["min_confidence"])
    tier = _tier(specs, guard)
    if tier and specs:
        specs = specs | {tier.id: spec_of(BUILTIN["difficulty"])}
        if len(specs) == 1 and isinstance(state, str):
            state = state.partition(_ROUTED_MESSAGE)[2] or state
    general = guard.panel.general
    inquiry = Inquiry.of(specs, guard.policy.known, general)

    text = await asked.run(lambda: as_text(state))
    tokens = Submission((Segment(text),)).tokens
    await context.spend(asked.key, tokens)
    remote = inquiry.needs_backend or guard.panel.remote
    answers = await guard.queued(lambda: inquiry.answers(state, guard.model, general), len(text), remote)

    shown = {id: guard.thresholds.gated(each) for id, each in answers.items()}
    if tier:
        shown[tier.id] = _as_tier(answers[tier.id], tier, shown[tier.id])
    if threshold is not None:
        apply_confidence_gate([{"answers": {id: a for id, a in shown.items() if "unfamiliar" not in a}}], threshold)
    return json_reply(
        {"model": guard.model.name, "answers": shown, "usage": {"input_tokens": tokens, "output_tokens": 0}}
    )


def _tier(specs: Any, guard: Guard) -> Question | None:
    """The router's question, unless the policy has its own way to answer it."""
    if not isinstance(specs, dict) or "tier" not in specs or "tier" in guard.policy.known or guard.panel.general:
        return None
    question = question_from_spec("tier", specs["tier"])
    return replace(question, options=_TIERS) if set(question.options) == set(_TIERS) else None


def _as_tier(difficulty: Answer, tier: Question, gated: Json) -> Json:
    gate = {name: value for name, value in gated.items() if name not in ("score", "legend")}
    return gate | replace(difficulty, question=tier).to_json()
