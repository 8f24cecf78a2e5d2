"""Replies that are a list of `choices`: what Chat Completions and legacy Completions share."""

import secrets
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any, NamedTuple

from guard_proxy.wire import sse
from guard_proxy.wire.body import Json
from guard_proxy.wire.dialect import Replies, Reply, dig, model_of
from guard_proxy.wire.openai import OpenAIDialect
from guard_proxy.wire.rewriter import Kind, Rewriter

_HEAD = ("id", "object", "created", "model", "system_fingerprint")


class Piece(NamedTuple):
    """A piece of one of a choice's texts. It is at `holder[field]`."""

    name: tuple[Any, ...]
    holder: Json
    field: str
    kind: Kind


class ChoicesEditor(ABC):
    copies: tuple[str, ...] = ("logprobs", "token_ids")
    """Fields of a choice that spell its text out a second time."""

    def __init__(self, rewriter: Rewriter) -> None:
        self.rewriter = rewriter
        self._head: Json = {}
        self._unfinished: dict[int, None] = {}
        self._logprobs: dict[int, dict[str, list[Any]]] = {}

    @abstractmethod
    async def edit_choice(self, choice: Json, index: int) -> None:
        """Edit the choice of a whole reply."""

    @abstractmethod
    async def pieces(self, choice: Json, index: int) -> list[Piece]:
        """The texts that the choice of a chunk adds to. Anything else in it is edited here."""

    @abstractmethod
    def choice(self, name: tuple[Any, ...] | None, text: str) -> Json:
        """The fields of a chunk's choice that add `text` to the named text, or add nothing."""

    async def whole(self, reply: Json) -> None:
        for index, choice in _choices(reply):
            await self.edit_choice(choice, index)
            if self.rewriter.screens and self.rewriter.changed:
                choice.update({key: None for key in self.copies if key in choice})

    async def event(self, name: str, data: Json) -> bytes:
        if not self._head.get("id"):
            self._head = {key: data[key] for key in _HEAD if key in data}
        before, ended = b"", []
        for index, choice in _choices(data):
            self._unfinished[index] = None
            before += await self._edit_delta(choice, index)
            if choice.get("finish_reason"):
                ended.append(index)
        for index in ended:
            self._unfinished.pop(index, None)
        return before + sse.event(data, name)

    async def finish(self) -> bytes:
        return await self._flush(self.rewriter.open_keys())

    def filtered(self) -> bytes:
        ends = (self._chunk(index, self.choice(None, ""), "content_filter") for index in self._unfinished or [0])
        return b"".join(ends) + sse.DONE

    async def _edit_delta(self, choice: Json, index: int) -> bytes:
        """Edit a chunk's choice in place, and return the chunks that must go before it."""
        rewriter, before = self.rewriter, b""
        pieces = await self.pieces(choice, index)
        here = {(index, piece.name): piece for piece in pieces}
        if any(key not in rewriter for key in here):
            # SDKs take a text to be over once another begins.
            before = await self._flush(
                [k for k in rewriter.open_keys() if k[0] == index and k not in here and self._over(k)]
            )
        for piece in pieces:
            piece.holder[piece.field] = await rewriter.feed((index, piece.name), piece.holder[piece.field], piece.kind)
        if choice.get("finish_reason"):
            before += await self._flush([key for key in rewriter.open_keys() if key[0] == index and key not in here])
            for key, piece in here.items():
                piece.holder[piece.field] += await rewriter.close(key)
        if rewriter.screens:
            self._hold_copies(choice, index)
        return before

    def _over(self, key: tuple[int, tuple[Any, ...]]) -> bool:
        """Parallel calls may be interleaved, so one is over only when its JSON is whole."""
        if key[1][0] != "tool_calls":
            return True
        try:
            sse.load(self.rewriter.received(key).encode(errors="replace"))
        except sse.BadReply:
            return False
        return True

    def _hold_copies(self, choice: Json, index: int) -> None:
        """Log-probabilities would show what is held back. They come with the last chunk, if nothing was changed."""
        if isinstance(choice.get("logprobs"), dict):
            for key, values in choice["logprobs"].items():
                self._logprobs.setdefault(index, {}).setdefault(key, []).extend(values or ())
        choice.update({key: None for key in self.copies if key in choice})
        if choice.get("finish_reason") and index in self._logprobs and not self.rewriter.changed:
            choice["logprobs"] = {key: values or None for key, values in self._logprobs.pop(index).items()}

    async def _flush(self, keys: list[tuple[int, tuple[Any, ...]]]) -> bytes:
        rests = [(key, await self.rewriter.close(key)) for key in keys]
        return b"".join(self._chunk(index, self.choice(name, rest), None) for (index, name), rest in rests if rest)

    def _chunk(self, index: int, fields: Json, finish_reason: str | None) -> bytes:
        return sse.event({**self._head, "choices": [{"index": index, **fields, "finish_reason": finish_reason}]})


class ChoicesDialect(OpenAIDialect, ABC):
    @property
    def replies(self) -> Replies:
        return self

    @abstractmethod
    def editor(self, rewriter: Rewriter, request: Json) -> ChoicesEditor: ...

    def asks_for_json(self, request: Json) -> bool:
        return dig(request, "response_format", "type") in ("json_object", "json_schema")

    def ends(self, event: Json, request: Json) -> bool:
        """Some servers send no `[DONE]`. With one choice, its finish reason says as much."""
        finished = any(choice.get("finish_reason") for _, choice in _choices(event))
        return bool(event.get("error")) or (finished and request.get("n") in (None, 1))

    def stream_error(self, status: int, message: str, code: str, after: Json) -> bytes:
        return sse.event(self.error(status, message, code))


def own_reply(request: Json, filtered: bool, prefix: str, kind: str, whole: Json, chunks: tuple[Json, Json]) -> Reply:
    """A reply of one choice: `whole`, or streamed as two `chunks` of which the second ends it."""
    head = {"id": f"{prefix}-{secrets.token_hex(12)}", "object": kind, "created": int(time.time())}
    head["model"] = model_of(request)
    end = {"index": 0, "finish_reason": "content_filter" if filtered else "stop", "logprobs": None}
    usage = {"prompt_tokens": 0, "completion_tokens": 0, "total_tokens": 0}
    if not request.get("stream"):
        return Reply("application/json", [sse.save({**head, "choices": [{**end, **whole}], "usage": usage})])
    events: list[Json] = [
        {"choices": [{**end, **chunks[0], "finish_reason": None}]},
        {"choices": [{**end, **chunks[1]}]},
    ]
    if dig(request, "stream_options", "include_usage"):
        events.append({"choices": [], "usage": usage})
    return Reply(sse.CONTENT_TYPE, [*(sse.event({**head, **event}) for event in events), sse.DONE])


def _choices(reply: Json) -> Iterator[tuple[int, Json]]:
    choices = reply.get("choices")
    for position, choice in enumerate(choices if isinstance(choices, list) else ()):
        if isinstance(choice, dict):
            index = choice.get("index")
            yield index if isinstance(index, int) else position, choice
