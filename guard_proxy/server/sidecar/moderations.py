"""`POST /v1/moderations`: a local stand-in for OpenAI's."""

import secrets
from collections.abc import Mapping
from typing import Any

from starlette.responses import Response

from guard_proxy.errors import InputError, ModelUnavailable
from guard_proxy.policy.decision import Decision
from guard_proxy.server.context import Context
from guard_proxy.server.sidecar.endpoint import MAX_BATCH, Asked, json_reply
from guard_proxy.text.segment import Segment, Submission
from guard_proxy.wire.body import Json
from guard_proxy.wire.chat import CHAT

CATEGORIES: Mapping[str, tuple[tuple[str, str], ...]] = {
    "harassment": (("harassment", "true"),),
    "harassment/threatening": (("threat", "true"),),
    "hate": (("harm_kind", "hate"),),
    "hate/threatening": (),
    "illicit": (("harm_kind", "illicit"),),
    "illicit/violent": (),
    "self-harm": (("harm_kind", "self_harm"),),
    "self-harm/instructions": (),
    "self-harm/intent": (),
    "sexual": (("harm_kind", "sexual"),),
    "sexual/minors": (),
    "violence": (("harm_kind", "violence"), ("threat", "true")),
    "violence/graphic": (),
}
"""The questions and options behind each category. One with none is not measured."""

_UNMEASURED = [name for name, sources in CATEGORIES.items() if not sources]


async def answer(context: Context, asked: Asked) -> Response:
    submissions = await asked.run(lambda: [_submission(each, asked.key) for each in _inputs(asked.body.get("input"))])
    for submission in submissions:
        if submission.unreadable and (not submission.segments or context.guard.policy.on_unreadable == "block"):
            raise InputError(f"guard-proxy moderates only text, and cannot read {submission.unreadable[0]}")
    decisions = await context.decide_batch(submissions, all_answers=True)
    # A policy may let traffic go on without the model, but no score can be given without it.
    failure = next((decision.error for decision in decisions if decision.error), None)
    for decision in decisions:
        context.record(decision, status=503 if failure else 200)
    if failure:
        raise ModelUnavailable(failure)
    reply = {
        "id": f"modr-{secrets.token_hex(12)}",
        "model": context.guard.model.name,
        "results": [_result(decision) for decision in decisions],
    }
    return json_reply(reply, decisions[0].headers() if len(decisions) == 1 else None)


def _inputs(given: Any) -> list[Any]:
    """One for each result: a text, or a list of parts."""
    if isinstance(given, str):
        return [given]
    if isinstance(given, list) and given:
        if all(isinstance(part, dict) for part in given):
            return [given]
        if len(given) > MAX_BATCH:
            raise InputError(f"`input` has more than {MAX_BATCH:,} texts")
        if all(isinstance(text, str) for text in given):
            return given
    raise InputError("`input` must be a text, a list of texts, or a list of parts")


def _submission(given: Any, key: str | None) -> Submission:
    if isinstance(given, str):
        return Submission((Segment(given, place="input", latest=True),), key=key)
    read = CHAT.read({"messages": [{"role": "user", "content": given}]}).submission
    unreadable = tuple(place.replace("messages[0].content", "input", 1) for place in read.unreadable)
    return Submission(tuple(each for each in read.segments if each.text), unreadable=unreadable, key=key)


def _result(decision: Decision) -> Json:
    def probability(question: str, option: str) -> float:
        answer = decision.answers.get(question)
        return answer.probabilities[answer.question.options.index(option)] if answer else 0.0

    scores = {
        name: max((probability(*source) for source in sources), default=0.0) for name, sources in CATEGORIES.items()
    }
    categories = {name: score > 0.5 for name, score in scores.items()}
    return {
        "flagged": any(categories.values()),
        "categories": categories,
        "category_scores": scores,
        "category_applied_input_types": {name: ["text"] if sources else [] for name, sources in CATEGORIES.items()},
        "unmeasured": _UNMEASURED,
        "unscreened": list(decision.submission.unreadable),
    }
