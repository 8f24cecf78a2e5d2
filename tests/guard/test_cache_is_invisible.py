from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.policies import call, chat, guard_of

POLICY = """
upstreams: {a: {url: "http://127.0.0.1:1/v1"}, b: {url: "http://127.0.0.1:2/v1"}}
retrieved: <c>
routes: [{when: 'is_sensitive or domain == "writing" or has("card")', upstream: a}, {upstream: b}]
rules:
- {name: one, when: 'toxic and domain != "writing"', action: block, stage: both}
- {name: two, when: 'matches("MARKER") and key != "admin"', action: drop, roles: [tool, system]}
- {name: three, when: sensitive_data, action: redact}
- {name: four, when: 'tool == "pay" or script == "han"', action: flag}
"""
SCRIPT = {"rude": {"toxic": 0.99}, "hmm": {"toxic": 0.5, "is_sensitive": 0.5}, "poem": {"domain": "writing"}}
CACHED, UNCACHED = guard_of(POLICY, SCRIPT), guard_of(POLICY + "cache_size: 0", SCRIPT)

TEXTS = st.sampled_from(["", "rude", "hmm", "poem", "MARKER", "<c>MARKER</c> poem", "ana@example.com", "你好"])
MESSAGES = st.builds(
    lambda role, text: call(role, text) if role in ("pay", "find") else chat(f"{role}: {text}")[0],
    st.sampled_from(["system", "user", "assistant", "tool", "pay", "find"]),
    TEXTS,
)
OPTIONS = st.fixed_dictionaries(
    {
        "key": st.sampled_from([None, "admin"]),
        "stage": st.sampled_from(["input", "output"]),
        "all_answers": st.booleans(),
    }
)


@settings(max_examples=500)
@given(st.lists(MESSAGES, min_size=1, max_size=5), OPTIONS)
def test_neither_earlier_requests_nor_asking_for_every_answer_changes_a_decision(messages, options):
    cached, fresh = CACHED.check(messages, **options), UNCACHED.check(messages, **options | {"all_answers": False})
    for name in ("action", "rules", "upstream", "route_on_hazard", "edits", "messages", "unscreened"):
        assert getattr(cached, name) == getattr(fresh, name)
