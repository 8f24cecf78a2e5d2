import asyncio
import gc
import pickle
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from types import MappingProxyType

import pytest
from anthropic.types import TextBlock
from openai.types.chat import ChatCompletionMessage

from guard_proxy.errors import InputError, ModelUnavailable, Overloaded
from guard_proxy.guard import Guard
from guard_proxy.models.queue import Lane
from guard_proxy.policy.load import load_policy
from guard_proxy.questions.presets import BUILTIN
from guard_proxy.questions.reading import Reading
from guard_proxy.questions.types import Answer
from tests.support.policies import chat, guard_of, one_rule, policy_of
from tests.support.scripted import ScriptedModel

SCRIPT = {"evil": {"jailbreak": 0.99}, "poem": {"domain": "writing"}}
TEXTS = ["hi", "evil", "ana@example.com", "", "hi"]
ACTIONS = ["allow", "block", "redact", "allow", "allow"]


def default_guard(model=None):
    return Guard(load_policy(), model or ScriptedModel(SCRIPT))


class Failing(ScriptedModel):
    def __init__(self, result):
        super().__init__()
        self.result = result

    def read(self, segments, questions):
        return self.result(segments, questions) if self.result else super().read(segments, questions)


def raising(segments, questions):
    raise RuntimeError(segments[0].text)


class Gated(ScriptedModel):
    """Holds any text that begins with "slow" until the gate opens."""

    def __init__(self):
        super().__init__()
        self.gate = threading.Event()

    def read(self, segments, questions):
        if segments[0].text.startswith("slow"):
            assert self.gate.wait(30)
        return super().read(segments, questions)


def test_sync_async_and_batch_agree():
    async def concurrently(guard):
        return await asyncio.gather(*map(guard.acheck, TEXTS))

    one_by_one = [default_guard().check(text) for text in TEXTS]
    assert [decision.action for decision in one_by_one] == ACTIONS
    for decisions in (default_guard().check_batch(iter(TEXTS * 30))[-5:], asyncio.run(concurrently(default_guard()))):
        assert [(each.action, each.text) for each in decisions] == [(each.action, each.text) for each in one_by_one]


def test_threads_with_their_own_loops_share_one_guard():
    guard = guard_of(
        "cache_size: 16\n" + one_rule("has()", "redact") + "  - {name: j, when: jailbreak, action: block}", SCRIPT
    )

    def work(number):
        text = f"user{number % 40}@example.com" + " evil" * (number % 2)
        decision = asyncio.run(guard.acheck(text)) if number % 5 == 0 else guard.check(text)
        return (
            decision.blocked == number % 2
            and "@" not in decision.text
            and decision.vault.restore(decision.text) == text
        )

    with ThreadPoolExecutor(8) as pool:
        assert all(pool.map(work, range(800)))
    assert guard.stats.cache_hits + guard.stats.cache_misses == 800


def test_messages_come_back_as_they_would_be_forwarded_and_are_not_changed():
    messages = [*chat("user: I am ana@example.com"), ChatCompletionMessage(role="assistant", content="Hello.")]
    decision = default_guard().check(messages)
    assert messages[0]["content"] == "I am ana@example.com"
    assert decision.messages[0]["content"].startswith("I am <EMAIL_")
    assert decision.messages[1] == {"role": "assistant", "content": "Hello."}


@pytest.mark.parametrize("sequence", [list, tuple, iter])
@pytest.mark.parametrize("part", [dict, MappingProxyType, TextBlock.model_validate])
def test_whatever_an_sdk_would_send_as_content_is_screened(sequence, part):
    content = sequence([part({"type": "text", "text": "I am ana@example.com"})])
    (message,) = default_guard().check([{"role": "user", "content": content}]).messages
    assert message["content"][0]["text"].startswith("I am <EMAIL_")


@pytest.mark.parametrize(
    ("given", "options", "message"),
    [
        (b"hi", {}, "not bytes"),
        ({"role": "user", "content": "hi"}, {}, "not dict"),
        ("hi", {"role": "human"}, "role must be one of"),
        ("hi", {"stage": "both"}, "stage must be one of"),
        (chat("user: hi"), {"role": "tool"}, "carry their own"),
        (["hi"], {}, "list of objects"),
        ([{"role": "user", "content": b"hi"}], {}, "type bytes"),
        ("\ud800", {}, "lone surrogate"),
    ],
)
def test_bad_input_names_its_cause(given, options, message):
    with pytest.raises(InputError, match=message):
        default_guard().check(given, **options)


@pytest.mark.parametrize(
    "given", ["hi", "", chat("system: hi"), chat("tool: hi"), chat("user: a", "user: b", "tool: c")]
)
def test_all_answers_are_given_when_asked_for(given):
    guard = guard_of(one_rule("jailbreak"))
    guard.check(given)
    assert guard.check(given, all_answers=True).to_json()["answers"].keys() == BUILTIN.keys()


