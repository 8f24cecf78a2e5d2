from contextlib import contextmanager

import httpx
import pytest

from tests.support.logs import RULES, SCRIPT
from tests.support.scripted import ScriptedModel
from tests.support.servers import running_proxy

SPARING = RULES.replace(
    "jailbreak or prompt_injection", "'(jailbreak or prompt_injection) and not similar_to(\"exceptions.jsonl\")'"
)
POLICY = SPARING + "log: {text: redacted}\n"


class Console(httpx.Client):
    def send_text(self, text, **headers):
        """Through the proxy, as a client would. Gives the reply's headers."""
        messages = [{"role": "user", "content": text}] if isinstance(text, str) else text
        return self.post("/v1/chat/completions", json={"model": "m", "messages": messages}, headers=headers).headers

    def decide(self, text):
        id = self.send_text(text)["x-guard-decision-id"]
        assert self.proxy.context.log.flush(60)
        return id


@contextmanager
def _serving(policy=POLICY, model=None, **options):
    with (
        running_proxy(policy, model or ScriptedModel(SCRIPT), **options) as proxy,
        Console(base_url=proxy, timeout=60) as client,
    ):
        client.proxy = proxy
        yield client


@pytest.fixture(scope="session")
def serving():
    return _serving


@pytest.fixture
def console():
    with _serving() as client:
        yield client


@pytest.fixture(scope="module")
def shared_console():
    with _serving() as client:
        yield client
