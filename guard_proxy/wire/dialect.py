"""What every API dialect can do."""

from typing import Literal, NamedTuple, Protocol

from guard_proxy.wire.body import Json
from guard_proxy.wire.parsed import Parsed


class Reply(NamedTuple):
    """A reply of our own making."""

    content_type: str
    chunks: list[bytes]


class Dialect(Protocol):
    @property
    def name(self) -> str:
        """chat, responses, completions, embeddings, messages or count_tokens."""

    @property
    def api(self) -> Literal["openai", "anthropic"]:
        """The family that it belongs to, as an upstream's `dialect` names it."""

    @property
    def path(self) -> str:
        """The route that it is served at: `/v1/chat/completions`."""

    def read(self, body: Json) -> Parsed:
        """Find all the text in a request. Raises InputError."""

    def error(self, status: int, message: str, code: str) -> Json:
        """The body of an error reply."""

    def reply(self, text: str, request: Json, filtered: bool = False) -> Reply | None:
        """A reply that says `text`, streamed if the request asks for that. None where replies hold no text."""
