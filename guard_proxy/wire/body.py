"""Request bodies, parsed so strictly that an upstream cannot read other text in them than we do."""

import zlib
from typing import Any

import jiter
import orjson
import pydantic_core

from guard_proxy.errors import InputError

Json = dict[str, Any]

MAX_BYTES = 64 * 2**20
MAX_VALUES = 2_000_000
"""Counted as commas and opening brackets. The parser holds the interpreter's lock, so its work must be bounded."""


class TooLarge(InputError):
    """The body is past a size limit."""


class UnsupportedEncoding(InputError):
    """The body is compressed in a way that we do not inflate."""


def parse_body(raw: bytes, content_encoding: str | None = None, limit: int = MAX_BYTES) -> Json:
    """The JSON object in `raw`. Refuses duplicate keys, lone surrogates, non-finite numbers and deep nesting."""
    raw = inflate(raw, content_encoding, limit)
    if len(raw) > MAX_VALUES and sum(map(raw.count, (b",", b"[", b"{"))) > MAX_VALUES:
        raise TooLarge(f"The request body has more than {MAX_VALUES:,} commas and brackets.")
    try:
        # orjson alone refuses numbers that overflow, and jiter alone refuses duplicate keys.
        orjson.loads(raw)
        body = jiter.from_json(raw, allow_inf_nan=False, catch_duplicate_keys=True, cache_mode="keys")
    except ValueError as error:
        raise InputError(f"The request body is not strict UTF-8 JSON: {_without_key(str(error))}.") from None
    if not isinstance(body, dict):
        raise InputError("The request body must be a JSON object.")
    return body


def inflate(raw: bytes, content_encoding: str | None, limit: int = MAX_BYTES) -> bytes:
    """Undo a `content-encoding`, to at most `limit` bytes."""
    encoding = (content_encoding or "identity").strip().lower()
    if encoding == "identity":
        return raw
    if encoding not in ("gzip", "x-gzip", "deflate"):
        raise UnsupportedEncoding("The request's content-encoding must be gzip, deflate or identity.")
    inflater = zlib.decompressobj(zlib.MAX_WBITS | 32)
    try:
        inflated = inflater.decompress(raw, limit + 1)
    except zlib.error as error:
        raise InputError(f"The request body is not valid {encoding}: {error}.") from None
    if len(inflated) > limit:
        raise TooLarge(f"The request body inflates to more than {limit:,} bytes.")
    if not inflater.eof or inflater.unused_data:
        raise InputError(f"The request body is not one whole {encoding} stream.")
    return inflated


def dump(value: object) -> bytes:
    """Compact UTF-8 JSON. Unlike orjson, this writes whole numbers of any size."""
    return pydantic_core.to_json(value)


def _without_key(message: str) -> str:
    """The parser quotes a duplicate key, which may be personal data."""
    return "duplicate key at " + message.rpartition(" at ")[2] if "duplicate key" in message else message
