"""The real SDK, a real socket, and the built-in upstream that says back what it was sent."""

import openai
import pytest

from tests.entities.samples import API_KEY
from tests.support.scripted import ScriptedModel
from tests.support.servers import running_proxy

POLICY = """
version: 1
rules:
  - {name: private, when: has(), action: redact}
  - {name: no-cards, when: has("card"), action: block, stage: output}
"""


@pytest.fixture(scope="module")
def served():
    with (
        running_proxy(POLICY, model=ScriptedModel()) as url,
        openai.OpenAI(base_url=f"{url}/v1", api_key="none") as client,
    ):
        yield client


def ask(client, text, **more):
    return client.chat.completions.create(model="auto", messages=[{"role": "user", "content": text}], **more)


def test_what_was_redacted_comes_back(served):
    text = f"🙂 call 202-555-0143, or ana@example.com\nKEY={API_KEY}"
    raw = served.chat.completions.with_raw_response.create(model="auto", messages=[{"role": "user", "content": text}])
    assert raw.headers["x-guard-action"] == "redact"
    assert text in raw.parse().choices[0].message.content
    assert text in "".join(chunk.choices[0].delta.content or "" for chunk in ask(served, text, stream=True))


def test_a_restored_value_is_still_subject_to_output_rules(served):
    chunks = [chunk.choices[0] for chunk in ask(served, "Mine is 4111 1111 1111 1111, thanks", stream=True)]
    assert chunks[-1].finish_reason == "content_filter"
    assert "4111" not in "".join(choice.delta.content or "" for choice in chunks)
