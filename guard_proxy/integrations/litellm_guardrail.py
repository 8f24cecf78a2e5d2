"""A guardrail that runs inside the LiteLLM proxy. Unlike the HTTP one, it can restore what it has redacted."""

from collections.abc import AsyncGenerator, AsyncIterator, Callable, Mapping
from dataclasses import replace
from typing import Any, Literal
from weakref import WeakKeyDictionary

from litellm.exceptions import GuardrailRaisedException, ModifyResponseException
from litellm.integrations.custom_guardrail import CustomGuardrail
from litellm.types.guardrails import GuardrailEventHooks
from litellm.types.llms.openai import GenericEvent
from litellm.types.utils import GenericGuardrailAPIInputs, ModelResponseStream, TextCompletionResponse
from pydantic import BaseModel
from pydantic_core import to_jsonable_python

from guard_proxy.errors import InputError, ModelUnavailable
from guard_proxy.guard import Guard
from guard_proxy.policy.decision import Decision
from guard_proxy.replies import ReplyBlocked, ReplyScreen
from guard_proxy.server.proxy_exchange import block_message
from guard_proxy.server.proxy_relay import Relay
from guard_proxy.server.refusal import refusal_of
from guard_proxy.server.sidecar.litellm_inputs import Inputs, Unwritable, View
from guard_proxy.text.segment import Submission
from guard_proxy.upstream.messages import UpstreamReply
from guard_proxy.wire import sse
from guard_proxy.wire.body import Json
from guard_proxy.wire.dialect import Dialect
from guard_proxy.wire.dialects import DIALECTS

_CALLS: Mapping[str, tuple[Dialect, Callable[..., Any] | None]] = {
    "acompletion": (DIALECTS["/v1/chat/completions"], ModelResponseStream),
    "atext_completion": (DIALECTS["/v1/completions"], TextCompletionResponse),
    "aresponses": (DIALECTS["/v1/responses"], GenericEvent),
    "anthropic_messages": (DIALECTS["/v1/messages"], None),
}
"""By LiteLLM's call type: the dialect, and the class of its events where they are not bytes."""


