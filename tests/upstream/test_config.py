import pytest

from guard_proxy.errors import PolicyError
from guard_proxy.policy.load import parse_policy


@pytest.mark.parametrize(
    ("section", "cause"),
    [
        ("upstreams: {a: {model: m}}", "needs `url` or `litellm`"),
        ("upstreams: {a: {url: 'localhost:11434/v1'}}", "starts with http://"),
        ("upstreams: {a: {url: 'http://localhost:port/v1'}}", "[Pp]ort"),
        ("upstreams: {a: {url: 'http://ana:hunter2@localhost/v1'}}", "not in the URL"),
        ("upstreams: {a: {litellm: openai/m, model: m}}", "already names the model"),
        ("upstreams: {a: {url: 'http://localhost', params: {x: 1}}}", "no `litellm`"),
        ('upstreams: {a: {url: "http://localhost", headers: {x: "hunter2\\r\\ny: z"}}}', "line breaks"),
        ("upstreams: {a: {url: 'http://localhost', fallback: [b]}}", '"b"'),
        ("keys: {a: {admin: true}}", "either `key` or `sha256`"),
        ("keys: {a: {sha256: hunter2}}", "64 hex digits"),
        ("keys: {a: ' '}", "empty"),
        ("limits: {redis: 'hunter2@localhost:6379'}", "starts with redis://"),
        ("limits: {requests_per_minute: 0}", "0"),
    ],
)
def test_a_mistake_is_refused_at_load_without_showing_a_secret(section, cause):
    with pytest.raises(PolicyError, match=f"policy.yaml:2:.*{cause}") as caught:
        parse_policy(f"version: 1\n{section}")
    assert "hunter2" not in str(caught.value)


def test_secrets_are_not_in_a_policys_repr():
    policy = parse_policy("version: 1\nkeys: {a: hunter2}\nupstreams: {a: {url: 'http://localhost', api_key: hunter2}}")
    assert "hunter2" not in repr(policy)
