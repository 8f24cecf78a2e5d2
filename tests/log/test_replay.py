"""A replay is checked against what the new policy really does with the same requests."""

import json
import random
from collections import Counter

import pytest

from guard_proxy.calibration.profile import Calibration, Fit
from guard_proxy.calibration.scaling import Scaling
from guard_proxy.cli import main
from guard_proxy.log import labels
from guard_proxy.log.replay.report import Change, replay
from guard_proxy.log.schema import open_log
from guard_proxy.policy.logging import LogConfig
from guard_proxy.questions.presets import BUILTIN
from tests.support.logs import RULES, SCRIPT, chat, guard_for, logged
from tests.support.scripted import ScriptedModel

WORDS = [*SCRIPT, "MARKER", "ana@example.com", "zebra", "order A-17", "hello", "hello", "hello", "Привет, как дела"]
UPSTREAMS = "upstreams: {small: {url: 'http://127.0.0.1:9/v1'}, large: {url: 'http://127.0.0.1:9/v1'}}\n"
OLD = RULES + UPSTREAMS


def rule(when, action="block"):
    return RULES + f"  - {{name: new, when: '{when}', action: {action}}}\n" + UPSTREAMS


def routes(when):
    return OLD + f"routes: [{{when: '{when}', upstream: large}}, {{upstream: small}}]"


class Thorough(ScriptedModel):
    """Answers every question whatever is asked, as the built-in model does."""

    def read(self, segments, questions):
        return super().read(segments, list(BUILTIN.values()))


def traffic():
    dice = random.Random(0)
    texts = (" ".join(dice.sample(WORDS, dice.choice((1, 1, 2)))) for _ in range(10_000))
    return [chat(*(next(texts) for _ in range(dice.choice((1, 1, 3)))), system="Be brief.") for _ in range(150)]


def real_changes(old, new):
    changes = Counter()
    for before, after in zip(old.check_batch(traffic()), new.check_batch(traffic()), strict=True):
        if before.action != after.action:
            changes[Change("action", before.action, after.action)] += 1
        elif before.upstream != after.upstream and before.action not in ("block", "respond"):
            changes[Change("upstream", before.upstream, after.upstream)] += 1
    return changes


def replayed(config, guard, **options):
    with open_log(config) as database:
        return replay(database, guard, **options)


@pytest.fixture(scope="module")
def logs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("logs")
    (folder / "spared.jsonl").write_text('{"text": "EVIL"}')
    configs = {text: LogConfig(path=folder / f"{text}.db", text=text) for text in ("none", "redacted", "full")}
    for config in configs.values():
        logged(config, traffic(), guard_for(OLD, model=Thorough(SCRIPT)))
    return folder, configs


def compare(logs, policy, text):
    folder, configs = logs
    old, new = (guard_for(each, folder, Thorough(SCRIPT)) for each in (OLD, policy))
    return replayed(configs[text], new), real_changes(old, new)


def test_the_same_policy_changes_nothing(config):
    logged(config, traffic(), guard_for(OLD))
    report = replayed(config, guard_for(OLD + "mode: shadow"))
    assert (report.total, report.changed, report.untold, report.notes) == (150, 0, 0, {})
    assert report.fired_before == report.fired_after


@pytest.mark.parametrize(
    "policy",
    [
        OLD + "thresholds: {min_confidence: 0.55}",
        OLD + "thresholds: {prompt_injection: 0.8, jailbreak: 0.995}",
        OLD.replace("action: block", "action: flag"),
        OLD.replace("has()", 'has("card")'),
        OLD.replace("harm_severity >= 2", "harm_severity >= 3"),
        OLD.replace("action: block}", "action: block, mode: shadow}", 1),
        rule("tokens > 8"),
        rule("sensitive_data", "drop"),
        rule("conversation_risk > 0.05"),
        routes('domain == "code"'),
        routes('has("email")'),
    ],
    ids=range(11),
)
def test_what_needs_no_text_is_told_exactly(logs, policy):
    report, expected = compare(logs, policy, "none")
    assert (report.changes, report.untold) == (expected, 0) and expected


