"""What every API dialect can do."""

from typing import Literal, NamedTuple, Protocol

from guard_proxy.wire.body import Json
from guard_proxy.wire.parsed import Parsed
from guard_proxy.wire.rewriter import Rewriter


class Reply(NamedTuple):
    """A reply of our own making."""

    content_type: str
    chunks: list[bytes]


class Editor(Protocol):
    """Passes all the text of one reply through a Rewriter, and lets its errors through."""

    async def whole(self, reply: Json) -> None:
        """Edit a reply that was not streamed, in place."""

    async def event(self, name: str, data: Json) -> bytes:
        """The events to send for one that was received."""

    async def finish(self) -> bytes:
        """The events that release what is still held back, when the stream has ended."""

    def filtered(self) -> bytes:
        """The events that end the stream here, as the API ends one that its own filter has stopped."""


class Replies(Protocol):
    """The side of a dialect that deals with replies in text."""

    def editor(self, rewriter: Rewriter, request: Json) -> Editor: ...

    def asks_for_json(self, request: Json) -> bool:
        """Whether the reply's text will be JSON, in which restored values must be escaped."""

    def ends(self, event: Json, request: Json) -> bool:
        """Whether a stream that stops after this event has told the client how it ended."""

    def stream_error(self, status: int, message: str, code: str, after: Json) -> bytes:
        """An event that makes the SDK raise, to follow the event `after`."""


class Dialect(Protocol):
    @property
    def name(self) -> str:
        """chat, responses, completions, embeddings, messages, or one of their companions such as count_tokens."""

    @property
    def api(self) -> Literal["openai", "anthropic"]:
        """The family that it belongs to, as an upstream's `dialect` names it."""

    @property
    def path(self) -> str:
        """The route that it is served at: `/v1/chat/completions`."""

    @property
    def replies(self) -> Replies | None:
        """None where replies hold no text."""

    def read(self, body: Json) -> Parsed:
        """Find all the text in a request. Raises InputError."""

    def error(self, status: int, message: str, code: str) -> Json:
        """The body of an error reply."""

    def reply(self, text: str, request: Json, filtered: bool = False) -> Reply | None:
        """A reply that says `text`, streamed if the request asks for that. None where replies hold no text."""


class Textless:
    """For a dialect whose replies hold no text."""

    replies = None

    def reply(self, text: str, request: Json, filtered: bool = False) -> None:
        return None


def dig(node: object, *keys: str) -> object:
    """What is at `keys`, or None."""
    for key in keys:
        node = node.get(key) if isinstance(node, dict) else None
    return node


def model_of(request: Json) -> str:
    return str(request.get("model") or "guard-proxy")
