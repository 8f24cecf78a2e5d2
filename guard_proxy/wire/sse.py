"""Server-sent events, by the WHATWG rules. They are split as bytes, since only CR and LF end a line."""

import json
import re
from typing import NamedTuple

from guard_proxy.errors import GuardProxyError
from guard_proxy.wire.body import Json

CONTENT_TYPE = "text/event-stream; charset=utf-8"
DONE = b"data: [DONE]\n\n"
KEEP_ALIVE = b":\n\n"
MAX_EVENT_BYTES = 64 * 2**20

_BOM = b"\xef\xbb\xbf"
_BLANK_LINES = (b"\n\n", b"\n\r", b"\r\r")
_COMMENTS = re.compile(rb"(?::[^\r\n]*+[\r\n]++)++")
# Replies are read as loosely as the SDKs read them: servers do send -Infinity, and half a surrogate pair in a chunk.
_encode = json.JSONEncoder(ensure_ascii=False, separators=(",", ":")).encode
_decode = json.JSONDecoder().decode


class BadReply(GuardProxyError):
    """An upstream's reply is not in the dialect's format."""


class Event(NamedTuple):
    name: str
    data: bytes | None
    """None for a comment, which keeps the connection alive."""


class Framer:
    """Cuts a stream between events, so that an error can follow whatever has been passed on."""

    def __init__(self) -> None:
        self._held = bytearray()

    def feed(self, chunk: bytes) -> bytes:
        """The events that `chunk` completes, byte for byte."""
        held = self._held
        if not held and (chunk.endswith((b"\n\n", b"\r\n\r\n")) or _COMMENTS.fullmatch(chunk)):
            return chunk
        start = max(len(held) - 1, 0)
        held += chunk
        found = max(held.rfind(blank, start) for blank in _BLANK_LINES)
        if found < 0:
            if len(held) > MAX_EVENT_BYTES:
                raise BadReply(f"sent an event of more than {MAX_EVENT_BYTES:,} bytes")
            return b""
        end = found + (3 if held[found + 1 : found + 3] == b"\r\n" else 2)
        whole = bytes(held[:end])
        del held[:end]
        return whole

    def finish(self) -> bytes:
        """What is left of an event that never ended."""
        return bytes(self._held)


def parse(framed: bytes) -> list[Event]:
    """The events in what a Framer gave. An unfinished one is dropped."""
    events: list[Event] = []
    name, data = b"", list[bytes]()
    for line in framed.removeprefix(_BOM).splitlines():
        field, _, value = line.partition(b":")
        if field == b"data":
            data.append(value.removeprefix(b" "))
        elif field == b"event":
            name = value.removeprefix(b" ")
        elif not line:
            if data:
                events.append(Event(name.decode(errors="replace"), b"\n".join(data)))
            name, data = b"", []
        elif not field:
            events.append(Event("", None))
    return events


def load(data: bytes) -> Json:
    """The object in a reply, or in one of its events."""
    try:
        value = _decode(data.removeprefix(_BOM).decode(errors="replace"))
    except (ValueError, RecursionError):
        raise BadReply("sent something that is not JSON") from None
    if not isinstance(value, dict):
        raise BadReply("sent JSON that is not an object")
    return value


def save(data: Json) -> bytes:
    return _encode(data).encode(errors="backslashreplace")


def event(data: Json, name: str = "") -> bytes:
    return b"event: %b\ndata: %b\n\n" % (name.encode(), save(data)) if name else b"data: %b\n\n" % save(data)


def typed(*events: Json) -> bytes:
    """Events that are named after their `type`."""
    return b"".join(event(data, data["type"]) for data in events)
