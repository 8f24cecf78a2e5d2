"""What each key of a request holds. The dialects share their vocabulary, and compatible servers mix it."""

from typing import Literal

Holds = Literal["prose", "text", "tag", "name", "data", "file", "copy", "unreadable"]

UNREADABLE = {
    "image_url": "image",
    "input_audio": "audio",
    "audio": "audio",
    "audio_url": "audio",
    "video_url": "video",
    "video_id": "video",
    "buffer_id": "buffer",
    "skill_id": "skill",
    "file_id": "file id",
    "file_ids": "file id",
    "file_url": "file URL",
    "document_url": "file URL",
    "vector_store_ids": "vector store",
    "encrypted_content": "encrypted content",
    "encrypted_stdout": "encrypted content",
}


def words(names: str) -> frozenset[str]:
    return frozenset(names.split())


def _keys(holds: Holds, keys: str) -> dict[str, Holds]:
    return dict.fromkeys(words(keys), holds)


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
        "type id call_id tool_call_id tool_use_id item_id approval_request_id container_id caller_id tool_id "
        "status phase detail media_type ttl mode signature thought_signature fingerprint encrypted_index error_code "
        "execution syntax page_age retrieved_at file_type output_format quality size background created_by stop_reason "
        "effort verbosity scope clear_at oversized_image button allowed_callers thought_signatures",
    ),
    # A chat template prints a role that it does not know, so that is a name too.
    **_keys("name", "role name namespace server_label server_name tool_name toolset_name mcp_server_name"),
    **_keys("data", "parameters input_schema output_schema schema input_examples attributes env"),
    # Clients send back the log-probabilities of a past reply, which no model reads.
    **_keys("copy", "logprobs"),
    **_keys("file", "file_data"),
    **_keys("unreadable", " ".join(UNREADABLE)),
}

CONNECTION = frozenset({"authorization", "authorization_token", "headers", "domain_secrets", "server_url"})
"""How the upstream reaches a tool that a request defines. The model never sees it, and masking it breaks the tool."""
