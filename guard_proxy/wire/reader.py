"""The walk over a request that every dialect shares: it gathers each string under its author."""

import binascii
import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from guard_proxy.errors import InputError
from guard_proxy.text.segment import Role, Segment, Submission
from guard_proxy.wire.body import Json, TooLarge, dump
from guard_proxy.wire.fields import CONNECTION, FIELDS, UNREADABLE, words
from guard_proxy.wire.jsontext import readable
from guard_proxy.wire.parsed import Form, Parsed, Path, Slot, readings

MAX_PASSAGES = 50_000
MAX_FIELDS = 500_000
_DEEPEST = 16
"""No API nests its own fields so deeply. What lies below is read as one JSON value."""
_PDF = "JVBERi"  # "%PDF-" in Base64

ROLES: Mapping[str, Role] = {
    "system": "system",
    "developer": "system",
    "user": "user",
    "assistant": "assistant",
    "tool": "tool",
    "function": "tool",
}

_FREE_TEXT = words(
    "documents chat_template_kwargs metadata user safety_identifier prompt_cache_key stop stop_sequences"
)

_PART = words("type text stdout stderr image_url")
"""A tool's result that has none of these keys is the tool's own data."""

_is_tag = re.compile(r"[\w.:/+=|-]*", re.ASCII).fullmatch
_is_key = re.compile(r"[A-Za-z_$][\w$-]{0,63}", re.ASCII).fullmatch
_is_blob = re.compile(r"data:[\w.+/;=-]{0,200};base64,[\w+/=\r\n-]*|[A-Za-z0-9+/]{1024,}={0,2}", re.ASCII).fullmatch


@dataclass(slots=True)
class Passage:
    """Strings by one author that are read together, as one segment."""

    role: Role
    path: Path
    turn: int
    tool: str | None = None
    signed: bool = False
    defines_tools: bool = False
    follows_result: bool = False
    """It shares its message with a tool's result, as an agent's reminders do."""
    slots: list[Slot] = field(default_factory=list)

    def add(self, path: Path, source: str, form: Form = "string") -> None:
        if source:
            self.slots.append(Slot(path, form, source, readable(source)))


Handler = Callable[["Reader", Json, Path, Passage], None]
"""Reads a part of one `type`, which stands in the given passage."""


