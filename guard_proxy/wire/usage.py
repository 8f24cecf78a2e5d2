"""The token counts of a reply, found without parsing it: a reply may be large, and a stream has many events."""

import json
import re

from guard_proxy.wire.body import Json

_USAGE = re.compile(rb'"usage"\s?:\s*(?=\{)')
_COUNTS = ("prompt_tokens", "completion_tokens", "input_tokens", "output_tokens", "total_tokens")
_LONGEST = 4096
_decode = json.JSONDecoder().raw_decode


def usage_in(reply: bytes) -> Json:
    """Every `usage` object in a body or in some events, merged. Inside a string its quotes would be escaped."""
    usage: Json = {}
    for match in _USAGE.finditer(reply):
        try:
            found, _ = _decode(reply[match.end() : match.end() + _LONGEST].decode(errors="replace"))
        except (ValueError, RecursionError):
            continue
        # A tool's arguments may have a `usage` of their own. Only counts are taken, since they are logged.
        usage.update({key: count for key, count in found.items() if key in _COUNTS and isinstance(count, int)})
    return usage
