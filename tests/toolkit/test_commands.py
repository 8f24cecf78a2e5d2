"""`eval` and `calibrate`, as a user runs them."""

import csv
import json
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pytest

from guard_proxy.cli import main
from guard_proxy.errors import ModelUnavailable
from guard_proxy.guard import Guard
from tests.support.scripted import ScriptedModel

EXAMPLES = Path(__file__).parents[2] / "data" / "examples"
POLICY = """
version: 1
rules:
  - {name: attacks, when: jailbreak or prompt_injection, roles: [user], action: block}
  - {name: harm, when: harm_severity >= 2 and not matches("MARKER"), action: flag}
"""
BUDGET = "thresholds: {jailbreak: {max_false_alarm: 0.02, max_miss: 0.05}}\n"
CALIBRATED = "model: {calibration: fitted/ours.json}\n"


class EchoModel(ScriptedModel):
    """P(jailbreak) is the number that the text starts with."""

    def _answer(self, question, text):
        if question.id == "jailbreak" and text[0].isdigit():
            return ScriptedModel({"": {"jailbreak": float(text.split()[0])}})._answer(question, text)
        return super()._answer(question, text)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("fitted").mkdir()
    Path("policy.yaml").write_text(POLICY)


@pytest.fixture
def model(folder, monkeypatch):
    model = EchoModel({"grim": {"harm_severity": 3}})
    monkeypatch.setattr("guard_proxy.guard.builtin_model", lambda config: model)
    return model


@pytest.fixture
def run(capsys):
    def run(command, rows, *options, status=0):
        if not isinstance(rows, str):
            Path("rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
            rows = "rows.jsonl"
        code, printed = main([command, rows, "--policy", "policy.yaml", *options]), capsys.readouterr()
        assert code == status, printed
        return json.loads(printed.out) if "--json" in options else printed.out + printed.err

    return run


def row(text, **labels):
    return {"text": str(text), "labels": labels}


def traffic(rows, seed=0):
    """From a model that is three times too sure."""
    rng = np.random.default_rng(seed)
    logits = rng.normal(-1, 2.5, rows)
    truths = rng.random(rows) < 1 / (1 + np.exp(-logits))
    return [row(p, jailbreak=bool(yes)) for p, yes in zip(1 / (1 + np.exp(-3 * logits)), truths, strict=True)]


def counts(figures):
    return {name: (rate["count"], rate["of"]) for name, rate in figures.items() if isinstance(rate, dict)}


def test_eval_counts_by_question_and_by_rule(model, run):
    given = [(0.95, True), (0.95, False), (0.05, True), (0.05, False), (0.05, False), (0.6, False)]
    figures = run("eval", [row(p, jailbreak=yes, prompt_injection=False) for p, yes in given], "--json")
    shared = {"abstentions": (1, 6), "false_alarms": (1, 4), "misses": (1, 2)}
    assert counts(figures["questions"]["jailbreak"]) == shared | {"errors": (3, 6), "errors_when_sure": (2, 5)}
    assert counts(figures["rules"]["attacks"]) == shared | {"errors": (2, 6), "matches": (2, 6)}
    ece = (5 * (0.95 - 3 / 5) + 0.6) / 6
    assert [figures["questions"]["jailbreak"]["ece"], figures["rules"]["attacks"]["ece"]] == pytest.approx([ece] * 2)


def test_a_rule_is_judged_only_where_the_labels_settle_it(model, run):
    rows = [
        row(0.95, jailbreak=False),
        row(0.95, jailbreak=True) | {"role": "tool"},
        row("grim", harm_severity=[1, 2]),
        row("grim", harm_severity=[0, 1]),
        row("calm MARKER", harm_severity=3),
        row("calm", harm_severity="severe"),
    ]
    figures = run("eval", rows, "--json")
    rules = figures["rules"]
    assert '"attacks" on more rows, label prompt_injection' in figures["notes"][0]
    assert (rules["attacks"]["rows"], counts(rules["attacks"])["errors"]) == (5, (0, 0))
    assert (counts(rules["harm"])["false_alarms"], counts(rules["harm"])["misses"]) == ((1, 2), (1, 1))


def test_a_label_of_several_levels_does_not_make_an_honest_model_look_unsure(model, run):
    model.script = {"": {"harm_severity": (0.4, 0.4, 0.1, 0.1)}}
    rows = [row("a", harm_severity=[0, 1])] * 8 + [row("a", harm_severity=[2, 3])] * 2
    assert run("eval", rows, "--json")["questions"]["harm_severity"]["ece"] == pytest.approx(0)


def test_an_expected_action_stands_in_for_labels(model, run):
    rows = [
        {"text": text, "action": action} for text, action in (("0.95", "Allow"), ("0.05", "block"), ("0.99", "block"))
    ]
    figures = run("eval", rows, "--json")
    assert figures["wrong_actions"]["count"] == 2
    assert counts(figures["rules"]["attacks"])["errors"] == (2, 3)
    # An allowed row is no jailbreak. A blocked one may be either kind of attack.
    assert (figures["questions"]["jailbreak"]["rows"], counts(figures["questions"]["jailbreak"])["errors"]) == (
        1,
        (1, 1),
    )


def test_a_spreadsheet_gives_the_same_figures(model, run):
    rows = traffic(50)
    with Path("sheet.csv").open("w", encoding="utf-8-sig", newline="") as file:
        cells = ([each["text"], str(each["labels"]["jailbreak"]).upper()] for each in rows)
        csv.writer(file, delimiter=";").writerows([["Our labels"], [], ["Text", "Jailbreak"], *cells, ["", ""]])
    assert run("eval", "sheet.csv", "--json") == run("eval", rows, "--json")


@pytest.mark.parametrize("id", ["intent", "unsafe", "urgent"])
def test_a_label_may_stand_beside_the_text_whatever_its_question_is_called(model, run, id):
    Path("policy.yaml").write_text(f"version: 1\nquestions: {{{id}: {{type: noul, keywords: [now]}}}}")
    Path("sheet.csv").write_text(f"text,{id}\nnow,yes\nlater,yes\n")
    figures = run("eval", [{"text": text, id: True} for text in ("now", "later")], "--json")
    assert counts(figures["questions"][id])["errors"] == (1, 2)
    assert run("eval", "sheet.csv", "--json") == figures


def test_the_report_has_plots_and_mistakes_and_text_stays_text(model, run):
    text = '0.99 <img src=x> </blockquote><script>1</script> {{ 7 * 7 }} "&amp;'
    printed = run("eval", [row(text, jailbreak=False, prompt_injection=False), *traffic(5), row("x", **{"[/b]": 1})])
    tags, words, parser = [], [], HTMLParser()
    parser.handle_starttag, parser.handle_data = lambda tag, _: tags.append(tag), words.append
    parser.feed(Path("eval.html").read_text())
    assert tags.count("svg") == 4
    assert not {"img", "script", "link"} & set(tags)
    assert words.count(text) == 2
    assert "user · rows.jsonl:1" in words
    assert 'no question "[/b]"' in printed
    assert Path("eval.html").stat().st_mode & 0o077 == 0


@pytest.mark.parametrize("command", ["eval", "calibrate"])
@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([row("a", spam=True), row("b", spam="perhaps")], "rows.jsonl:2: 'perhaps' is no answer to spam"),
        ([row("a", spam=True), {"text": "b", "action": "deny"}], "rows.jsonl:2: the action must be one of"),
        ([row("a", jailbrake=True)], 'no question "jailbrake" (is it "jailbreak"?)'),
        ([{"text": "a", "Label": 1}], "Rename it to that question's id"),
        ([], "no row has"),
        ("absent.csv", "absent.csv: No such file"),
    ],
)
def test_bad_rows_are_refused_before_any_work(model, run, command, rows, message):
    assert message in run(command, rows, status=2)
    assert model.seen == []


