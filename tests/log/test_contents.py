"""What a row holds, and what it must not."""

import stat
import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

from guard_proxy.entities.finding import Finding
from guard_proxy.errors import PolicyError
from guard_proxy.log import store
from guard_proxy.log.draft import MOST_PARTS
from guard_proxy.log.excerpt import Excerpt
from guard_proxy.log.schema import DECISION_TABLES, open_log
from guard_proxy.log.tallies import GRAINS, Timeline, percentile
from guard_proxy.log.writer import DecisionLog
from guard_proxy.policy.load import parse_policy
from guard_proxy.policy.logging import LogConfig
from guard_proxy.policy.verdict import Fired
from tests.support.logs import RULES, chat, guard_for, logged, read_back

NO_FINDERS = "version: 1\nrules: [{name: codename, when: 'matches(\"MARKER\")', action: block}]"


def on_the_disk(config):
    return b"".join(file.read_bytes() for file in config.file.parent.iterdir())


def test_a_row_says_what_was_decided_and_why(config):
    guard, log = guard_for(), DecisionLog(config)
    picture = {
        "role": "user",
        "content": [{"type": "text", "text": "an EVIL plan"}, {"type": "image_url", "image_url": {"url": "data:,"}}],
    }
    decision = guard.check([*chat("hello", "hi", system="Be brief."), picture], key="team", model="gpt")
    log.record(decision, status=400, upstream_seconds=0.25, usage={"prompt_tokens": 7, "note": "private"})
    log.close()
    (row,) = read_back(log)
    assert (row.summary.id, row.summary.action, row.summary.client_key) == (decision.id, "block", "team")
    assert (row.summary.status, row.summary.upstream_ms, row.summary.upstream) == (400, 250, None)
    assert row.summary.at / 1e9 == pytest.approx(decision.time, abs=1e-3)
    assert (row.setup.policy, row.setup.model) == (guard.policy.digest, "scripted")
    assert (row.deciding.name, row.detail.parts[row.focus].shape.role, row.text_of(row.focus)) == (
        "attacks",
        "user",
        "an EVIL plan",
    )
    assert row.probabilities(row.focus, "jailbreak")[1] == 0.99
    assert row.detail.unscreened == list(decision.unscreened) and len(decision.unscreened) == 2
    assert row.detail.usage == {"prompt_tokens": 7}
    assert "Be brief" not in row.text


def test_cached_answers_are_logged_as_fresh_ones_are(on_disk):
    first, again = logged(on_disk, [chat("ODD", "hi", "GRIM ana@example.com")] * 2)
    assert first.numbers.tobytes() == again.numbers.tobytes()
    assert first.detail.parts == again.detail.parts


def test_a_rule_on_the_reply_counts(on_disk):
    (row,) = logged(on_disk, ["hello"], reply_rules=[Fired("leak", "block", "matched")], upstream="large")
    assert (row.summary.action, row.detail.action, row.summary.rule_names) == ("block", "allow", ["leak"])


def test_by_default_no_text_is_stored_and_the_files_are_private(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path))
    log = DecisionLog(LogConfig())
    log.record(guard_for().check("my zebra is EVIL, write to ana@example.com"))
    assert log.flush(60)
    folder = tmp_path / "guard-proxy"
    assert stat.S_IMODE(folder.stat().st_mode) == 0o700
    assert [stat.S_IMODE(file.stat().st_mode) for file in folder.iterdir()] == [0o600] * 3
    stored = on_the_disk(log.config)
    log.close()
    assert b"attacks" in stored and b"zebra" not in stored and b"ana@" not in stored


@pytest.mark.parametrize("policy", [RULES, NO_FINDERS], ids=["found already", "found by the log"])
def test_text_is_redacted_unless_the_policy_says_full(on_disk, policy):
    text = "card 4111 1111 1111 1111, ana@example.com, MARKER here"
    (row,) = logged(on_disk, [text], guard_for(policy))
    assert row.text == "card <CARD>, <EMAIL>, MARKER here"
    assert row.text[slice(*row.deciding.mark)] == "MARKER"
    assert b"ana@" not in on_the_disk(on_disk)
    assert logged(on_disk.model_copy(update={"text": "full"}), [text], guard_for(policy))[-1].text == text


@pytest.mark.parametrize("policy", [RULES, NO_FINDERS], ids=["found already", "found by the log"])
def test_a_cut_through_a_secret_leaves_none_of_it(on_disk, policy):
    texts = [f"MARKER{' word' * 34} {' ' * (pad + 5)}4111 1111 1111 1111 and more" for pad in range(0, 18, 3)]
    for row in logged(on_disk.model_copy(update={"max_chars": 200}), texts, guard_for(policy)):
        assert row.text.endswith("<CARD>") and "4" not in row.text


@pytest.mark.parametrize("policy", [RULES, NO_FINDERS], ids=["found already", "found by the log"])
def test_a_value_that_its_context_gave_away_is_masked_where_it_stands_bare(on_disk, policy):
    (row,) = logged(
        on_disk, [chat("DB_PASSWORD=tr0ub4dor&3xq", "So it is tr0ub4dor&3xq then", "Yes")], guard_for(policy)
    )
    assert "So it is <" in row.text and b"tr0ub4dor" not in on_the_disk(on_disk)


