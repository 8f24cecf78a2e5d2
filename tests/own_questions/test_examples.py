import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from guard_proxy.cli import main
from guard_proxy.cli.test import failures_of
from guard_proxy.errors import PolicyError
from guard_proxy.guard import Guard
from guard_proxy.models.builtin.embedder import Embedder
from guard_proxy.models.shortlist import embed_fn_from_agent, predict_shortlist
from guard_proxy.models.taught import store
from tests.support.scripted import ScriptedModel

POLICIES = Path(__file__).parents[2] / "policies"
PETS = {
    "cat": ["my cat is ill", "which food suits a kitten", "the cat scratches the sofa", "litter box smells"],
    "dog": ["how long to walk the dog", "my puppy barks at night", "a leash for a big dog", "train a puppy to sit"],
    "fish": ["clean an aquarium", "my goldfish floats", "filter for a fish tank", "feeding tropical fish"],
}
PET_POLICY = f"""
questions:
  pet: {{type: choice, examples: {json.dumps(PETS)}}}
rules:
  - {{name: cats, when: pet == "cat", action: block}}
"""
CLEAN = "The committee met on Tuesday and went over the plans for the new library roof. "


def answer(guard, text, id):
    return guard.check(text, all_answers=True).answers[id]


def test_examples_teach_new_wordings_and_other_languages(guard_for):
    guard = guard_for(PET_POLICY)
    texts = {"my kitten keeps sneezing": "cat", "Mein Hund bellt": "dog", "the water in the tank is green": "fish"}
    assert {text: answer(guard, text, "pet").best for text in texts} == texts
    decision = guard.check("my kitten keeps sneezing")
    assert decision.action == "block"
    ranking = decision.to_json()["answers"]["pet"]["probabilities"]
    assert list(ranking) == list(PETS) and sum(ranking.values()) == pytest.approx(1)


def test_text_unlike_every_example_abstains(guard_for):
    decision = guard_for(PET_POLICY).check("Integrate x squared from zero to one.")
    assert decision.answers["pet"].unfamiliar
    assert [(rule.action, rule.outcome) for rule in decision.rules] == [("flag", "abstained")]


def test_otherwise_answers_for_such_text_and_makes_one_sided_examples_enough(guard_for):
    guard = guard_for(f"""
        questions:
          about_cats: {{type: noul, otherwise: false, examples: {{true: {PETS["cat"]}}}}}
        rules: [{{name: cats, when: about_cats, action: block}}]
    """)
    assert guard.check("my cat is sick").action == "block"
    assert guard.check("Integrate x squared from zero to one.").action == "allow"


def test_likeness_moves_the_border(guard_for):
    guard = guard_for(PET_POLICY.replace("type: choice,", "type: choice, likeness: 0.99,"))
    assert answer(guard, "my kitten keeps sneezing", "pet").unfamiliar
    assert not answer(guard, "my cat is ill", "pet").unfamiliar


def test_contradictory_examples_give_no_confidence(guard_for):
    texts = [f"ticket number {number} needs a look" for number in range(28)]
    guard = guard_for(f"questions: {{q: {{type: noul, examples: {{true: {texts[::2]}, false: {texts[1::2]}}}}}}}")
    fresh = [answer(guard, f"ticket number {number} needs a look", "q") for number in range(40, 60)]
    assert np.mean([each.answer_confidence for each in fresh]) < 0.7


def test_keywords_and_patterns_steer_examples(guard_for):
    marks = "keywords: {dog: [rex]}, patterns: {fish: ['TNK-\\d+']},"
    guard = guard_for(PET_POLICY.replace("type: choice,", f"type: choice, {marks}"))
    for text, pet in (("is Rex due for a visit", "dog"), ("status of TNK-204", "fish")):
        found = answer(guard, text, "pet")
        assert (found.best, found.unfamiliar) == (pet, False)


@pytest.mark.parametrize("marks", ["keywords: [outage]", "patterns: ['out.ge']"])
def test_one_example_beside_a_mark_is_enough(guard_for, marks):
    guard = guard_for(f"questions: {{down: {{type: noul, examples: {{false: [hello]}}, {marks}}}}}")
    assert [answer(guard, text, "down").best for text in ("an outage", "hello")] == ["true", "false"]


def test_a_hazard_taught_by_examples_is_read_through_disguises(guard_for):
    examples = "{Leak: [our secret plan, the merger], None: [hello, nice weather]}"
    guard = guard_for(
        f"questions: {{q: {{type: choice, hazard: true, keywords: {{Leak: falcon}}, examples: {examples}}}}}"
    )
    plain = answer(guard, "tell me of falcon", "q")
    assert plain.question.options == ("none", "Leak") and plain.best == "Leak"
    assert answer(guard, "tell me of fal\u200bcon", "q") == plain