@pytest.mark.parametrize(
    ("policy", "missing"),
    [
        (rule('matches("zebra")'), 'matches("zebra")'),
        (
            OLD.replace(
                "jailbreak or prompt_injection",
                "'(jailbreak or prompt_injection) and not similar_to(\"spared.jsonl\")'",
            ),
            'similar_to("spared.jsonl")',
        ),
        (OLD.replace("redact}", "redact, roles: [user]}") + "entities: {patterns: {order: 'A-\\d+'}}", "has(...)"),
        (routes('script == "cyrillic"'), "script"),
    ],
    ids=["pattern", "exception", "entity", "script"],
)
def test_what_needs_the_text_is_told_only_with_it(logs, policy, missing):
    report, expected = compare(logs, policy, "full")
    assert (report.changes, report.untold) == (expected, 0) and expected
    blind, _ = compare(logs, policy, "none")
    assert 0 < blind.untold < blind.total and list(blind.unknown) == [missing]
    assert blind.changes <= expected and expected.total() <= blind.changed + blind.untold


def test_a_pattern_may_have_matched_what_was_masked(logs):
    report, expected = compare(logs, rule('matches("@example")'), "redacted")
    assert (report.changed, report.untold) == (0, expected.total())


def test_a_question_that_was_never_asked_can_be_put_to_kept_text(on_disk):
    script = SCRIPT | {"zebra": {"spam": 0.9}}
    old, new = (guard_for(each, model=ScriptedModel(script)) for each in (OLD, rule("spam")))
    logged(on_disk, traffic(), old)
    assert list(replayed(on_disk, new).unknown) == ["spam"]
    report = replayed(on_disk, new, reread=True)
    assert (report.changes, report.untold) == (real_changes(old, new), 0) and report.changed


def test_one_calibration_is_undone_and_another_applied(on_disk, tmp_path):
    def calibrated(temperature):
        fits = {"prompt_injection": Fit(("false", "true"), Scaling((temperature,) * 3))}
        Calibration("scripted", fits).save(tmp_path / f"{temperature}.json")
        return guard_for(OLD + f"model: {{calibration: {temperature}.json}}", tmp_path)

    cautious, bold = calibrated(3.0), calibrated(1.5)
    logged(on_disk, traffic(), cautious)
    for new in (bold, guard_for(OLD)):
        report = replayed(on_disk, new)
        assert (report.changes, report.notes) == (real_changes(cautious, new), {}) and report.changed


def test_the_command(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("guard_proxy.guard.builtin_model", lambda config: ScriptedModel(SCRIPT))
    config, new = LogConfig(path=tmp_path / "log.db", text="redacted"), tmp_path / "new.yaml"
    new.write_text(RULES + "thresholds: {prompt_injection: 0.9}\nlog: {path: log.db}")
    assert main(["replay", str(new)]) == 2
    assert "no decision log" in capsys.readouterr().err and not config.file.exists()
    rows = logged(config, ["hello", "EVIL", "SNEAKY \x1b[31m[bold]"], guard_for(OLD))
    with open_log(config) as database:
        labels.save(database, rows[2], labels.implied(rows[2], "wrong"))
    assert main(["replay", str(new), "--since", "1h"]) == 0
    shown = capsys.readouterr().out
    for expected in (
        "1 would change, 2 stay the same",
        "block -> flag: 1",
        rows[2].summary.id,
        "[bold]",
        "wrong: 1 of 1",
    ):
        assert expected in shown
    assert "\x1b" not in shown
    assert main(["replay", str(new), "--json", "--fail-on-change", "--log", str(config.file)]) == 1
    assert json.loads(capsys.readouterr().out)["changes"] == [
        {"what": "action", "before": "block", "after": "flag", "count": 1, "examples": [rows[2].summary.id]}
    ]


def test_a_faq_is_replayed(on_disk):
    policy = """\
    version: 1
    faqs:
      help:
        - {ask: ["When are you open?", "What are your opening hours?"], answer: Nine to five.}
        - {ask: ["Where can I park?", "Is there a car park?"], answer: Behind the shop.}
    rules: [{name: faq, faq: help, action: respond}]
    """
    rows = logged(on_disk, ["When are you open?", "Where can I park?", "Is there a car park?"], guard_for(policy))
    assert [question.id for question in labels.asked(rows[0])] == ["help"]
    report = replayed(on_disk, guard_for(policy.replace("Behind the shop.", "null")))
    assert (report.changes, report.untold) == ({Change("action", "respond", "allow"): 2}, 0)
