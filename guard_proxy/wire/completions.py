"""OpenAI's legacy Completions."""

from typing import Any

from guard_proxy.wire.body import Json
from guard_proxy.wire.choices import ChoicesDialect, ChoicesEditor, Piece, own_reply
from guard_proxy.wire.dialect import Reply
from guard_proxy.wire.openai import SETTINGS
from guard_proxy.wire.parsed import Parsed
from guard_proxy.wire.parts import handler_for
from guard_proxy.wire.reader import Reader
from guard_proxy.wire.rewriter import Rewriter


class Completions(ChoicesDialect):
    name = "completions"
    path = "/v1/completions"

    def read(self, body: Json) -> Parsed:
        reader = Reader(body, handler_for)
        reader.prompts("prompt")
        reader.read("suffix", "user")
        reader.definitions("response_format")
        if body.get("prompt_embeds"):
            reader.unreadable(("prompt_embeds",), "token ids, as embeddings")
        reader.rest(("prompt", "suffix", "response_format", "prompt_embeds"), SETTINGS)
        return reader.parsed("completion")

    def reply(self, text: str, request: Json, filtered: bool = False) -> Reply:
        return own_reply(request, filtered, "cmpl", "text_completion", {"text": text}, ({"text": text}, {"text": ""}))

    def editor(self, rewriter: Rewriter, request: Json) -> ChoicesEditor:
        return _Editor(rewriter)


class _Editor(ChoicesEditor):
    async def edit_choice(self, choice: Json, index: int) -> None:
        await self.rewriter.edit_all(choice, "text", thread=index)

    async def pieces(self, choice: Json, index: int) -> list[Piece]:
        if not choice.get("text") or not isinstance(choice["text"], str):
            return []
        return [Piece(("text",), choice, "text", self.rewriter.prose._replace(thread=index))]

    def choice(self, name: tuple[Any, ...] | None, text: str) -> Json:
        return {"text": text, "logprobs": None}


COMPLETIONS = Completions()
