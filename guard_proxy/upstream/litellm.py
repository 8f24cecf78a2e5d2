"""Reaching any provider that LiteLLM knows. LiteLLM does all the translating."""

import asyncio
import logging
import os
import warnings
from collections.abc import AsyncIterator, Mapping
from typing import Any

from pydantic_core import to_json

from guard_proxy.errors import PolicyError, needs_extra
from guard_proxy.policy.upstreams import UpstreamConfig
from guard_proxy.upstream.headers import bare_key
from guard_proxy.upstream.messages import Headers, UpstreamError, UpstreamReply, UpstreamRequest

# Left alone, importing LiteLLM fetches tables from the internet and reads any .env file that it finds.
_QUIET_IMPORT = {
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS": "True",
    "LITELLM_MODE": "PRODUCTION",
}

_FUNCTIONS = {
    "chat": "acompletion",
    "responses": "aresponses",
    "messages": "anthropic_messages",
    "completions": "atext_completion",
    "embeddings": "aembedding",
}

# LiteLLM takes a request's fields and its own settings (api_base, api_key, mock_response) as one set of keywords.
# So only the fields that the APIs define are passed: a client must not choose where our key is sent.
_FIELDS = frozenset(
    """
    audio background best_of cache_control container context_management conversation dimensions echo encoding_format
    frequency_penalty function_call functions include input instructions logit_bias logprobs max_completion_tokens
    max_output_tokens max_tokens max_tool_calls messages modalities n output_config parallel_tool_calls prediction
    presence_penalty previous_response_id prompt prompt_cache_key prompt_cache_retention reasoning reasoning_effort
    response_format safety_identifier seed service_tier stop stop_sequences store stream stream_options suffix system
    temperature text thinking tool_choice tools top_k top_logprobs top_p truncation user verbosity web_search_options
    """.split()  # noqa: SIM905
)


class LiteLLMUpstream:
    def __init__(self, name: str, config: UpstreamConfig) -> None:
        for variable, value in _QUIET_IMPORT.items():
            os.environ.setdefault(variable, value)
        try:
            import litellm
        except ImportError as error:
            raise PolicyError(needs_extra(f'upstream "{name}"', "litellm")) from error
        litellm.suppress_debug_info = True
        # What LiteLLM logs, and what pydantic warns of in its objects, can quote prompts and replies.
        warnings.filterwarnings("ignore", category=UserWarning, module="pydantic")
        if "LITELLM_LOG" not in os.environ:
            logging.getLogger("LiteLLM").setLevel(logging.CRITICAL)
        try:
            provider: Any = config.params.get("custom_llm_provider")
            litellm.get_llm_provider(config.litellm or "", provider, config.url)
        except litellm.exceptions.BadRequestError as error:
            problem = f'LiteLLM knows no provider for "{config.litellm}"; write it as provider/model'
            raise PolicyError(f'upstream "{name}": {problem}') from error
        self._litellm = litellm
        self._name = name
        self._config = config

    async def send(self, request: UpstreamRequest, credentials: Headers) -> UpstreamReply:
        function = _FUNCTIONS.get(request.dialect.name)
        if function is None:
            message = f'upstream "{self._name}" is reached through LiteLLM, which does not serve {request.path} here'
            return self._error_reply(request, 400, message, {})
        try:
            async with asyncio.timeout(self._config.timeout):
                result = await getattr(self._litellm, function)(**self._arguments(request, credentials))
        except (TimeoutError, self._litellm.exceptions.Timeout) as error:
            raise UpstreamError(504, f'upstream "{self._name}" timed out', self._name) from error
        except Exception as error:  # LiteLLM's errors share no base class.
            # It reports a malformed request with Python's own errors, which have no status.
            status = getattr(error, "status_code", 400 if isinstance(error, TypeError | ValueError) else 502)
            headers = getattr(error, "litellm_response_headers", None) or {}
            return self._error_reply(request, status, str(getattr(error, "message", error)), headers)
        if not hasattr(result, "__aiter__"):
            return UpstreamReply.whole(self._name, to_json(result, by_alias=True))

        async def aclose() -> None:
            if hasattr(result, "aclose"):
                await result.aclose()

        headers = [("content-type", "text/event-stream; charset=utf-8"), ("cache-control", "no-cache")]
        return UpstreamReply(self._name, 200, headers, self._events(result, request.dialect.name), aclose)

    def _arguments(self, request: UpstreamRequest, credentials: Headers) -> dict[str, Any]:
        config = self._config
        headers = {name: value for name in ("traceparent", "anthropic-beta") if (value := request.headers.get(name))}
        headers |= {name: value.get_secret_value() for name, value in config.headers.items()}
        key = bare_key(credentials[0][1]) if credentials else config.api_key and config.api_key.get_secret_value()
        ours = {"model": config.litellm, "api_base": config.url, "api_key": key, "extra_headers": headers}
        return (
            {name: value for name, value in request.json.items() if name in _FIELDS}
            # The client and `fallback` do the retrying.
            | {"timeout": config.timeout, "max_retries": 0, "drop_params": True}
            | {name: value for name, value in ours.items() if value}
            | config.params
        )

    async def _events(self, stream: Any, dialect: str) -> AsyncIterator[bytes]:
        config, loop, events = self._config, asyncio.get_running_loop(), aiter(stream)
        room, end = config.max_reply_bytes, loop.time() + config.max_reply_seconds
        while True:
            try:
                async with asyncio.timeout_at(min(end, loop.time() + config.timeout)):
                    event = await anext(events)
            except StopAsyncIteration:
                break
            except Exception as error:  # LiteLLM's errors share no base class.
                cause = "timed out" if isinstance(error, TimeoutError) else "broke off before its reply was complete"
                raise UpstreamError(502, f'upstream "{self._name}" {cause}', self._name) from error
            chunk = event if isinstance(event, bytes) else _frame(event, named=dialect == "responses")
            room -= len(chunk)
            if room < 0:
                raise UpstreamError(502, f'the reply of upstream "{self._name}" passed max_reply_bytes', self._name)
            yield chunk
        if dialect in ("chat", "completions"):
            yield b"data: [DONE]\n\n"

    def _error_reply(
        self, request: UpstreamRequest, status: int, message: str, headers: Mapping[str, str]
    ) -> UpstreamReply:
        retry = [(name, headers[name]) for name in ("retry-after", "retry-after-ms") if name in headers]
        body = to_json(request.dialect.error(status, message, "upstream_error"))
        return UpstreamReply.whole(self._name, body, status, [("content-type", "application/json"), *retry])


def _frame(event: Any, named: bool) -> bytes:
    fields = event.model_dump(mode="json", exclude_none=True, by_alias=True, warnings=False)
    return (f"event: {fields['type']}\n".encode() if named else b"") + b"data: " + to_json(fields) + b"\n\n"
