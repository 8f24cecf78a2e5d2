"""What LiteLLM hands to a guardrail, as a submission, and the way back from its edits. Pure.

LiteLLM gives the same words twice: as bare `texts` and `tool_calls`, which it can write back without loss, and as
`structured_messages`, which alone tell who wrote them. So we judge the messages, and answer in the texts.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import reduce
from operator import getitem
from typing import Any, Literal

from pydantic import BaseModel

from guard_proxy.errors import GuardProxyError
from guard_proxy.text.segment import Edit, Role, Segment, edited
from guard_proxy.wire.body import Json
from guard_proxy.wire.chat import CHAT

# Finding whose words a stray text is takes a pass over the messages.
_MOST_SEARCHES = 64


class Inputs(BaseModel):
    input_type: Literal["request", "response"]
    texts: list[str] | None = None
    structured_messages: list[Json] | None = None
    tool_calls: list[Json] | None = None
    tools: list[Json] | None = None
    images: list[Any] | None = None
    model: str | None = None


class Unwritable(GuardProxyError):
    """An edit that LiteLLM would not make, so that the call must be blocked."""

    def __init__(self) -> None:
        super().__init__("The content policy must change text that LiteLLM cannot rewrite in this call.")


class View:
    """One call of the guardrail. Raises InputError."""

    def __init__(self, inputs: Inputs, key: str | None = None) -> None:
        reply = inputs.input_type == "response"
        self._texts, self._calls = inputs.texts or [], inputs.tool_calls or []
        self._rows = [] if reply else inputs.structured_messages or []
        self._tools = [] if reply else inputs.tools or []

        in_rows = {_signature(call) for row in self._rows for call in _calls_of(row)}
        stray_calls = [call for call in self._calls if _signature(call) not in in_rows]
        messages = [*self._rows, {"role": "assistant", "tool_calls": stray_calls}]
        self._parsed = CHAT.read({"messages": messages, "tools": self._tools})
        self._slots = {slot.path: slot.source for layout in self._parsed.layouts for slot in layout.slots}
        read = self._parsed.submission

        known = {source for path, source in self._slots.items() if "content" in path[2:3]}
        strays = {text: index for index, text in enumerate(self._texts) if text and text not in known}
        self._holders = {
            text: next((segment for segment in read.segments if text in segment.text), None)
            for text in list(strays)[:_MOST_SEARCHES]
        }
        self._strays = [self._stray(text, index, "assistant" if reply else "user") for text, index in strays.items()]
        if self._strays and not (reply or self._rows):
            self._strays[-1] = replace(self._strays[-1], latest=True)

        images = tuple(f"images[{index}]: image" for index in range(len(inputs.images or ())))
        self.submission = replace(
            read,
            segments=(*read.segments, *self._strays),
            stage="output" if reply else "input",
            kind="chat" if reply or self._rows else "completion",
            unreadable=read.unreadable or (() if reply else images),
            model=inputs.model,
            key=key,
        )

    def _stray(self, text: str, index: int, role: Role) -> Segment:
        """A text that is no message's own. Translating another dialect, LiteLLM may have joined it into one."""
        holder = self._holders.get(text)
        if holder is None:
            return Segment(text, role, f"texts[{index}]", len(self._rows))
        return Segment(text, holder.role, f"texts[{index}]", holder.turn, holder.history)

    def rewritten(self, edits: Sequence[Edit]) -> Json:
        """The fields to give back: always `texts`, and any other that must change. Raises Unwritable."""
        first_stray = len(self._parsed.submission.segments)
        body = self._parsed.apply(edit for edit in edits if edit.segment < first_stray)
        by_stray: dict[str, list[Edit]] = {}
        for edit in edits:
            if edit.segment >= first_stray:
                by_stray.setdefault(self._strays[edit.segment - first_stray].text, []).append(edit)

        # The same words may fare differently in two places. LiteLLM lists the texts in the order of the messages.
        outcomes: dict[str, list[str]] = {}
        for path, source in self._slots.items():
            if "content" in path[2:3] and path[0] == "messages":
                outcomes.setdefault(source, []).append(_at(body, path))
        turns = {source: iter(each) for source, each in outcomes.items()}
        texts = [
            next(turns[text], outcomes[text][-1]) if text in turns else edited(text, by_stray.get(text, ()))
            for text in self._texts
        ]
        fields: Json = {"texts": texts}

        old_rows, new_rows = self._parsed.body["messages"], body["messages"]
        changed_calls = [
            (_signature(old), new)
            for old_row, new_row in zip(old_rows, new_rows, strict=True)
            for old, new in zip(_calls_of(old_row), _calls_of(new_row), strict=True)
            if old != new
        ]
        by_signature = dict(changed_calls)
        calls = [_with_function(call, by_signature.get(_signature(call))) for call in self._calls]
        if calls != self._calls:
            fields["tool_calls"] = calls
        if body["tools"] != self._tools:
            fields["tools"] = body["tools"]

        needed = Counter(
            (source, str(new))
            for path, source in self._slots.items()
            if path[0] == "messages" and (new := _at(body, path)) != _at(self._parsed.body, path)
        )
        made = Counter(zip(self._texts, texts, strict=True)) + Counter(_changes(self._calls, calls))
        if needed - made or any(len(set(each)) > 1 for each in outcomes.values()):
            # Given rows, LiteLLM writes those back, and neither the texts nor the calls.
            if new_rows[-1] != old_rows[-1] or any(self._holders.get(text) is None for text in by_stray):
                raise Unwritable
            fields["structured_messages"] = new_rows[:-1]
        return fields


def _at(body: Json, path: Sequence[str | int]) -> Any:
    return reduce(getitem, path, body)  # type: ignore[arg-type]


def _calls_of(row: Json) -> list[Json]:
    calls = row.get("tool_calls")
    return [call for call in calls if isinstance(call, dict)] if isinstance(calls, list) else []


def _function(call: Json) -> Json:
    function = call.get("function")
    return function if isinstance(function, dict) else {}


def _signature(call: Json) -> tuple[str, ...]:
    return str(call.get("id")), str(_function(call).get("name")), str(_function(call).get("arguments"))


def _with_function(call: Json, edited_call: Json | None) -> Json:
    if edited_call is None or not _function(call):
        return call
    return call | {"function": _function(call) | _function(edited_call)}


def _changes(old_calls: Sequence[Json], new_calls: Sequence[Json]) -> Iterator[tuple[str, str]]:
    for old, new in zip(old_calls, new_calls, strict=True):
        yield from zip(_signature(old), _signature(new), strict=True)
