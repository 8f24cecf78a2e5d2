"""What each key of a request holds. The dialects share their vocabulary, and compatible servers mix it."""

from typing import Literal

Holds = Literal["prose", "text", "tag", "name", "data", "file", "unreadable"]

UNREADABLE = {
    "image_url": "image",
    "input_audio": "audio",
    "audio": "audio",
    "audio_url": "audio",
    "video_url": "video",
    "file_id": "file id",
    "file_ids": "file id",
    "file_url": "file URL",
    "vector_store_ids": "vector store",
    "encrypted_content": "encrypted content",
    "encrypted_stdout": "encrypted content",
}


def _keys(holds: Holds, keys: str) -> dict[str, Holds]:
    return dict.fromkeys(keys.split(), holds)


FIELDS: dict[str, Holds] = {
    **_keys("prose", "content text output refusal"),
    **_keys(
        "text",
        "action actions annotations arguments citations code context custom description error file filename format "
        "function function_call input instructions json_schema messages operation outputs prompt queries reason "
        "result results source stderr stdout suffix summary system thinking title tool_calls tools url",
    ),
    # A tag is skipped only if it is one word. With a space in it, it is text like any other.
    **_keys(
        "tag",
        "type role id call_id tool_call_id tool_use_id item_id approval_request_id container_id caller_id tool_id "
        "status phase detail media_type ttl mode signature thought_signature fingerprint encrypted_index error_code "
        "execution syntax page_age retrieved_at file_type output_format quality size background",
    ),
    **_keys("name", "name namespace server_label server_name tool_name"),
    **_keys("data", "parameters input_schema output_schema schema input_examples attributes env"),
    **_keys("file", "file_data"),
    **_keys("unreadable", " ".join(UNREADABLE)),
}

CONNECTION = frozenset({"authorization", "authorization_token", "headers", "domain_secrets", "server_url"})
"""In a tool's definition: how the upstream reaches the tool. The model never sees it, and masking it breaks the tool."""
