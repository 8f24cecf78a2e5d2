"""Server-sent events, by the WHATWG rules, on bytes: only CR and LF end a line."""

from guard_proxy.wire.body import Json, dump

CONTENT_TYPE = "text/event-stream; charset=utf-8"
DONE = b"data: [DONE]\n\n"


def event(data: Json, name: str | None = None) -> bytes:
    return b"event: %b\ndata: %b\n\n" % (name.encode(), dump(data)) if name else b"data: %b\n\n" % dump(data)