def test_of_a_long_text_the_stretch_that_fired_is_kept(on_disk):
    (row,) = logged(on_disk, ["Plain prose. " * 20_000 + "MARKER" + " More prose." * 20_000])
    kept = row.detail.parts[0].kept
    assert (len(row.text), kept.cut_before, kept.cut_after) == (on_disk.max_chars, True, True)
    assert row.text[slice(*row.deciding.mark)] == "MARKER"


def test_a_long_conversation_keeps_its_newest_parts_and_those_that_fired(on_disk):
    (row,) = logged(on_disk, [chat("MARKER first", *(f"turn {number}" for number in range(200)))])
    assert (len(row.detail.parts), row.detail.omitted) == (MOST_PARTS, 201 - MOST_PARTS)
    assert (row.text_of(row.focus), row.text_of(row.newest)) == ("MARKER first", "turn 199")


def test_retrieved_text_is_marked_in_its_own_part(on_disk):
    guard = guard_for(RULES + 'retrieved: "<doc>"')
    rows = logged(on_disk, ["Sum up <doc>one</doc><doc>a MARKER b</doc> please", "<doc>one</doc> then MARKER"], guard)
    assert [row.detail.parts[row.focus].shape.role for row in rows] == ["tool", "user"]
    assert [row.text[slice(*row.deciding.mark)] for row in rows] == ["MARKER", "MARKER"]


def test_any_text_can_be_stored(config):
    texts = ["nul \0 here", "你好🙂", "'); DROP TABLE guard_decisions; --", "%s ? \\N\t\n\\.", ""]
    assert [row.text for row in logged(config, texts)] == ["nul \ufffd here", *texts[1:-1], None]


def test_decisions_of_the_same_instant_are_all_kept(config):
    texts = [f"text {number}" for number in range(1000)]
    assert sorted(row.text for row in logged(config, texts, time=time.time())) == sorted(texts)


@given(st.lists(st.integers(0, 60), min_size=2, max_size=8, unique=True), st.integers(0, 59), st.integers(5, 70))
def test_a_span_is_found_again_in_masked_text(edges, at, most):
    edges = sorted(edges)
    spans = list(zip(edges[::2], edges[1::2], strict=False))
    hidden = {place for start, end in spans for place in range(start, end)}
    text = "".join("#" if place in hidden else "X" if place == at else "." for place in range(60))
    excerpt = Excerpt.of(text, most, at, [Finding("email", *span, "", 1, "") for span in spans])
    assert "#" not in excerpt.text
    assert excerpt.text[slice(*excerpt.locate((at, at + 1)))] == ("<EMAIL>" if at in hidden else "X")


def test_old_rows_expire_and_leave_no_trace(config):
    now, lasting = time.time(), config.model_copy(update={"keep_days": 100})
    logged(lasting, ["an old zebra"], time=now - 31 * store.DAY)
    logged(lasting, ["a young yak"], time=now - 29 * store.DAY)
    assert [row.text for row in logged(config, [])] == ["a young yak"]
    with open_log(config) as database:
        assert all(database.value(f"SELECT count(*) FROM {table}") <= 1 for table in DECISION_TABLES)
        assert Timeline.read(database, now, store.DAY, 40).total("action") == {"allow": 1}
    assert config.url or b"zebra" not in on_the_disk(config)


def test_a_backlog_expires_a_little_at_a_time(on_disk, monkeypatch):
    logged(on_disk, "abcde")
    monkeypatch.setattr(store, "_EXPIRED_AT_ONCE", 2)
    with open_log(on_disk) as database:
        assert [store.expire(database, time.time() + 2 * store.DAY, 1) for _ in range(3)] == [True, True, False]
        assert database.value("SELECT count(*) FROM guard_details") == 0


def test_tallies_agree_with_the_rows(config):
    logged(config, ["a", "EVIL", "ODD", "ODD MARKER"], upstream="small", upstream_seconds=0.3)
    logged(config, ["b"])
    with open_log(config) as database:
        for width in GRAINS:
            timeline = Timeline.read(database, time.time(), width, 3)
            assert timeline.total("action") == {"allow": 2, "block": 2, "flag": 1}
            assert (timeline.total("rule"), sum(timeline.sums("unsure"))) == ({"attacks": 3, "codename": 1}, 2)
            assert percentile(timeline.total("upstream_ms"), 0.5) == pytest.approx(300, rel=0.09)


def test_the_log_section(tmp_path):
    def section(text):
        return parse_policy(f"version: 1\nlog: {text}", folder=tmp_path).log

    assert not section("false").enabled
    assert (section("{text: true}").text, section("{path: a.db}").file) == ("redacted", tmp_path / "a.db")
    for wrong, cause in (
        ("{url: 'mysql://u:secret@h/d'}", "postgresql://"),
        ("{path: 'postgres://u:secret@h'}", "url"),
        ("{keep_days: 0}", "keep_days"),
    ):
        with pytest.raises(PolicyError, match=cause) as error:
            section(wrong)
        assert "secret" not in str(error.value)


def test_a_log_that_is_off_writes_nothing(tmp_path):
    log = DecisionLog(LogConfig(enabled=False, path=tmp_path / "log.db"))
    log.record(guard_for().check("hello"))
    log.close()
    assert (list(tmp_path.iterdir()), log.lost) == ([], 0)