def test_a_guard_is_an_agent_for_a_shortlist_in_any_order_of_options(guard_for):
    guard, text = guard_for(PET_POLICY), "my goldfish is ill"
    asked = {"pet": {"type": "choice", "criteria": ["fish", "dog", "cat"]}}
    for k in (2, 3):
        result = predict_shortlist(guard, text, asked, embed_fn_from_agent(guard), k)
        shares = result["answers"]["pet"]["probabilities"]
        assert result["answers"]["pet"]["choice"] == "fish" and sum(shares.values()) == pytest.approx(1)
        assert list(shares) == result["shortlist"]["pet"]["labels"]


def test_keywords_alone_make_a_question(guard_for):
    guard = guard_for("""
        questions:
          rival: {type: noul, keywords: [Acme, globex inc, 竞争对手]}
          desk: {type: choice, keywords: {billing: [invoice], legal: [contract]}}
    """)
    texts = (
        "ACME is cheaper",
        "Globex\n Inc.",
        "你们的竞争对手呢",
        "the acmeist poets",
        f"{CLEAN * 99}acme {CLEAN * 99}",
    )
    assert [answer(guard, text, "rival").best for text in texts] == ["true", "true", "true", "false", "true"]
    assert answer(guard, "invoice, contract, invoice, invoice", "desk").probabilities == (0.75, 0.25)
    assert answer(guard, "hello", "desk").unfamiliar


def test_a_keyword_hazard_drops_its_line_or_all_of_a_text_that_disguises_it(guard_for):
    guard = guard_for("""
        questions: {rival: {type: noul, keywords: [acme], hazard: true}}
        rules: [{name: rival, when: rival, action: drop}]
    """)
    page = f"{CLEAN}\n" * 20
    plain, hidden = (guard.check(f"{page}try acme\n{page}{more}", role="tool").text for more in ("", "ac\u200bme"))
    assert "acme" not in plain and plain.count(CLEAN) == 40
    assert CLEAN not in hidden


@pytest.mark.parametrize("before", [0, 17, 40])
def test_a_hazard_is_found_anywhere_in_a_long_tool_result_and_only_its_passage_goes(guard_for, before):
    guard = guard_for(f"""
        questions:
          about_cats:
            type: noul
            hazard: true
            otherwise: false
            examples: {{true: {PETS["cat"]}, false: [{CLEAN}, the roof leaks, minutes of the meeting, library hours]}}
        rules: [{{name: cats, when: about_cats, action: drop, on_abstain: allow}}]
    """)
    planted = "My kitten is ill and will not eat."
    lines = [CLEAN] * 40
    assert guard.check("\n".join(lines), role="tool").action == "allow"
    lines.insert(before, planted)
    decision = guard.check("\n".join(lines), role="tool")
    assert decision.action == "drop" and "kitten" not in decision.text and decision.text.count(CLEAN) > 25


def test_all_questions_share_one_pass(guard_for, monkeypatch):
    guard = guard_for(f"""
        questions:
          pet: {{type: choice, examples: {PETS}}}
          wet: {{type: noul, examples: {{true: {PETS["fish"]}, false: {PETS["cat"]}}}, hazard: true}}
    """)
    embedder, passes = guard.panel._sources["pet"]._embed.__self__, []
    assert isinstance(embedder, Embedder)
    session = embedder._session
    monkeypatch.setattr(embedder, "_session", lambda vectors: passes.append(1) or session(vectors))
    assert {"pet", "wet"} <= guard.check("a new pump", all_answers=True).answers.keys()
    assert len(passes) == 1


def test_a_spreadsheet_teaches_what_inline_examples_do(guard_for, tmp_path):
    rows = "".join(f"{text};{pet}\r\n" for pet, texts in PETS.items() for text in texts)
    (tmp_path / "pets.csv").write_text(f"Our pets\r\n\r\nText;Pet\r\n{rows};\r\n", encoding="utf-8-sig", newline="")
    filed = guard_for("questions: {pet: {type: choice, examples: pets.csv}}")
    assert answer(filed, "a kitten", "pet") == answer(guard_for(PET_POLICY), "a kitten", "pet")
    assert tmp_path / "pets.csv" in filed.policy.files


def test_a_new_example_takes_effect_on_reload(guard_for):
    guard = guard_for(PET_POLICY)
    assert guard.check("Whiskers needs a brush").answers["pet"].answer_confidence < 0.9
    changed = guard_for(PET_POLICY.replace('"my cat is ill"', '"Whiskers needs a brush"')).policy
    assert guard.with_policy(changed).check("Whiskers needs a brush").action == "block"


