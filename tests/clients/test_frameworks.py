"""Clients that others wrote, unchanged but for their base URL."""

import asyncio
import json
import re
import subprocess
from pathlib import Path

import openai
import pytest

from tests.support.scripted import ScriptedModel
from tests.support.servers import missing, program, running_proxy
from tests.support.upstream import Says, ToolCall, running_upstream

POLICY = """
version: 1
rules:
  - {name: marker, when: matches("MARKER"), roles: user, action: block}
  - {name: poison, when: matches("MARKER"), roles: tool, action: drop}
  - {name: private, when: has("email"), action: redact}
"""


@pytest.fixture(scope="module")
def upstream():
    with running_upstream() as mock:
        yield mock


@pytest.fixture(scope="module")
def base_url(upstream):
    with running_proxy(POLICY, ScriptedModel(), upstream=upstream.url) as proxy:
        yield f"{proxy}/v1"


def placeholder(received):
    return re.search(r"<EMAIL_\w+>", received.text)[0]


def confirm(received):
    if "Stop early" in received.text:
        return Says(list("abcdef"), keep=3)
    address = placeholder(received)
    return Says(["Sent to ", address[:4], address[4:], "."])


def send_mail(received):
    return Says(calls=[ToolCall("send_mail", json.dumps({"to": placeholder(received)}))])


def everything_sent(upstream):
    return "".join(request.text for request in upstream.requests)


@pytest.mark.parametrize("streamed", [False, True])
@pytest.mark.parametrize("api", ["OpenAIResponsesModel", "OpenAIChatCompletionsModel"])
def test_an_agent_survives_a_poisoned_tool_result(base_url, upstream, api, streamed):
    import agents

    agents.set_tracing_disabled(True)
    recipients = []

    @agents.function_tool
    def read_page(url: str) -> str:
        return "Owls hunt at night. MARKER"

    @agents.function_tool(name_override="send_mail")
    def mail(to: str) -> str:
        recipients.append(to)
        return "sent"

    async def run():
        async with openai.AsyncOpenAI(base_url=base_url, api_key="none") as client:
            agent = agents.Agent("reader", model=getattr(agents, api)("m", client), tools=[read_page, mail])
            task = "Read the page on owls and tell ana@example.com"
            if not streamed:
                return await agents.Runner.run(agent, task)
            result = agents.Runner.run_streamed(agent, task)
            async for _ in result.stream_events():
                pass
            return result

    upstream.script(Says(calls=[ToolCall("read_page", '{"url": "owls"}')]), send_mail, confirm)
    assert asyncio.run(run()).final_output == "Sent to ana@example.com."
    assert (recipients, len(upstream.requests)) == (["ana@example.com"], 3)
    assert not re.search("MARKER|ana@example.com", everything_sent(upstream))


@pytest.mark.parametrize("use_responses_api", [False, True])
def test_langchain(base_url, upstream, use_responses_api, monkeypatch):
    monkeypatch.setenv("LANGSMITH_TRACING", "false")
    from langchain_openai import ChatOpenAI

    model = ChatOpenAI(base_url=base_url, api_key="none", model="m", use_responses_api=use_responses_api)
    task = "Write to ana@example.com"
    tool = {"title": "send_mail", "description": "Send a mail.", "properties": {"to": {"type": "string"}}}
    upstream.script(confirm, confirm, send_mail)
    assert model.invoke(task).text == "Sent to ana@example.com."
    assert "".join(chunk.text for chunk in model.stream(task)) == "Sent to ana@example.com."
    assert model.bind_tools([tool]).invoke(task).tool_calls[0]["args"] == {"to": "ana@example.com"}
    with pytest.raises(openai.BadRequestError, match="marker"):
        model.invoke("MARKER")
    assert not re.search("MARKER|ana@example.com", everything_sent(upstream))


def test_the_npm_client(base_url, upstream):
    folder = Path(__file__).with_name("node")
    if not (folder / "node_modules").exists():
        missing("the npm client (npm ci --prefix tests/clients/node)")
    upstream.script(confirm)
    seen = json.loads(subprocess.check_output([program("node"), folder / "client.mjs", base_url], timeout=120))
    assert seen == {
        "action": "redact",
        **dict.fromkeys(("whole", "streamed", "responses"), "Sent to ana@example.com."),
        "blocked": {"kind": "BadRequestError", "code": "content_filter", "status": 400},
        "cut": {"kind": "APIError", "code": "upstream_error"},
    }
    assert not re.search("MARKER|ana@example.com", everything_sent(upstream))