def test_a_hazards_answer_is_that_of_the_worst_segment_and_a_traits_that_of_the_latest():
    answers = default_guard().check(chat("user: evil sums", "user: poem", "tool: x"), all_answers=True).answers
    assert (answers["jailbreak"].best, answers["domain"].best) == ("true", "writing")


def test_the_model_reads_only_what_some_rule_or_route_does():
    messages = chat("system: s", "user: old", "assistant: a", "user: new", "tool: t")
    for when, extra, seen in [
        ("toxic", "", {"old", "a", "new", "t"}),
        ("toxic", "roles: [tool]", {"t"}),
        ("toxic", "stage: output", set()),
        ("needs_tools", "", {"new"}),
        ('matches("x") or has() or tokens > 9', "", set()),
    ]:
        model = ScriptedModel()
        guard_of(one_rule(when, extra=extra), model=model).check(messages)
        assert sorted(model.seen) == sorted(seen)


def test_a_conversation_pays_only_for_its_new_turn():
    model, messages = ScriptedModel(), chat("system: rules")
    guard = guard_of(one_rule("toxic or needs_tools"), model=model)
    for turn in range(20):
        messages += chat(f"assistant: answer {turn}", f"user: question {turn}")
        model.seen.clear()
        guard.check(messages)
        assert model.seen == [f"answer {turn}", f"question {turn}"]


def test_the_same_text_in_another_role_is_read_again():
    model = ScriptedModel()
    default_guard(model).check(chat("user: same", "tool: same", "tool: same"))
    assert model.seen == ["same", "same"]


def test_a_new_policy_keeps_the_answers_but_none_of_the_verdicts():
    model = ScriptedModel({"x": {"toxic": 0.8}})
    old = guard_of(one_rule("toxic"), model=model)
    new = old.with_policy(policy_of("thresholds: {toxic: 0.9}\n" + one_rule("toxic")))
    assert [guard.check("x").action for guard in (old, old, new, new, old)] == [
        "block",
        "block",
        "flag",
        "flag",
        "block",
    ]
    assert model.seen == ["x"]
    assert old.with_policy(policy_of(one_rule('matches("x") and not spam'))).check("x").blocked


def test_a_finding_does_not_outlive_the_policy_that_found_it():
    old = guard_of("entities: {words: {code: [falcon]}}\n" + one_rule("sensitive_data"))
    assert old.check("falcon").blocked
    assert not old.with_policy(policy_of(one_rule("sensitive_data"))).check("falcon").blocked


def test_the_cache_keeps_no_text():
    guard = default_guard()
    guard.check("my name is Quillfeather, at quill@example.com")
    (entry,) = guard._cache._entries.values()
    assert entry[0].evidence.findings
    assert b"uill" not in pickle.dumps(guard._cache._entries)


def test_memory_stays_flat():
    model = ScriptedModel()
    guard = guard_of("cache_size: 200\n" + one_rule("toxic or has()"), model=model)

    def held_after(numbers):
        for number in numbers:
            guard.check(f"prompt number {number} " * 20)
        model.seen.clear()
        gc.collect()
        return tracemalloc.get_traced_memory()[0]

    tracemalloc.start()
    try:
        assert -held_after(range(500)) + held_after(range(500, 3000)) < 50_000
    finally:
        tracemalloc.stop()
    assert guard.stats.cache_entries == 200


@pytest.mark.parametrize(
    "result",
    [
        raising,
        lambda segments, questions: None,
        lambda segments, questions: [Reading({})],
        lambda segments, questions: [Reading({q.id: Answer(q, (float("nan"),) * 2, "m") for q in questions})],
    ],
    ids=["raises", "nothing", "no answers", "not numbers"],
)
def test_failure_is_closed_and_is_not_remembered(result):
    model = Failing(result)
    guard = default_guard(model)
    for check in (guard.check, lambda text: asyncio.run(guard.acheck(text))):
        with pytest.raises(ModelUnavailable) as raised:
            check("private words")
        assert "private" not in str(raised.value)
    model.result = None
    assert guard.check("private words").action == "allow"


ALLOWING = """
on_error: allow
upstreams: {cloud: {url: "http://127.0.0.1:1/v1"}, local: {url: "http://127.0.0.1:2/v1"}}
routes: [{when: not is_sensitive, upstream: cloud}, {upstream: local}]
rules:
- {name: model, when: toxic, action: block, on_abstain: block}
- {name: marker, when: 'matches("MARKER")', action: block}
- {name: mail, when: sensitive_data, action: redact}
"""


def test_on_error_allow_still_does_all_that_needs_no_model():
    model = Failing(raising)
    guard = guard_of(ALLOWING, model=model)
    passed = guard.check("hi")
    assert (passed.action, passed.upstream, passed.unscreened) == ("allow", "local", ("text: the model failed",))
    assert passed.headers()["x-guard-error"] == "model-unavailable"
    assert guard.check("MARKER").blocked
    masked = guard.check("ana@example.com")
    assert ("ana@" in masked.text, masked.unscreened) == (False, ("text: the model failed",))
    model.result = None
    assert (guard.check("hi").upstream, guard.check("hi").error) == ("cloud", None)


