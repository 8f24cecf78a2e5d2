from dataclasses import replace

import numpy as np
import pytest

from guard_proxy.calibration.profile import Calibration, Fit
from guard_proxy.calibration.scaling import Scaling
from guard_proxy.errors import PolicyError
from guard_proxy.guard import Guard
from guard_proxy.questions.presets import BUILTIN
from guard_proxy.questions.reading import Reading
from tests.support.policies import guard_of, one_rule
from tests.support.scripted import ScriptedModel


def outcome(guard):
    return next((rule.outcome for rule in guard.check("x").rules), None)


@pytest.mark.parametrize(
    ("p", "expected"), [(0.95, "matched"), (0.8, "matched"), (0.79, "abstained"), (0.21, "abstained"), (0.2, None)]
)
def test_a_test_is_unsure_under_the_threshold(p, expected):
    assert outcome(guard_of("thresholds: {min_confidence: 0.8}\n" + one_rule("toxic"), {"x": {"toxic": p}})) == expected


@pytest.mark.parametrize(("p", "expected"), [(0.5, "matched"), (0.49, None)])
def test_a_threshold_of_a_half_or_less_is_never_unsure(p, expected):
    assert outcome(guard_of("thresholds: {toxic: 0}\n" + one_rule("toxic"), {"x": {"toxic": p}})) == expected


def test_it_is_the_probability_of_the_very_test_that_counts():
    script = {"x": {"harm_severity": (0.1, 0.1, 0.1, 0.7)}}
    strict = "thresholds: {min_confidence: 0.8}\n"
    assert outcome(guard_of(strict + one_rule("harm_severity >= 2"), script)) == "matched"
    assert outcome(guard_of(strict + one_rule("harm_severity == 3"), script)) == "abstained"


@pytest.mark.parametrize(
    ("thresholds", "expected"),
    [
        ('{toxic: 0.91, min_confidence: {"noul:2": 0.92, default: 0.93}}', 0.91),
        ("{toxic: {min_confidence: 0.91}, min_confidence: 0.93}", 0.91),
        ('{min_confidence: {toxic: 0.91, "noul:2": 0.92}}', 0.91),
        ('{min_confidence: {"noul:2": 0.92, default: 0.93}}', 0.92),
        ('{min_confidence: {"choice:3-5": 0.92, default: 0.93}}', 0.93),
        ("{spam: 0.91}", 0.94),
    ],
)
def test_the_threshold_is_its_own_then_its_buckets_then_the_default_then_the_calibrations(thresholds, expected):
    model = ScriptedModel({"x": {"toxic": expected - 0.005}})
    model.calibration = Calibration(model.name, {"toxic": Fit(("false", "true"), min_confidence=0.94)})
    body = guard_of(f"thresholds: {thresholds}\n" + one_rule("toxic"), model=model).check("x").to_json()
    assert body["answers"]["toxic"]["abstention_threshold"] == expected
    assert (body["answers"]["toxic"]["abstention"], body["rules"][0]["outcome"]) == ("abstained", "abstained")


def scored_model(p, rows=4000):
    """Clean texts score evenly from 0 to 0.6, and toxic ones from 0.3 to 1."""
    yes = np.concatenate([np.linspace(0, 0.6, rows // 2), np.linspace(0.3, 1, rows // 2)])
    toxic = np.arange(rows) >= rows // 2
    model = ScriptedModel({"x": {"toxic": p}})
    scores = (np.stack([1 - yes, yes], 1), np.stack([~toxic, toxic], 1))
    model.calibration = Calibration(model.name, {"toxic": Fit(("false", "true"), scores=scores)})
    return model


BUDGET = "thresholds:\n  toxic: {max_false_alarm: 0.01, max_miss: 0.05}\n" + one_rule("toxic")


@pytest.mark.parametrize(("p", "expected"), [(0.31, None), (0.35, "abstained"), (0.58, "abstained"), (0.61, "matched")])
def test_an_error_budget_sets_both_ends_of_the_band(p, expected):
    guard = guard_of(BUDGET, model=scored_model(p))
    assert outcome(guard) == expected
    assert (guard.check("x").to_json()["answers"]["toxic"]["abstention"] == "abstained") == (expected == "abstained")


def test_a_budget_with_too_few_rows_is_refused_at_its_line():
    with pytest.raises(PolicyError, match=r"policy\.yaml:3:3: toxic: .*299"):
        guard_of(BUDGET, model=scored_model(0.5, rows=100))


def test_every_test_of_an_unfamiliar_answer_is_unsure():
    class Lost(ScriptedModel):
        def read(self, segments, questions):
            readings = super().read(segments, questions)
            return [Reading({id: replace(a, unfamiliar=True) for id, a in each.answers.items()}) for each in readings]

    for when in ("toxic", "not toxic", 'domain == "code"'):
        assert outcome(guard_of("thresholds: {min_confidence: 0}\n" + one_rule(when), model=Lost())) == "abstained"


def test_the_users_calibration_applies_on_top_and_only_to_its_own_model(tmp_path):
    script, body = {"x": {"toxic": 0.9}}, "model: {calibration: mine.json}\n" + one_rule("toxic")
    plain = guard_of(one_rule("toxic"), script)
    fits = {"toxic": Fit(BUILTIN["toxic"].options, Scaling(temperature=(5, 5, 5)))}
    Calibration(plain.model.name, fits).save(tmp_path / "mine.json")
    guard = guard_of(body, script, folder=tmp_path)
    assert (outcome(plain), outcome(guard)) == ("matched", "abstained")
    assert outcome(Guard(guard.policy.without_calibration(), ScriptedModel(script))) == "matched"
    Calibration("another", fits).save(tmp_path / "mine.json")
    with pytest.raises(PolicyError, match=r'policy\.yaml:2:22: .*fitted on "another"'):
        guard_of(body, script, folder=tmp_path)


@pytest.mark.parametrize("thresholds", ["{min_confidence: 1}", "{toxic: {max_miss: 0.05}}"])
@pytest.mark.parametrize(
    ("when", "expected"),
    [("difficulty >= 0", "matched"), ("difficulty > 3", None), ("toxic in [true, false]", "matched")],
)
def test_a_test_of_every_option_or_of_none_is_sure(thresholds, when, expected):
    model = scored_model(0.5)
    model.script["x"]["difficulty"] = (0.25, 0.25, 0.25, 0.2499999)
    assert outcome(guard_of(f"thresholds: {thresholds}\n" + one_rule(when), model=model)) == expected
