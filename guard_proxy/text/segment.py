"""What is put before the guard, and the edits that come back."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

Role = Literal["system", "user", "assistant", "tool"]
Stage = Literal["input", "output"]
Span = tuple[int, int]


@dataclass(frozen=True, slots=True)
class Segment:
    """One piece of text, with its true author and its place in the request."""

    text: str
    role: Role = "user"
    place: str = "text"
    """Where it stands, for people to read: `messages[2].content`."""
    turn: int = 0
    """The index of its message."""
    history: bool = False
    """User, assistant or tool text before the latest message that a person wrote."""
    latest: bool = False
    """The whole text of the latest message that a person wrote, which traits are read from."""
    signed: bool = False
    """Part of a signed block, which is never edited."""
    tool: str | None = None
    """The name of the tool, where the text is a call's arguments."""


@dataclass(frozen=True, slots=True)
class Submission:
    """A request or a reply, as the guard sees it."""

    segments: tuple[Segment, ...]
    stage: Stage = "input"
    kind: Literal["chat", "completion", "embedding"] = "chat"
    unreadable: tuple[str, ...] = ()
    """What is not text, each with its place: `messages[0].content[1]: image`."""
    model: str | None = None
    key: str | None = None
    """The name of the client's key."""
    route_by: Segment | None = None
    """The message that routes read traits from, where a conversation is bound to its first upstream.

    For a reply, the person's message that it answers.
    """

    @property
    def tokens(self) -> int:
        """An estimate that holds across scripts: a token for every four bytes of UTF-8."""
        texts = (segment.text for segment in self.segments)
        return (sum(len(text) if text.isascii() else len(text.encode(errors="replace")) for text in texts) + 3) // 4


@dataclass(frozen=True, slots=True)
class Edit:
    """Replace `text[start:end]` of the submission's segment at index `segment`."""

    segment: int
    start: int
    end: int
    replacement: str
    action: Literal["drop", "redact"]


def edited(text: str, edits: Iterable[Edit]) -> str:
    """Apply one segment's edits. Where two overlap, the earlier and longer one stands for both."""
    pieces, done = [], 0
    for edit in sorted(edits, key=lambda edit: (edit.start, -edit.end)):
        if edit.start >= done:
            pieces += [text[done : edit.start], edit.replacement]
        done = max(done, edit.end)
    return "".join([*pieces, text[done:]])