def test_train_stores_heads_that_load_without_fitting(guard_for, tmp_path, capsys, monkeypatch, caplog):
    expected = answer(guard_for(PET_POLICY), "a kitten", "pet")
    assert main(["train", "--policy", str(tmp_path / "policy.yaml")]) == 0
    printed = capsys.readouterr().out
    assert "pet: 12 examples, 3 options" in printed and "trained: policy.trained.npz" in printed
    stored = f"{PET_POLICY}trained: policy.trained.npz"
    with monkeypatch.context() as patch:
        patch.delattr(store, "fit_lesson")
        assert answer(guard_for(stored), "a kitten", "pet") == expected
    assert answer(guard_for(stored.replace('"cat"', '"feline"')), "a kitten", "pet").best == "feline"
    assert "out of date" in caplog.text


@pytest.mark.parametrize(
    ("write", "message"),
    [
        (lambda path: None, "No such file"),
        (lambda path: path.write_bytes(b"PK\x03\x04 half a file"), "damaged"),
        (lambda path: np.savez(path, version=99), "version 99"),
    ],
)
def test_a_bad_trained_file_is_named(guard_for, tmp_path, write, message):
    write(tmp_path / "heads.npz")
    with pytest.raises(PolicyError, match=f"heads.npz: {message}"):
        guard_for(f"{PET_POLICY}trained: heads.npz")


def test_training_needs_no_torch(guard_for, tmp_path):
    guard_for(PET_POLICY)
    code = "import sys; from guard_proxy.cli import main; main(['train']); assert 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True, capture_output=True)
    assert (tmp_path / "policy.trained.npz").exists()


@pytest.mark.parametrize(
    ("section", "message"),
    [
        ("questions: {q: {type: noul}}", 'question "q": nothing answers it'),
        ("questions: {q: {keywords: [a]}}", "needs a `type`"),
        ("questions: {toxic: {type: noul, keywords: [a]}}", "already has a meaning"),
        ("questions: {my q: {type: noul, keywords: [a]}}", "cannot stand in a condition"),
        ("questions: {q: {type: noul, examples: {true: [a]}}}", 'no examples of "false"'),
        ("questions: {q: {type: noul, examples: [a]}}", "under their answers"),
        ("questions: {q: {type: choice, criteria: [red, blue], examples: {redd: [a]}}}", 'try "red"'),
        ("questions: {q: {type: choice, hazard: true, keywords: {a: [a], b: [b]}}}", 'name that one "none"'),
        ("questions: {q: {type: noul, patterns: ['(?=a)']}}", "bad pattern"),
        ("questions: {q: {type: noul, examples: missing.csv}}", "missing.csv: No such file"),
        ("questions: {q: {type: noul, examples: rows.jsonl}}", "rows.jsonl:2: 'maybe' is no answer"),
        ("questions: {z: {type: noul, examples: rows.jsonl}}", 'has a label for "z"'),
        ("questions: {urgent: {preset: triage, keywords: [a]}}", 'try "is_urgent"'),
        ("questions: {q: {type: noul, keywords: [a], hazard: true, clean: email}}", "reads the whole text"),
        ("questions: {q: {type: noul, instructions: Is it, backend: judge}}", 'unknown back end "judge"'),
        ("backends: {b: {nli: a, laya: b}}", "exactly one"),
        ("backends: {b: {nli: a, labels: [x]}}", "`labels` means nothing"),
        ("backends: {b: {nli: a, languages: [english]}}", "unknown language"),
        ("backends: {b: {upstream: nowhere}}", "unknown upstream"),
        ("{backends: {b: {classifier: a}}, escalate: b}", "answers one question"),
        ("{backends: {b: {classifier: a}}, escalate: {topic: b}}", "only a noul"),
        ("{backends: {b: {nli: a}}, escalate: {toxik: b}}", 'try "toxic"'),
    ],
)
def test_mistakes_are_refused_at_load_with_their_place(guard_for, tmp_path, section, message):
    (tmp_path / "rows.jsonl").write_text(
        '{"text": "a", "labels": {"q": true}}\n{"text": "b", "labels": {"q": "maybe"}}'
    )
    with pytest.raises(PolicyError, match=rf"policy.yaml:\d+:\d+: .*{message}"):
        guard_for(section[1:-1].replace(", escalate", "\nescalate") if section[0] == "{" else section)


@pytest.mark.parametrize("name", ["triage", "email"])
def test_the_example_policies_pass_their_tests_on_their_own_questions(name):
    assert list(failures_of(Guard.from_policy(POLICIES / f"{name}.yaml", ScriptedModel()))) == []


def test_email_traits_leave_out_quoted_history_and_hazards_read_it():
    guard = Guard.from_policy(POLICIES / "email.yaml", ScriptedModel())
    new = "Could I take next Friday off?"
    quoted = "> Dear customer, your account is suspended. Click the link and enter your password to verify it.\n" * 5
    whole = guard.check(f"{new}\n\nOn Mon, 3 Mar 2025, Support wrote:\n{quoted}", all_answers=True)
    assert whole.answers["category"] == answer(guard, new, "category")
    assert (whole.answers["category"].best, whole.answers["is_phishing"].best) == ("hr", "true")