class Reader:
    """Reads one body. A dialect says who wrote what; any string that it does not account for is text."""

    def __init__(self, body: Json, handler_for: Callable[[str], Handler | None]) -> None:
        self.body = body
        self.turn = 0
        self.bound = False
        """The conversation holds reasoning that only the upstream which signed it accepts."""
        self._handler_for = handler_for
        self.passages: list[Passage] = []
        self._written: list[Passage] = []
        self._unreadable: list[str] = []
        self._room = MAX_FIELDS
        self._tool_names: set[str] = set()

    def passage(self, role: Role, path: Path, tool: str | None = None, signed: bool = False) -> Passage:
        if len(self.passages) >= MAX_PASSAGES:
            raise TooLarge(f"The request has more than {MAX_PASSAGES:,} messages, calls and inputs.")
        self.passages.append(Passage(role, path, self.turn, tool, signed))
        return self.passages[-1]

    def written(self, passage: Passage) -> None:
        """Note that a person wrote this message."""
        self._written.append(passage)

    def unreadable(self, path: Path, what: str) -> None:
        self._unreadable.append(f"{place(path)}: {what}")

    def read(self, key: str, role: Role) -> Passage:
        """Read a top-level field as one passage."""
        passage = self.passage(role, (key,))
        self.walk(self.body.get(key), (key,), passage, "part")
        return passage

    def walk(self, node: Any, path: Path, into: Passage, form: Form = "string", known: bool = True) -> None:
        """Gather every string under `node`. `known` is false inside a field whose keys are not the API's own."""
        if isinstance(node, str):
            if form == "string" and _is_blob(node):
                self.file(node, path, into)
            else:
                into.add(path, node, form)
        elif isinstance(node, (list, dict)):
            self._room -= len(node)
            if self._room < 0:
                raise TooLarge(f"The request has more than {MAX_FIELDS:,} parts and fields.")
            self._descend(node, path, into, form, known)

    def _descend(self, node: list[Any] | Json, path: Path, into: Passage, form: Form, known: bool) -> None:
        if len(path) > _DEEPEST:
            self.data(node, path, into)
        elif isinstance(node, list):
            for index, item in enumerate(node):
                self.walk(item, (*path, index), into, form, known)
        elif isinstance(kind := node.get("type"), str) and (handler := self._handler_for(kind)):
            handler(self, node, path, into)
        elif form == "part" and into.role == "tool" and _PART.isdisjoint(node):
            self.data(node, path, into)
        elif known or all(map(_is_key, node)):
            self.fields(node, path, into, known=known)
        else:
            self.data(node, path, into)

    def fields(self, node: Json, path: Path, into: Passage, skip: Collection[str] = (), known: bool = True) -> None:
        """Gather the fields of an object, but those in `skip`."""
        for key, value in node.items():
            if key in skip:
                continue
            holds = FIELDS.get(key)
            if holds is None:
                if known:
                    _refuse_twin(key, path, skip)
                if not (key in CONNECTION and (into.defines_tools or node.get("type") == "mcp")):
                    self.walk(value, (*path, key), into, known=False)
            elif not value or (holds == "copy" and into.role == "assistant"):
                continue
            elif holds == "tag" and _are_tags(value):
                self.bound |= key.startswith("thought_signature")
            elif key == "role" and isinstance(value, str) and value in ROLES:
                continue
            elif holds == "prose" and isinstance(value, str):
                into.add((*path, key), value, "part")
            elif holds == "prose":
                self.walk(value, (*path, key), into, "part", known)
            elif holds == "unreadable":
                self.unreadable(path, UNREADABLE[key])
            elif holds == "data":
                self.data(value, (*path, key), into)
            elif holds == "name" and known and isinstance(value, str):
                self._name(value, (*path, key), into)
            elif holds == "file" and isinstance(value, str):
                self.file(value, (*path, key), into)
            else:
                self.walk(value, (*path, key), into, known=known)

    def data(self, value: Any, path: Path, into: Passage, form: Form = "data") -> None:
        """Gather a value in which everything counts, keys and numbers too."""
        if isinstance(value, str):
            into.add(path, value, "string" if form == "data" else form)
        elif isinstance(value, (dict, list)):
            into.add(path, dump(value).decode(), form)

    def file(self, value: str, path: Path, into: Passage) -> None:
        """Gather a file in Base64 or in a data URL, if it is text."""
        encoded = value.split(";base64,", 1)[-1] if value.startswith("data:") else value
        if encoded.startswith(_PDF):
            self.unreadable(path, "PDF")
            return
        try:
            content = binascii.a2b_base64(encoded.replace("\r", "").replace("\n", ""), strict_mode=True)
        except ValueError:
            # It may be plain text, but also a URL, or Base64 that a laxer decoder takes.
            self.unreadable(path, "file")
            into.add(path, value)
            return
        try:
            text = content.decode()
        except UnicodeDecodeError:
            text = None
        if text is None or "\0" in text:
            self.unreadable(path, "file")
        else:
            self.passage(into.role, path, into.tool, into.signed).add(path, text, "file")

    def message(self, node: Json, path: Path, skip: Collection[str] = ()) -> Passage:
        """Read a message under its role. A role that we do not know is read as a user's, which every rule reads."""
        role, content = node.get("role"), node.get("content")
        passage = self.passage(ROLES.get(role, "user") if isinstance(role, str) else "user", path)
        self.fields(node, path, passage, skip)
        if not isinstance(role, str):
            raise InputError(f"{place(path)}.role must be a string.")
        if isinstance(content, (int, float)):
            raise InputError(f"{place(path)}.content must be a string or a list of parts.")
        results = [_is_result(part) for part in content] if isinstance(content, list) else []
        passage.follows_result = any(results)
        if passage.role == "user" and not (results and all(results)):
            self.written(passage)
        return passage

    def call(self, node: Json, path: Path, key: str, form: Form = "arguments", skip: Collection[str] = ()) -> None:
        """Read a tool call whose arguments are at `key`. They make a segment even if empty, for rules on the tool."""
        passage = self.passage("assistant", path, tool=tool_name(node))
        self.data(node.get(key), (*path, key), passage, form)
        self.fields(node, path, passage, skip=(key, *skip))

    def definitions(self, *keys: str) -> None:
        """Read the top-level fields that define tools and reply formats, as one passage by the operator."""
        passage = self.passage("system", keys[:1])
        passage.defines_tools = True
        for key in keys:
            self.walk(self.body.get(key), (key,), passage)

    def rest(self, done: Collection[str], settings: Collection[str]) -> None:
        """Read the top-level fields that the dialect has not `done`.

        `settings` are not prompt text, but they do reach the upstream, so their free text is read as the operator's
        and can be redacted. Any other field is the user's, but for vLLM's retrieved `documents`.
        """
        passages: dict[Role, Passage] = {}
        for key, value in self.body.items():
            if key in done:
                continue
            if key not in settings:
                _refuse_twin(key, (), (*done, *settings))
            if not value or not isinstance(value, str | list | dict) or _only_switches(value):
                continue
            role: Role = "system" if key in settings else "tool" if key == "documents" else "user"
            if role not in passages:
                passages[role] = self.passage(role, (key,))
                passages[role].defines_tools = role == "system"
            passage, before = passages[role], len(passages[role].slots)
            if key in _FREE_TEXT:
                self.data(value, (key,), passage)
            else:
                self.walk(value, (key,), passage, known=False)
                if role == "system":
                    passage.slots[before:] = [slot for slot in passage.slots[before:] if not _is_tag(slot.source)]

    def stored(self, *keys: str) -> None:
        """Note the top-level fields that point to text which the upstream keeps."""
        for key in filter(self.body.get, keys):
            self.unreadable((key,), "stored upstream")

    def prompts(self, key: str) -> None:
        """Read a field that holds a text or token ids, or a list of either. Each text stands alone."""
        value = self.body.get(key)
        if not isinstance(value, str | list):
            _refuse_twins(self.body, (), (key,))
            raise InputError(f"{key} must be a string or a list.")
        items = [((key,), value)] if isinstance(value, str) else (((key, i), item) for i, item in enumerate(value))
        numbers = False
        for path, item in items:
            if isinstance(item, int | float) or (isinstance(item, list) and set(map(type, item)) <= {int, float}):
                numbers = True
                continue
            passage = self.passage("user", path)
            self.walk(item, path, passage, "part")
            self.written(passage)
            numbers |= isinstance(item, list)
        if numbers:
            self.unreadable((key,), "token ids")

    def objects(self, node: Json, key: str, path: Path = ()) -> list[Json]:
        """The list of objects that must be at `key`."""
        items = node.get(key)
        if not isinstance(items, list) or not all(isinstance(item, dict) for item in items):
            _refuse_twins(node, path, ())
            raise InputError(f"{place((*path, key))} must be a list of objects.")
        return items

    def parsed(self, kind: Literal["chat", "completion", "embedding"] = "chat") -> Parsed:
        model = self.body.get("model")
        if model is not None and not isinstance(model, str):
            raise InputError("model must be a string.")
        latest = self._written[-1] if self._written else None
        first = next((passage for passage in self._written if passage.slots), None) if self.bound else None
        now = latest.turn if latest and kind == "chat" else 0
        segments, layouts, route_by, in_tool_loop = [], [], None, False
        for passage in self.passages:
            if not passage.slots and passage.tool is None:
                continue
            role, slots = passage.role, passage.slots
            where = place(slots[0].path if len(slots) == 1 else passage.path)
            history = passage.turn < now and role != "system"
            in_tool_loop |= role == "tool" and not history
            for text, layout in readings(slots):
                is_latest = passage is latest and not layout.run_on
                segment = Segment(text, role, where, passage.turn, history, is_latest, passage.signed, passage.tool)
                segments.append(segment)
                layouts.append(layout)
                if passage is first and not layout.run_on:
                    route_by = segment
        unreadable = tuple(dict.fromkeys(self._unreadable))
        submission = Submission(tuple(segments), kind=kind, unreadable=unreadable, model=model, route_by=route_by)
        asked = [slot.source for passage in self._written if not passage.follows_result for slot in passage.slots]
        return Parsed(self.body, submission, layouts, in_tool_loop, asked)

    def _name(self, name: str, path: Path, into: Passage) -> None:
        """A name stands alone, so that it outlives a drop of the text beside it. A defined tool's was read already."""
        if into.defines_tools:
            self._tool_names.add(name)
            into.add(path, name, "name")
        elif name not in self._tool_names:
            self.passage(into.role, path, signed=into.signed).add(path, name, "name")


