"""What the library and `/v1/guard` take: a text or a list of messages, and the way back to it from a decision."""

from collections.abc import Callable, Mapping, Sequence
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
    parsed = CHAT.read({"messages": [_plain(message) for message in given]})
    submission = replace(parsed.submission, stage=stage, model=model, key=key)
    return submission, lambda decision: replace(decision, messages=parsed.apply(decision.edits)["messages"])


def _plain(message: Any) -> Any:
    """Apps append the SDK's own reply objects to their lists of messages."""
    return message.model_dump(exclude_unset=True) if hasattr(message, "model_dump") else message
