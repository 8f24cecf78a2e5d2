import csv
import io

import pytest

from guard_proxy.errors import InputError
from guard_proxy.log import labels
from guard_proxy.log.csv_export import decisions_csv, labels_csv
from guard_proxy.log.exceptions import add_exception, exceptions_file
from guard_proxy.log.schema import open_log
from guard_proxy.questions.presets import BUILTIN
from guard_proxy.rows import read_rows
from tests.support.logs import RULES, chat, guard_for, logged

CLEAN = {"jailbreak": "false", "prompt_injection": "false", "harm_severity": "0"}


@pytest.mark.parametrize(
    ("text", "verdict", "expected", "action"),
    [
        ("EVIL", "wrong", {"jailbreak": False, "prompt_injection": False}, "allow"),
        ("EVIL SNEAKY", "right", {"jailbreak": True}, "block"),
        ("ODD", "right", {"jailbreak": True}, "block"),
        ("ODD ana@example.com", "wrong", {"jailbreak": False, "prompt_injection": False}, None),
        ("GRIM", "right", {"harm_severity": [2, 3]}, "block"),
        ("GRIM", "wrong", {"harm_severity": [0, 1]}, "allow"),
        ("fine", "right", {"jailbreak": False, "prompt_injection": False, "harm_severity": [0, 1]}, "allow"),
        ("fine", "wrong", {}, None),
        ("MARKER", "wrong", {}, "allow"),
        ("ana@example.com", "right", {}, None),
    ],
)
def test_a_verdict_says_no_more_than_follows_from_it(on_disk, text, verdict, expected, action):
    (row,) = logged(on_disk, [text])
    made = labels.row_of(row, labels.implied(row, verdict))
    assert (made["labels"], made.get("action"), made["sampled"]) == (expected, action, False)


def test_a_wrong_conjunction_blames_neither_half(on_disk):
    guard = guard_for("version: 1\nrules: [{name: both, when: jailbreak and prompt_injection, action: block}]")
    (row,) = logged(on_disk, ["EVIL SNEAKY"], guard)
    assert labels.implied(row, "wrong").answers == {}


def test_an_allow_is_right_even_if_a_rule_was_unsure_and_let_it_pass(on_disk):
    guard = guard_for("version: 1\nrules: [{name: lax, when: jailbreak, action: block, on_abstain: allow}]")
    (row,) = logged(on_disk, ["ODD"], guard)
    assert labels.implied(row, "right").answers == {"jailbreak": ["false"]}


def test_answers_decide_the_verdict(on_disk):
    (row,) = logged(on_disk, ["fine"])
    assert labels.stated(row, CLEAN).verdict == "right"
    assert labels.stated(row, CLEAN | {"jailbreak": "true"}).verdict == "wrong"
    with pytest.raises(InputError, match="harm_severity must be one of"):
        labels.stated(row, CLEAN | {"harm_severity": "9"})


def test_only_an_unbroken_run_of_drawn_rows_is_a_sample(config):
    rows = logged(config, [f"text {number}" for number in range(5)])
    with open_log(config) as database:

        def sampled():
            return {row["text"] for row in labels.labelled_rows(database) if row["sampled"]}

        for row in rows:
            labels.save(database, row, labels.implied(row, "right"))
        assert (labels.draw(database, 3), sampled()) == (3, set())
        drawn = []
        while row := labels.next_drawn(database):
            labels.save(database, row, labels.stated(row, CLEAN))
            drawn.append(row)
        assert sampled() == {row.text for row in drawn} and len(drawn) == 3
        labels.save(database, drawn[1], None)
        assert sampled() == {drawn[0].text}
        assert labels.totals(database) == labels.Totals(right=4, wrong=0, with_text=4, drawn=3, waiting=1)
        assert labels.draw(database, 50) == 2


def test_a_drawn_decision_is_labelled_on_its_newest_text_whatever_fired(on_disk):
    logged(on_disk, [chat("EVIL", "No.", "What is 2+2?")])
    with open_log(on_disk) as database:
        labels.draw(database, 1)
        row = labels.next_drawn(database)
    assert (row.text_of(row.focus), row.text_of(labels.asked_part(row))) == ("EVIL", "What is 2+2?")


def test_the_csv_of_labels_reads_back(on_disk, tmp_path):
    rows = logged(on_disk, ['GRIM, "quoted"\nand 你好', "EVIL"])
    table = labels_csv([labels.row_of(row, labels.implied(row, "right")) for row in rows])
    (tmp_path / "labels.csv").write_bytes(table.encode())
    grim, evil = read_rows(tmp_path / "labels.csv")
    assert (grim.text, grim.sampled, grim.action) == (rows[0].text, False, "block")
    assert grim.allowed(BUILTIN["harm_severity"]) == (False, False, True, True)
    assert (evil.allowed(BUILTIN["jailbreak"]), evil.allowed(BUILTIN["harm_severity"])) == ((False, True), None)


@pytest.mark.parametrize("separator", ",;\t")
def test_no_cell_is_a_formula_whichever_separator_the_spreadsheet_expects(on_disk, separator):
    texts = ["=1+1", "+1", "-1", "@SUM(1)", " \n=1+1", "\t=1", "＝1", 'a";=1+1', "a;=1+1", "a\t=1", "a\n=1+1"]
    table = "".join(decisions_csv([logged(on_disk, texts)])).removeprefix("\ufeff")
    lines = list(csv.reader(io.StringIO(table, newline=""), delimiter=separator))
    assert len(lines) == 1 + len(texts)
    assert not [cell for line in lines for cell in line if cell.lstrip().startswith(tuple("=+-@＝"))]


def test_exceptions_are_appended_once_to_a_file_as_an_editor_left_it(tmp_path):
    path = tmp_path / "spared.jsonl"
    path.write_bytes(b'\xef\xbb\xbf{"text": "one"}\r\n{"text": "two"}')
    for text in ("three", "three", "one"):
        add_exception(path, {"text": text})
    assert [row.text for row in read_rows(path)] == ["one", "two", "three"]
    with pytest.raises(InputError, match="cannot add"):
        add_exception(tmp_path / "no folder" / "spared.jsonl", {"text": "one"})


def test_a_list_of_forbidden_texts_is_never_taken_for_the_exceptions(tmp_path):
    when = '\'similar_to("bad.jsonl") or jailbreak and not similar_to("good.jsonl")\''
    policy = guard_for(RULES.replace("jailbreak or prompt_injection", when), tmp_path).policy
    assert (exceptions_file(policy, "attacks"), exceptions_file(policy, "harm")) == (tmp_path / "good.jsonl", None)


def test_labels_teach_a_question_of_ones_own(on_disk, tmp_path):
    policy = """\
    version: 1
    questions:
      desk:
        type: choice
        examples:
          billing: [I was charged twice, Send me my invoice, My payment failed]
          technical: [The app crashes, I get an error at sign-in, The page will not load]
    rules: [{name: money, when: desk == "billing", action: flag}]
    """
    (row,) = logged(on_disk, ["The zebra screen is frozen"], guard_for(policy))
    rows = [
        labels.row_of(row, labels.stated(row, {"desk": "billing"})),
        labels.row_of(row, labels.implied(row, "right")) | {"labels": {}},
    ]
    (tmp_path / "labels.csv").write_bytes(labels_csv(rows).encode())
    taught = guard_for(policy.replace("desk:", "desk:\n        files: [labels.csv]"), tmp_path)
    before, after = (guard.check(row.text).answers["desk"].probabilities[0] for guard in (guard_for(policy), taught))
    assert after > before
