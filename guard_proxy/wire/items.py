"""The items of OpenAI's Responses, which make up both a request's `input` and a reply's `output`."""

from guard_proxy.wire.body import Json
from guard_proxy.wire.parsed import Path
from guard_proxy.wire.parts import reasoning
from guard_proxy.wire.reader import Reader, tool_name

_RESULTS = ("output", "outputs", "results", "result", "error", "pending_safety_checks")
"""What a tool that the upstream runs has added to the assistant's call."""


def read_item(reader: Reader, item: Json, path: Path) -> None:
    kind = item.get("type")
    if not isinstance(kind, str) or kind == "message":
        kind = "item_reference" if item.keys() <= {"id", "type"} and kind != "message" else "message"
    if kind == "message":
        reader.message(item, path)
    elif kind == "item_reference":
        reader.unreadable(path, "stored upstream")
        reader.fields(item, path, reader.passage("user", path))
    elif kind in ("reasoning", "compaction", "program"):
        reasoning(reader, item, path, reader.passage("assistant", path))
    elif kind.endswith("_call") or kind == "mcp_approval_request":
        _read_call(reader, item, path)
    elif kind.endswith("_output") or kind == "mcp_list_tools":
        reader.fields(item, path, reader.passage("tool", path), skip=("acknowledged_safety_checks",))
        where = (*path, "acknowledged_safety_checks")
        reader.walk(item.get("acknowledged_safety_checks"), where, reader.passage("user", where))
    elif kind == "agent_message":
        reader.fields(item, path, reader.passage("assistant", path))
    else:
        reader.walk(item, path, reader.passage("system" if kind == "current_time_reminder" else "user", path))


def _read_call(reader: Reader, item: Json, path: Path) -> None:
    if "arguments" in item:
        reader.call(item, path, "arguments", skip=_RESULTS)
    else:
        reader.fields(item, path, reader.passage("assistant", path, tool=tool_name(item)), skip=_RESULTS)
    results = {key: item[key] for key in _RESULTS if item.get(key)}
    if item["type"] == "image_generation_call" and results.pop("result", None):
        reader.unreadable(path, "image")
    if results:
        reader.fields(results, path, reader.passage("tool", path))
