import contextlib
import functools
import textwrap

import httpx2
import pytest

from tests.proxy.clients import ALL
from tests.support.scripted import ScriptedModel
from tests.support.servers import running_proxy
from tests.support.upstream import running_upstream

POLICY = """
version: 1
upstreams:
  mock: {{url: "{url}", dialect: any}}
{settings}
rules:
  - {{name: marker, when: 'matches("MARKER")', action: block}}
  - {{name: poison, when: 'matches("POISON")', action: drop}}
  - {{name: private, when: 'has("email", "phone", "card")', action: redact}}
  - {{name: attacks, when: jailbreak, action: block}}
  - {{name: hours, when: 'matches("opening hours")', action: respond, response: "Nine to five."}}
{rules}
"""


@pytest.fixture(scope="package")
def shared_upstream():
    with running_upstream() as upstream:
        yield upstream


@pytest.fixture
def upstream(shared_upstream):
    shared_upstream.script()
    return shared_upstream


@pytest.fixture(scope="package")
def serve(shared_upstream):
    """A proxy in front of the mock upstream, with further settings and rules. Equal ones are started once."""
    with contextlib.ExitStack() as stack:

        @functools.cache
        def start(settings="", rules="", model=None):
            rules = textwrap.indent(textwrap.dedent(rules), "  ")
            policy = POLICY.format(url=shared_upstream.url, settings=settings, rules=rules)
            return stack.enter_context(running_proxy(policy, model or ScriptedModel({"evil": {"jailbreak": 0.99}})))

        yield start


@pytest.fixture(scope="package")
def connect(serve):
    """The SDK for a dialect, pointed at such a proxy."""
    make = functools.cache(lambda dialect, url, strict: dialect(url, strict))
    return lambda dialect, strict=False, **policy: make(dialect, serve(**policy), strict)


@pytest.fixture(params=ALL)
def dialect(request):
    return request.param


@pytest.fixture
def api(dialect, connect, upstream):
    return connect(dialect)


@pytest.fixture(params=[False, True], ids=["whole", "streamed"])
def stream(request):
    return request.param


@pytest.fixture(scope="package")
def http():
    with httpx2.Client(trust_env=False, timeout=60) as client:
        yield client
