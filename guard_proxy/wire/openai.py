"""What OpenAI's dialects have in common."""

from typing import Literal

from guard_proxy.wire.body import Json
from guard_proxy.wire.fields import words

SETTINGS = words(
    "model stream stream_options temperature top_p n stop seed max_tokens max_completion_tokens max_output_tokens "
    "presence_penalty frequency_penalty logit_bias logprobs top_logprobs user metadata safety_identifier store "
    "prompt_cache_key prompt_cache_retention prompt_cache_options service_tier tool_choice function_call reasoning "
    "parallel_tool_calls reasoning_effort verbosity modalities audio include truncation background max_tool_calls "
    "context_management moderation echo best_of encoding_format dimensions cache_control thinking access_programs "
    "background_options storage_routing image input_type truncate provider keep_alive models route transforms"
)

_KINDS = {401: "authentication_error", 403: "permission_error", 429: "rate_limit_error"}


class OpenAIDialect:
    api: Literal["openai", "anthropic"] = "openai"

    def error(self, status: int, message: str, code: str) -> Json:
        kind = _KINDS.get(status, "server_error" if status >= 500 else "invalid_request_error")
        return {"error": {"message": message, "type": kind, "param": None, "code": code}}
