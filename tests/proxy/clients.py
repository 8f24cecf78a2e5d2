"""The real SDKs, one dialect each, behind one interface, so that one test holds them all to the same contract."""

import json
from dataclasses import dataclass, field

import anthropic
import openai

STATUS_ERRORS = (openai.APIStatusError, anthropic.APIStatusError)
API_ERRORS = (openai.APIError, anthropic.APIError)
PIXEL = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="
IMAGE = object()


@dataclass
class Called:
    """A past call of the tool `lookup`, and its result."""

    arguments: str
    result: str


@dataclass
class Got:
    text: str = ""
    calls: list = field(default_factory=list)
    """The name and the decoded arguments of each."""
    thinking: str = ""
    filtered: bool = False
    headers: dict = field(default_factory=dict)
    seen: str = ""
    """Every copy of everything that the SDK gave us."""


def turns_of(prompt):
    """A prompt is a string, or a list of turns: Called, or a role and its content, which may be a list of parts."""
    return [("user", prompt)] if isinstance(prompt, str) else prompt


class Api:
    streams = converses = False

    def __init__(self, url, strict=False):
        self.url = url
        self.openai = openai.OpenAI(
            base_url=f"{url}/v1", api_key="k", max_retries=0, _strict_response_validation=strict
        )

    def ask(self, prompt, stream=False, **extra):
        raw = self.resource.with_raw_response.create(
            **self.body(prompt), **({"stream": True} if stream else {}), **extra
        )
        parsed = raw.parse()
        objects = list(parsed) if stream else [parsed]
        got = self.from_stream(objects) if stream else self.from_whole(parsed)
        got.headers = raw.headers
        got.seen = json.dumps([each.model_dump(warnings=False) for each in objects], ensure_ascii=False)
        return got

    def content(self, content):
        return content if isinstance(content, str) else [self.image if p is IMAGE else self.part(p) for p in content]

    def part(self, text):
        return {"type": "text", "text": text}

    def from_whole(self, reply):
        return Got()