def _only_switches(value: object) -> bool:
    """Such as `{"enable_thinking": false}`, which is no text."""
    return isinstance(value, dict) and all(_is_key(key) and isinstance(item, bool) for key, item in value.items())


def _are_tags(value: object) -> bool:
    if isinstance(value, str):
        return bool(_is_tag(value))
    return isinstance(value, list) and all(isinstance(item, str) and _is_tag(item) for item in value)


def _is_result(part: object) -> bool:
    return isinstance(part, dict) and part.get("type") == "tool_result"


def _refuse_twins(node: Json, path: Path, known: Collection[str]) -> None:
    for key in node:
        _refuse_twin(key, path, known)


def tool_name(call: Json) -> str:
    """A built-in tool has no name of its own, and goes by its type: a `shell_call` calls `shell`."""
    name = call.get("name")
    return name if isinstance(name, str) else str(call.get("type", "")).removesuffix("_call")


def place(path: Path) -> str:
    """`messages[2].content`. A key that is not a plain word is left out, since places are logged."""
    written = ""
    for step in path:
        written += f"[{step}]" if isinstance(step, int) else f".{step}" if step in FIELDS or _is_key(step) else ".*"
    return written[1:]


def _refuse_twin(key: str, path: Path, known: Collection[str]) -> None:
    folded = key.casefold()
    if folded != key and (folded in FIELDS or folded in known):
        raise InputError(
            f'{place(path) or "The request"} has the key "{key}", which some upstreams would read as "{folded}".'
        )
