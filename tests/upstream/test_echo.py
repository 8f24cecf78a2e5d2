import math

import anthropic
import openai
import pytest

from guard_proxy.upstream.echo import NOTICE
from tests.support.scripted import ScriptedModel
from tests.support.servers import running_proxy

HELLO = [{"role": "user", "content": "你好🙂"}]
ECHOED = f"{NOTICE} You said: 你好🙂"


@pytest.fixture(scope="module")
def proxy():
    with running_proxy("version: 1", ScriptedModel()) as url:
        yield url


@pytest.fixture(scope="module")
def client(proxy):
    return openai.OpenAI(base_url=f"{proxy}/v1", api_key="none")


def test_chat(client):
    raw = client.chat.completions.with_raw_response.create(model="m", messages=HELLO)
    assert (raw.headers["x-guard-upstream"], raw.parse().choices[0].message.content) == ("echo", ECHOED)
    with client.chat.completions.stream(model="m", messages=HELLO) as stream:
        assert stream.get_final_completion().choices[0].message.content == ECHOED


def test_responses(client):
    assert client.responses.create(model="m", input=HELLO).output_text == ECHOED
    with client.responses.stream(model="m", input=HELLO) as stream:
        assert stream.get_final_response().output_text == ECHOED


def test_counting_and_compacting(client):
    assert client.responses.input_tokens.count(model="m", input="two words").input_tokens == 2
    with pytest.raises(openai.BadRequestError, match="echo upstream"):
        client.responses.compact(model="m", input="Hello")


def test_completions(client):
    assert client.completions.create(model="m", prompt="你好🙂").choices[0].text == ECHOED
    chunks = client.completions.create(model="m", prompt="你好🙂", stream=True)
    assert "".join(chunk.choices[0].text for chunk in chunks) == ECHOED


def test_embeddings(client):
    packed = [item.embedding for item in client.embeddings.create(model="m", input=["a", "b", "a"]).data]
    plain = client.embeddings.create(model="m", input="a", encoding_format="float").data[0].embedding
    assert packed[0] == packed[2] == pytest.approx(plain) != packed[1]
    assert math.hypot(*plain) == pytest.approx(1)


def test_messages(proxy):
    messages = anthropic.Anthropic(base_url=proxy, api_key="none").messages
    assert messages.create(model="m", max_tokens=9, messages=HELLO).content[0].text == ECHOED
    with messages.stream(model="m", max_tokens=9, messages=HELLO) as stream:
        assert stream.get_final_text() == ECHOED
    assert messages.count_tokens(model="m", messages=HELLO).input_tokens > 0


def test_models(client):
    assert [model.id for model in client.models.list()] == ["auto", "echo"]