class Chat(Api):
    path = "/v1/chat/completions"
    streams = converses = True
    resource = property(lambda self: self.openai.chat.completions)
    image = property(lambda self: {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{PIXEL}"}})
    tools = property(lambda self: [{"type": "function", "function": {"name": "lookup", "parameters": {}}}])

    def body(self, prompt):
        messages = []
        for turn in turns_of(prompt):
            if isinstance(turn, Called):
                call = {"id": "call_1", "type": "function", "function": {"name": "lookup", "arguments": turn.arguments}}
                messages.append({"role": "assistant", "content": None, "tool_calls": [call]})
                messages.append({"role": "tool", "tool_call_id": "call_1", "content": turn.result})
            else:
                messages.append({"role": turn[0], "content": self.content(turn[1])})
        return {"model": "auto", "messages": messages}

    def called(self, body):
        *_, call, result = body["messages"]
        return Called(call["tool_calls"][0]["function"]["arguments"], result["content"])

    def from_whole(self, reply):
        message, reason = reply.choices[0].message, reply.choices[0].finish_reason
        filtered = reason == "content_filter"
        calls = [(call.function.name, _decoded(call.function.arguments, filtered)) for call in message.tool_calls or ()]
        return Got(message.content or "", calls, getattr(message, "reasoning_content", ""), filtered)

    def from_stream(self, chunks):
        state = openai.lib.streaming.chat.ChatCompletionStreamState()
        for chunk in chunks:
            state.handle_chunk(chunk)
        assert state.current_completion_snapshot.choices[0].finish_reason
        return self.from_whole(state.current_completion_snapshot)


class Responses(Api):
    path = "/v1/responses"
    streams = converses = True
    resource = property(lambda self: self.openai.responses)
    image = property(lambda self: {"type": "input_image", "image_url": f"data:image/png;base64,{PIXEL}"})
    tools = property(lambda self: [{"type": "function", "name": "lookup", "parameters": {}, "strict": False}])

    def part(self, text):
        return {"type": "input_text", "text": text}

    def body(self, prompt):
        items = []
        for turn in turns_of(prompt):
            if isinstance(turn, Called):
                items.append(
                    {"type": "function_call", "call_id": "call_1", "name": "lookup", "arguments": turn.arguments}
                )
                items.append({"type": "function_call_output", "call_id": "call_1", "output": turn.result})
            else:
                items.append({"role": turn[0], "content": self.content(turn[1])})
        return {"model": "auto", "input": prompt if isinstance(prompt, str) else items}

    def called(self, body):
        return Called(body["input"][-2]["arguments"], body["input"][-1]["output"])

    def from_whole(self, reply):
        calls = [(item.name, json.loads(item.arguments)) for item in reply.output if item.type == "function_call"]
        thinking = "".join(item.summary[0].text for item in reply.output if item.type == "reasoning")
        filtered = reply.status == "incomplete" and reply.incomplete_details.reason == "content_filter"
        return Got(reply.output_text, calls, thinking, filtered)

    def from_stream(self, events):
        state = openai.lib.streaming.responses.ResponseStreamState(input_tools=openai.omit, text_format=openai.omit)
        for event in events:
            state.handle_event(event)
        assert [event.sequence_number for event in events] == list(range(len(events)))
        got = self.from_whole(events[-1].response)

        def joined(kind):
            return "".join(event.delta for event in events if event.type == f"response.{kind}.delta")

        assert got.text == joined("output_text")
        if not got.filtered:
            assert got.thinking == joined("reasoning_summary_text")
            assert "".join(getattr(item, "arguments", "") for item in events[-1].response.output) == joined(
                "function_call_arguments"
            )
        return got


class Messages(Api):
    path = "/v1/messages"
    streams = converses = True
    resource = property(lambda self: self.anthropic.messages)
    image = property(
        lambda self: {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": PIXEL}}
    )
    tools = property(lambda self: [{"name": "lookup", "input_schema": {"type": "object"}}])

    def __init__(self, url, strict=False):
        self.url = url
        self.anthropic = anthropic.Anthropic(
            base_url=url, api_key="k", max_retries=0, _strict_response_validation=strict
        )

    def body(self, prompt):
        body = {"model": "auto", "max_tokens": 100, "messages": []}
        for turn in turns_of(prompt):
            if isinstance(turn, Called):
                call = {"type": "tool_use", "id": "call_1", "name": "lookup", "input": json.loads(turn.arguments)}
                result = {"type": "tool_result", "tool_use_id": "call_1", "content": turn.result}
                body["messages"] += [{"role": "assistant", "content": [call]}, {"role": "user", "content": [result]}]
            elif turn[0] == "system":
                body["system"] = turn[1]
            else:
                body["messages"].append({"role": turn[0], "content": self.content(turn[1])})
        return body

    def called(self, body):
        *_, call, result = body["messages"]
        return Called(json.dumps(call["content"][0]["input"]), result["content"][0]["content"])

    def from_whole(self, reply):
        text, thinking = ("".join(getattr(block, key, "") for block in reply.content) for key in ("text", "thinking"))
        calls = [(block.name, block.input) for block in reply.content if block.type == "tool_use"]
        return Got(text, calls, thinking, reply.stop_reason == "refusal")

    def from_stream(self, events):
        kinds = [event.type for event in events]
        assert kinds[-1] == "message_stop"
        assert kinds.count("content_block_start") == kinds.count("content_block_stop")
        return self.from_whole(
            anthropic.lib.streaming.MessageStream(iter(events), anthropic.NOT_GIVEN).get_final_message()
        )


class CountTokens(Messages):
    path = "/v1/messages/count_tokens"
    streams = False

    def body(self, prompt):
        return {key: value for key, value in super().body(prompt).items() if key != "max_tokens"}

    def ask(self, prompt, stream=False, **extra):
        raw = self.anthropic.messages.with_raw_response.count_tokens(**self.body(prompt), **extra)
        assert raw.parse().input_tokens == 11
        return Got(headers=raw.headers)


class Completions(Api):
    path = "/v1/completions"
    streams = True
    resource = property(lambda self: self.openai.completions)

    def body(self, prompt):
        return {"model": "auto", "prompt": prompt}

    def from_whole(self, reply):
        return self.from_stream([reply])

    def from_stream(self, chunks):
        choices = [choice for chunk in chunks for choice in chunk.choices]
        assert choices[-1].finish_reason
        return Got("".join(choice.text for choice in choices), filtered=choices[-1].finish_reason == "content_filter")


class Embeddings(Api):
    path = "/v1/embeddings"
    resource = property(lambda self: self.openai.embeddings)

    def body(self, prompt):
        return {"model": "auto", "input": prompt}


def _decoded(arguments, filtered):
    return arguments if filtered else json.loads(arguments)


ALL = [Chat, Responses, Messages, Completions, Embeddings, CountTokens]
STREAMING = [api for api in ALL if api.streams]
CONVERSING = [api for api in ALL if api.converses]
CALLING = [api for api in CONVERSING if api.streams]
