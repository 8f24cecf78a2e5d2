"""The content parts whose author or form is not that of the message around them.

Gateways take one API's parts in another's messages, so every chat dialect knows them all.
"""

from collections.abc import Mapping

from guard_proxy.wire.body import Json
from guard_proxy.wire.parsed import Path
from guard_proxy.wire.reader import Handler, Passage, Reader


def tool_result(reader: Reader, node: Json, path: Path, around: Passage) -> None:
    reader.fields(node, path, around if around.role == "tool" else reader.passage("tool", path))


def reasoning(reader: Reader, node: Json, path: Path, around: Passage) -> None:
    """Reasoning is signed only in the assistant's own turn: no one else escapes editing by claiming a signature."""
    seals = ("signature", "encrypted_content", "fingerprint")
    signed = around.role == "assistant" and (node["type"] == "compaction" or any(map(node.get, seals)))
    reader.bound |= signed
    reader.fields(node, path, reader.passage(around.role, path, signed=signed))


def _encrypted(reader: Reader, node: Json, path: Path, around: Passage) -> None:
    reader.bound = True
    reader.unreadable(path, "encrypted content")
    reader.fields(node, path, around, skip=("data",))


def _tool_use(reader: Reader, node: Json, path: Path, around: Passage) -> None:
    """Fewer rules read the assistant, so no one else's text becomes the assistant's by claiming to be a call."""
    if around.role == "assistant":
        reader.call(node, path, "input")
    else:
        reader.data(node.get("input"), (*path, "input"), around)
        reader.fields(node, path, around, skip=("input",))


def _image(reader: Reader, node: Json, path: Path, around: Passage) -> None:
    reader.unreadable(path, "image")
    reader.fields(node, path, around, skip=("source", "image_url", "file_id", "url", "data", "mimeType"))


def _document(reader: Reader, node: Json, path: Path, around: Passage) -> None:
    """A document has a passage of its own, so that traits are read from what the person asked."""
    passage = around if around.role == "tool" else reader.passage(around.role, path)
    source = node.get("source")
    if not isinstance(source, dict) or source.get("type") not in ("url", "text"):
        reader.fields(node, path, passage)
        return
    reader.fields(node, path, passage, skip=("source",))
    if source["type"] == "url":
        reader.unreadable(path, "file URL")
    reader.walk(source.get("data"), (*path, "source", "data"), passage, "part")
    reader.fields(source, (*path, "source"), passage, skip=("url", "data"))


def _base64(reader: Reader, node: Json, path: Path, around: Passage) -> None:
    encoded = isinstance(node.get("data"), str)
    if encoded:
        reader.file(node["data"], (*path, "data"), around)
    reader.fields(node, path, around, skip=("data",) if encoded else ())


def _tool_change(reader: Reader, node: Json, path: Path, around: Passage) -> None:
    """A tool's result does not become the operator's, nor does a part that a lax upstream would take for text."""
    if around.role != "tool" and not isinstance(node.get("text"), str):
        around = reader.passage("system", path)
        around.defines_tools = True
    reader.fields(node, path, around)


_HANDLERS: Mapping[str, Handler] = {
    **dict.fromkeys(("tool_result", "mcp_tool_listing"), tool_result),
    **dict.fromkeys(("tool_use", "server_tool_use", "mcp_tool_use"), _tool_use),
    **dict.fromkeys(("thinking", "compaction", "reasoning.text"), reasoning),
    **dict.fromkeys(("redacted_thinking", "reasoning.encrypted"), _encrypted),
    **dict.fromkeys(("document", "search_result"), _document),
    **dict.fromkeys(("tool_addition", "additional_tools", "configuration_update"), _tool_change),
    "image": _image,
    "base64": _base64,
}


def handler_for(kind: str) -> Handler | None:
    return tool_result if kind.endswith("_tool_result") else _HANDLERS.get(kind)
