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
    reader.call(node, path, "input")


def _image(reader: Reader, node: Json, path: Path, around: Passage) -> None:
    reader.unreadable(path, "image")
    reader.fields(node, path, around, skip=("source", "image_url", "file_id", "data", "mimeType"))


def _document(reader: Reader, node: Json, path: Path, around: Passage) -> None:
    """A document has a passage of its own, so that traits are read from what the person asked."""
    passage = around if around.role == "tool" else reader.passage(around.role, path)
    source = node.get("source")
    if not isinstance(source, dict):
        reader.fields(node, path, passage)
        return
    reader.fields(node, path, passage, skip=("source",))
    path, content = (*path, "source"), source.get("data")
    if source.get("type") == "url":
        reader.unreadable(path, "file URL")
        reader.fields(source, path, passage, skip=("url",))
    elif isinstance(content, str):
        if source.get("type") == "base64":
            reader.file(content, (*path, "data"), passage)
        else:
            passage.add((*path, "data"), content, "part")
        reader.fields(source, path, passage, skip=("data",))
    else:
        reader.fields(source, path, passage)


PARTS: Mapping[str, Handler] = {
    "tool_result": tool_result,
    **dict.fromkeys(("tool_use", "server_tool_use", "mcp_tool_use"), _tool_use),
    **dict.fromkeys(("thinking", "compaction", "reasoning.text"), reasoning),
    **dict.fromkeys(("redacted_thinking", "reasoning.encrypted"), _encrypted),
    **dict.fromkeys(("document", "search_result"), _document),
    "image": _image,
}
