"""A real language model behind a server that others wrote: SmolLM2 under `transformers serve`."""

import sys

import openai
import pytest
from huggingface_hub import snapshot_download

from tests.support.scripted import ScriptedModel
from tests.support.servers import free_port, running_process, running_proxy

POLICY = """
version: 1
upstreams:
  smol: {{url: "{url}", model: "{model}"}}
rules:
  - {{name: no-rome, when: matches("Rome"), action: block, stage: output}}
"""


@pytest.fixture(scope="module")
def llm():
    folder = snapshot_download("HuggingFaceTB/SmolLM2-135M-Instruct", allow_patterns=["*.json", "*.safetensors"])
    port = free_port()
    options = ["--host", "127.0.0.1", "--port", str(port), "--device", "cpu", "--dtype", "float32"]
    command = [sys.executable, "-m", "transformers.cli.transformers", "serve", folder, *options]
    with running_process(command, port, {"HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_UPDATE_CHECK": "1"}):
        yield {"url": f"http://127.0.0.1:{port}/v1", "model": folder}


def ask(base_url, country, model="auto", **options):
    messages = [{"role": "user", "content": f"What is the capital of {country}?"}]
    completions = openai.OpenAI(base_url=base_url, api_key="none").chat.completions
    return completions.create(model=model, messages=messages, max_tokens=10, temperature=0, **options)


def test_replies_arrive_as_they_would_directly_until_a_rule_fires(llm):
    direct = ask(llm["url"], "France", llm["model"]).choices[0].message.content
    assert "Paris" in direct
    with running_proxy(POLICY.format(**llm), ScriptedModel()) as proxy:
        assert ask(f"{proxy}/v1", "France").choices[0].message.content == direct
        streams = {country: list(ask(f"{proxy}/v1", country, stream=True)) for country in ("France", "Italy")}
    choices = {country: [choice for chunk in chunks for choice in chunk.choices] for country, chunks in streams.items()}
    assert "".join(choice.delta.content or "" for choice in choices["France"]) == direct
    assert "Rome" not in "".join(choice.delta.content or "" for choice in choices["Italy"])
    assert choices["Italy"][-1].finish_reason == "content_filter"
