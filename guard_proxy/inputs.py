"""What the library and `/v1/guard` take: a text or a list of messages, and the way back to it from a decision."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, get_args

from guard_proxy.errors import InputError
from guard_proxy.policy.decision import Decision
from guard_proxy.text.segment import Role, Segment, Stage, Submission, edited
from guard_proxy.wire.chat import CHAT

Input = str | Sequence[Mapping[str, Any]]
"""One text, or a conversation as Chat Completions takes it."""


def read_input(
    given: Input, role: Role | None = None, stage: Stage = "input", model: str | None = None, key: str | None = None
) -> tuple[Submission, Callable[[Decision], Decision]]:
    """The submission, and what adds the forwarded form to its decision. Raises InputError."""
    for name, value, choices in (("role", role or "user", get_args(Role)), ("stage", stage, get_args(Stage))):
        if value not in choices:
            raise InputError(f"{name} must be one of {', '.join(choices)}, not {value!r}")
    if isinstance(given, str):
        author = role or ("user" if stage == "input" else "assistant")
        submission = Submission((Segment(given, author, latest=author == "user"),), stage, model=model, key=key)
        return submission, lambda decision: replace(decision, text=edited(given, decision.edits))
    if not isinstance(given, list | tuple):
        raise InputError(f"expected a text or a list of messages, not {type(given).__name__}")
    if role is not None:
        raise InputError("`role` is for a single text; messages carry their own")
    messages = _plain(given)
    start = _reply_start(messages) if stage == "output" else 0
    asked = CHAT.read({"messages": messages[:start]}).submission.segments if start else ()
    # Blanks stand in for what came before the reply, so that its places keep their numbers.
    parsed = CHAT.read({"messages": [{"role": "user", "content": ""}] * start + messages[start:]})
    route_by = next((segment for segment in asked if segment.latest), parsed.submission.route_by)
    submission = replace(parsed.submission, stage=stage, model=model, key=key, route_by=route_by)
    return submission, lambda decision: replace(
        decision, messages=messages[:start] + parsed.apply(decision.edits)["messages"][start:]
    )


def _reply_start(messages: Sequence[Any]) -> int:
    """Where the assistant's closing messages begin. With none, all of it is taken for the reply."""
    start = len(messages)
    while start and isinstance(messages[start - 1], dict) and messages[start - 1].get("role") == "assistant":
        start -= 1
    return start if start < len(messages) else 0


def _plain(value: Any) -> Any:
    """As JSON's own types, which are all that is screened. SDKs also send tuples, iterators and their own objects."""
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, Mapping):
        return {key: _plain(inner) for key, inner in value.items()}
    if hasattr(value, "model_dump"):
        return _plain(value.model_dump(exclude_unset=True))
    if isinstance(value, Iterable) and not isinstance(value, bytes | bytearray):
        return [_plain(inner) for inner in value]
    raise InputError(f"the messages hold a value of type {type(value).__name__}, which is not JSON")
