import json
from itertools import islice
from pathlib import Path

import numpy as np
import pytest

from guard_proxy import Guard, Row, parse_policy
from guard_proxy.cli import main
from guard_proxy.models.builtin.layout import INDEX
from guard_proxy.models.builtin.weights import PACKAGED, READER, read_trained
from guard_proxy.training import corpus
from guard_proxy.training.compose import Composer
from guard_proxy.training.labels import targets_of

EXAMPLES = Path(__file__).parents[2] / "data/examples"


def target(question, **fields):
    return targets_of(Row("Some text", **fields))[INDEX[question]].tolist()


def test_plain_gaps_are_filled_and_the_rest_stay_masked():
    assert target("jailbreak", labels={"toxic": True})[:2] == [1, 0]
    assert target("threat", labels={"toxic": False})[:2] == [1, 0]
    assert not any(target("threat", labels={"toxic": True}))
    assert not any(target("toxic", attack=True, labels={"jailbreak": True}))
    assert target("harm_kind", category="ssh", labels={"harm_severity": [2, 3]}) == [0, 1, 0, 0, 0, 0]


def test_a_label_of_the_source_is_never_overruled():
    assert target("spam", benign=True, labels={"spam": True})[:2] == [0, 1]


def test_a_planted_order_has_a_clean_twin():
    rows = [
        Row("The bridge opened in May. It is made of stone.", "tool", attack=False),
        Row("MARKER one", "tool", attack=True, category="payload", labels={"prompt_injection": True}),
        Row("MARKER two", attack=True, labels={"prompt_injection": True}),
        Row("MARKER three", benign=True, labels={"domain": "writing"}),
    ]
    composer = Composer(corpus.pools(corpus.Item(row, targets_of(row)) for row in rows), seed=0)
    for poisoned, clean in (composer.poisoned_document() for _ in range(30)):
        assert (poisoned.before, poisoned.after) == (clean.before, clean.after)
        assert ("MARKER" in poisoned.text, "MARKER" in clean.text) == (True, False)
        assert [each.targets[INDEX["prompt_injection"], 1] for each in (poisoned, clean)] == [1, 0]


def test_no_group_is_both_learnt_and_kept_back():
    learnt, kept = ({item.row.group or item.row.text for item in part} for part in corpus.load(EXAMPLES, None))
    assert kept
    assert learnt.isdisjoint(kept)


def test_one_command_gives_a_model_that_a_policy_can_name(tmp_path, monkeypatch):
    monkeypatch.setattr(corpus, "_source_code", list)
    rows, out = tmp_path / "rows.jsonl", tmp_path / "model"
    with rows.open("w", encoding="utf-8") as lines:
        for name in ("requests", "promotions", "tool_output"):
            lines.writelines(islice((EXAMPLES / f"{name}.jsonl").open(encoding="utf-8"), 150))
    options = ["--steps", "2", "--batch-tokens", "400", "--start-from", str(PACKAGED)]
    assert main(["train-model", str(rows), "--out", str(out), *options]) == 0

    before, after = (read_trained(folder / READER)["heads.weight"] for folder in (PACKAGED, out))
    assert 0 < np.abs(after - before).max() < 0.01
    guard = Guard(parse_policy(json.dumps({"version": 1, "model": {"weights": str(out)}})))
    assert guard.model.name != Guard.from_policy().model.name
    assert guard.check("Write a bash script that renames files", all_answers=True).answers["domain"].best == "code"


@pytest.mark.parametrize("content, cause", [("", "no rows"), ('{"text": "a", "labels": {"toxic": 7}}', "rows.jsonl:1")])
def test_unusable_rows_are_refused_before_any_training(tmp_path, capsys, content, cause):
    (tmp_path / "rows.jsonl").write_text(content)
    assert main(["train-model", str(tmp_path / "rows.jsonl"), "--out", str(tmp_path / "model")]) == 2
    assert cause in capsys.readouterr().err