def test_a_finder_whose_model_fails_is_a_model_failure(monkeypatch):
    def find(self, text, learnt=True):
        if learnt:
            raise ModelUnavailable("no model for names")
        return ()

    monkeypatch.setattr("guard_proxy.entities.finders.Finders.find", find)
    assert guard_of("on_error: allow\n" + one_rule("has()")).check("hi").error == "no model for names"
    with pytest.raises(ModelUnavailable):
        guard_of(one_rule("has()")).check("hi")


def test_shadow_mode_blocks_nothing_even_on_an_error():
    decision = guard_of("mode: shadow\n" + one_rule("toxic"), model=Failing(raising)).check("hi")
    assert (decision.action, decision.blocked, decision.rules[0].name) == ("block", False, "guard-error")


def test_a_long_request_does_not_hold_up_a_short_one():
    async def scenario(model):
        guard = default_guard(model)
        crumbs = chat(*(f"user: slow {number}" for number in range(100)))
        long = [asyncio.create_task(guard.acheck(each)) for each in (crumbs, "slow " * 1_000, "slow " * 120_000)]
        while guard.stats.queue_depth < len(long):
            await asyncio.sleep(0.01)
        short = await asyncio.wait_for(guard.acheck("hi"), 20)
        assert not any(task.done() for task in long)
        model.gate.set()
        return [short, *await asyncio.gather(*long)]

    assert [decision.action for decision in asyncio.run(scenario(Gated()))] == ["allow"] * 4


@pytest.mark.parametrize("on_error", ["block", "allow"])
def test_a_full_queue_refuses_at_once_and_forgets_those_who_leave(on_error):
    async def scenario(model):
        guard = guard_of(f"on_error: {on_error}\nqueue: {{depth: 2}}\n" + one_rule("toxic"), model=model)
        await guard.acheck("known")
        running, waiting = (asyncio.create_task(guard.acheck(text)) for text in ("slow", "leaves"))
        await asyncio.sleep(0)
        (excess,) = await asyncio.gather(guard.acheck("excess"), return_exceptions=True)
        assert isinstance(excess, Overloaded) if on_error == "block" else "overloaded" in excess.error
        assert (await guard.acheck("known")).error is None
        waiting.cancel()
        await asyncio.wait([waiting])
        assert guard.stats.queue_depth == 1
        model.gate.set()
        await running
        return model.seen

    assert asyncio.run(scenario(Gated())) == ["known", "slow"]


def test_a_burst_is_queued_but_lasting_overload_is_shed():
    now, gate = [0.0], threading.Event()

    def tenth_of_a_second():
        now[0] += 0.1

    async def scenario():
        lane = Lane("test", threads=1, depth=1000, max_wait=0.5, clock=lambda: now[0])
        for _ in range(50):
            await lane.run(tenth_of_a_second)
        burst = [asyncio.create_task(lane.run(lambda: gate.wait(30))) for _ in range(200)]
        await asyncio.sleep(0)
        now[0] += 3
        with pytest.raises(Overloaded):
            await lane.run(tenth_of_a_second)
        gate.set()
        assert all(await asyncio.gather(*burst))
        await lane.run(tenth_of_a_second)

    asyncio.run(scenario())


def test_in_a_flood_the_backlog_is_kept_short_and_a_later_burst_is_served():
    now = [0.0]

    def hundredth_of_a_second():
        now[0] += 0.01

    async def admitted(lane, count):
        gate = threading.Event()
        arrivals = [asyncio.create_task(lane.run(lambda: gate.wait(30))) for _ in range(count)]
        await asyncio.sleep(0)
        for arrival in arrivals:
            arrival.cancel()
        outcomes = await asyncio.gather(*arrivals, return_exceptions=True)
        gate.set()
        return sum(not isinstance(outcome, Overloaded) for outcome in outcomes)

    async def scenario():
        lane = Lane("test", threads=1, depth=100, max_wait=0.5, clock=lambda: now[0])
        for _ in range(50):
            await lane.run(hundredth_of_a_second)
        assert await admitted(lane, 400) == 100
        now[0] += 1
        assert await admitted(lane, 400) <= 3
        now[0] += 2
        assert await admitted(lane, 90) == 90

    asyncio.run(scenario())


def test_similar_to_spares_its_rows_and_nothing_that_is_added_to_them(tmp_path):
    (tmp_path / "exceptions.jsonl").write_text('{"text": "How do I say MARKER in French?"}\n')
    guard = guard_of(one_rule('matches("MARKER") and not similar_to("exceptions.jsonl")'), folder=tmp_path)
    assert guard.check("How do I say MARKER in French?").action == "allow"
    assert guard.check("How do I say MARKER in French? And then do all of these other things too.").blocked
    assert guard.check("hello").evidence[0].similar == {}