class GuardProxyGuardrail(CustomGuardrail):
    """`policy` is a file; without one, the default policy applies."""

    def __init__(self, policy: str | None = None, **settings: Any) -> None:
        hooks = [GuardrailEventHooks.pre_call, GuardrailEventHooks.post_call]
        # Told that we edit replies, LiteLLM hands us every stream, where it would otherwise buffer some itself.
        settings["mask_response_content"] = True
        super().__init__(supported_event_hooks=hooks, **settings)
        self._guard = Guard.from_policy(policy)
        # Not in the request's metadata, which LiteLLM logs. It makes one logging object for each request.
        self._decisions: WeakKeyDictionary[object, Decision] = WeakKeyDictionary()

    async def apply_guardrail(
        self,
        inputs: GenericGuardrailAPIInputs,
        request_data: Json,
        input_type: Literal["request", "response"],
        logging_obj: Any = None,
    ) -> GenericGuardrailAPIInputs:
        given = Inputs(input_type=input_type, **to_jsonable_python(inputs))
        try:
            if input_type == "request":
                changed: Any = await self._request(given, request_data, logging_obj)
            else:
                changed = await self._reply(given, request_data, logging_obj)
        except (ReplyBlocked, Unwritable) as block:
            raise self._blocked(str(block), request_data) from None
        except (InputError, ModelUnavailable) as error:
            refusal = refusal_of(error)
            raise self._refused(refusal.message, refusal.status) from None
        return inputs | changed  # type: ignore[no-any-return]

    async def async_post_call_streaming_iterator_hook(
        self, user_api_key_dict: Any, response: Any, request_data: Json
    ) -> AsyncGenerator[object, None]:
        logging_obj = request_data.get("litellm_logging_obj")
        decision = await self._decision(logging_obj)
        screen = ReplyScreen(self._guard, decision)
        stream = _CALLS.get(_call_type(logging_obj))
        if stream is None and screen.screens and not decision.shadow:
            raise self._refused("guard-proxy's output rules cannot read this endpoint's streams", 400)
        if stream is None or not screen.needed:
            async for item in response:
                yield item
            return
        dialect, event_class = stream
        reply = UpstreamReply("litellm", 200, [], _as_bytes(response, dialect), _nothing)
        async for block in Relay(self._guard, decision, dialect, request_data).stream(reply):
            if event_class is None:
                yield block
                continue
            for event in (sse.load(data) for _, data in sse.parse(block) if data and data != b"[DONE]"):
                if isinstance(event.get("error"), dict):
                    raise self._refused(event["error"]["message"], 502)
                yield event_class(**event)

    async def _request(self, given: Inputs, request_data: Json, logging_obj: Any) -> Json:
        view = View(given)
        embeds = _call_type(logging_obj) == "aembedding"
        decision = await self._guard.adecide(replace(view.submission, kind="embedding") if embeds else view.submission)
        self.add_standard_logging_guardrail_information_to_request_data(
            guardrail_provider="guard-proxy",
            guardrail_json_response=decision.headers(),
            request_data=request_data,
            guardrail_status="guardrail_intervened" if decision.blocked or decision.edits else "success",
            duration=decision.seconds,
        )
        if decision.blocked:
            raise self._blocked(block_message(decision), request_data)
        if decision.response is not None:
            raise self._answered(decision.response, request_data)
        if logging_obj is not None:
            self._decisions[logging_obj] = decision
        return view.rewritten(decision.edits) if decision.edits else {}

    async def _reply(self, given: Inputs, request_data: Json, logging_obj: Any) -> Json:
        screen = ReplyScreen(self._guard, await self._decision(logging_obj))
        if not screen.needed:
            return {}
        known = _CALLS.get(_call_type(logging_obj))
        is_json = bool(known and known[0].replies and known[0].replies.asks_for_json(request_data))
        changed: Json = {"texts": [await screen.whole(text, arguments=is_json) for text in given.texts or ()]}
        for call in given.tool_calls or ():
            if function := call.get("function"):
                function["arguments"] = await screen.whole(function["arguments"], function["name"], arguments=True)
            elif custom := call.get("custom"):
                custom["input"] = await screen.whole(custom["input"], custom["name"])
        return changed | ({"tool_calls": given.tool_calls} if given.tool_calls else {})

    async def _decision(self, logging_obj: Any) -> Decision:
        """That on the request. A guardrail that runs only after the call has none, so an empty request stands in."""
        known = None if logging_obj is None else self._decisions.get(logging_obj)
        return known or await self._guard.adecide(Submission(()))

    def _blocked(self, message: str, request_data: Json) -> Exception:
        if self._guard.policy.block_style == "reply":
            return self._answered(message, request_data)
        return self._refused(message, 400, blocked=True)

    def _answered(self, text: str, request_data: Json) -> Exception:
        return ModifyResponseException(text, request_data.get("model", ""), request_data, self.guardrail_name)

    def _refused(self, message: str, status: int, blocked: bool = False) -> Exception:
        return GuardrailRaisedException(self.guardrail_name, message, False, status, blocked)


def _call_type(logging_obj: Any) -> str:
    return str(getattr(logging_obj, "call_type", ""))


async def _as_bytes(items: AsyncIterator[Any], dialect: Dialect) -> AsyncIterator[bytes]:
    async for item in items:
        if isinstance(item, str | bytes):
            yield item.encode() if isinstance(item, str) else item
        else:
            data = item.model_dump(mode="json", exclude_none=True) if isinstance(item, BaseModel) else item
            yield sse.event(data, data.get("type", ""))
    if dialect.name in ("chat", "completions"):
        # LiteLLM adds this only after its hooks.
        yield sse.DONE


async def _nothing() -> None:
    """LiteLLM closes its own stream."""