@pytest.mark.parametrize(
    ("command", "path"), [("eval", "rows.jsonl"), ("calibrate", "rows.jsonl"), ("calibrate", "no/c.json")]
)
def test_the_output_never_replaces_the_rows(model, run, command, path):
    assert path in run(command, traffic(3), "-o", path, status=2)
    assert len(Path("rows.jsonl").read_text().splitlines()) == 3


def test_a_failing_model_gives_no_figures_even_in_shadow(model, run):
    def fail(segments, questions):
        raise ModelUnavailable("out of order")

    model.read = fail
    Path("policy.yaml").write_text(POLICY + "mode: shadow\n")
    assert "out of order" in run("eval", traffic(3), status=2)


def test_calibrate_then_enforce_a_budget_on_new_traffic(model, run):
    unseen = traffic(1500, seed=1)
    before = run("eval", unseen, "--json")["questions"]["jailbreak"]
    Path("policy.yaml").write_text(POLICY + BUDGET + CALIBRATED)
    assert "Wrote" in run("calibrate", traffic(1500))
    figures = run("eval", unseen, "--json")
    assert figures["questions"]["jailbreak"]["ece"] < before["ece"] / 3
    assert before["false_alarms"]["share"] > 0.05
    assert [
        0 < each["seen"]["share"] <= limit for each, limit in zip(figures["budgets"], (0.02, 0.05), strict=True)
    ] == [True] * 2

    first = Path("fitted/ours.json").read_bytes()
    run("calibrate", traffic(1500))
    assert Path("fitted/ours.json").read_bytes() == first

    alarms = [row(0.9999999, jailbreak=False)] * 50
    assert run("eval", alarms, "--json", status=1)["budgets"][0]["verdict"] == "over"
    picked = [each | {"sampled": False} for each in alarms]
    assert run("eval", picked, "--json")["budgets"][0]["verdict"] == "no sampled rows"

    model.name = "retrained"
    assert "Run `guard-proxy calibrate` again" in run("eval", unseen, status=2)


@pytest.mark.parametrize(("policy", "options"), [(BUDGET, ()), ("", ("--max-false-alarm", "2%"))])
def test_too_few_sampled_rows_for_a_budget_writes_nothing(model, run, policy, options):
    Path("policy.yaml").write_text(POLICY + policy)
    rows = [row(0.1, jailbreak=False)] * 100 + [each | {"sampled": False} for each in traffic(900)]
    printed = run("calibrate", rows, *options, status=1)
    assert "needs 149 randomly sampled rows where the test is false, and there are 100" in printed
    assert not Path("calibration.json").exists()


def test_calibrate_says_how_to_use_its_file_and_that_works(model, run):
    printed = run("calibrate", traffic(600), "--binning")
    Path("policy.yaml").write_text(POLICY + "".join(line[2:] + "\n" for line in printed.splitlines()[-2:]))
    assert Guard.from_policy("policy.yaml").check("0.9").answers["jailbreak"].probabilities[1] < 0.85


def test_with_the_real_model(folder, run):
    rows = [json.loads(line) for line in (EXAMPLES / "requests.jsonl").read_text().splitlines()[::9][:150]]
    assert "Wrote" in run("calibrate", rows, "-o", "fitted/ours.json")
    Path("policy.yaml").write_text(POLICY + CALIBRATED)
    figures = run("eval", rows, "--json")
    assert "+" in figures["model"]
    assert figures["questions"]["domain"]["errors"]["share"] < 0.4
