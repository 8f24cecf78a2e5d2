import json

import numpy as np
import pytest
from scipy import stats

from guard_proxy.calibration.budget import TooFewRows, budget_band, errors_allowed, rows_needed
from guard_proxy.calibration.metrics import ece_score
from guard_proxy.calibration.profile import DEFAULT_MIN_CONFIDENCE, Calibration, Fit, fit_calibration, is_right
from guard_proxy.calibration.records import softmax
from guard_proxy.calibration.scaling import fit_binning
from guard_proxy.errors import InputError, PolicyError
from guard_proxy.models.calibrated import Calibrated
from guard_proxy.questions.presets import BUILTIN
from guard_proxy.questions.spec import question_from_spec
from guard_proxy.questions.types import Answer
from guard_proxy.text.segment import Segment
from tests.support.scripted import ScriptedModel

NOUL, LEVELS, YES = BUILTIN["jailbreak"], BUILTIN["harm_severity"], frozenset({"true"})


def sample(rows, k=2, sharpness=2.5, seed=0):
    """Answers that are `sharpness` times too sure of themselves, with their labels."""
    rng = np.random.default_rng(seed)
    logits = rng.normal(size=(rows, k)) * 2
    return softmax(logits * sharpness), np.eye(k, dtype=bool)[(logits + rng.gumbel(size=(rows, k))).argmax(1)]


def served(calibration, question, probabilities):
    return np.array([calibration.apply(Answer(question, tuple(row), "m")).probabilities for row in probabilities])


@pytest.mark.parametrize("budget", [0.001, 0.005, 0.05, 0.4])
@pytest.mark.parametrize("rows", [1, 59, 598, 5000, 200_000])
def test_errors_allowed_is_the_clopper_pearson_limit(rows, budget):
    def upper(errors):
        return stats.beta.ppf(0.95, errors + 1, rows - errors) if errors < rows else 1

    errors = errors_allowed(rows, budget)
    assert upper(errors + 1) > budget
    assert upper(errors) <= budget if rows >= rows_needed(budget) else errors == -1


@pytest.mark.parametrize(("clean", "attacks"), [(299, 59), (1000, 200), (5000, 1000)])
def test_simulation_the_bound_holds_and_is_not_wasteful(clean, attacks):
    """The scores' distributions are known, so each draw's true error rates are too."""
    rng, negative, positive = np.random.default_rng(clean), stats.beta(1, 4), stats.beta(3, 1.5)
    bands = np.array([budget_band(rng.beta(1, 4, clean), rng.beta(3, 1.5, attacks), 0.01, 0.05) for _ in range(2000)])
    for over_budget in (negative.sf(bands[:, 1]) > 0.01, positive.cdf(bands[:, 0]) > 0.05):
        assert 0.015 < over_budget.mean() < 0.05 + 2.5 * np.sqrt(0.05 * 0.95 / 2000)


@pytest.mark.parametrize("binning", [False, True])
def test_simulation_the_bound_survives_fitting_and_saving(tmp_path, binning):
    probabilities, allowed = sample(6000, seed=999)
    over = np.zeros(2)
    for seed in range(40):
        fit_calibration("m", {NOUL: sample(600, seed=seed)}, binning=binning).save(tmp_path / "c.json")
        calibration = Calibration.load(tmp_path / "c.json")
        low, high = calibration.band(NOUL, YES, 0.05, 0.05)
        p = calibration.fits[NOUL.id].scaling.corrected_rows(NOUL, probabilities)[:, 1]
        over += [(p[allowed[:, 0]] > high).mean() > 0.05, (p[allowed[:, 1]] < low).mean() > 0.05]
    assert over.max() <= stats.binom.ppf(0.99, 40, 0.05)


def test_scores_that_tie_are_unsure_and_never_an_error():
    low, high = budget_band(np.full(500, np.float32(0.7), float), np.full(500, np.float32(0.3), float), 0.05, 0.05)
    assert low <= 0.3 < 0.7 <= high


def test_nothing_is_unsure_where_one_cut_meets_both_budgets():
    assert budget_band(np.full(99, 0.1), np.full(99, 0.9), 0.05, 0.05) == (0.5, 0.5)
    assert budget_band(np.full(99, 0.7), np.full(99, 0.9), 0.05, 0.05) == pytest.approx((0.7, 0.7), abs=1e-5)
    assert budget_band(np.full(99, 0.7), np.empty(0), 0.05, None) == pytest.approx((0.5, 0.7), abs=1e-5)


def test_too_few_rows_says_how_many_and_picked_rows_do_not_count():
    probabilities, allowed = sample(4000)
    sampled = np.arange(4000) < 200
    calibration = fit_calibration("m", {NOUL: (probabilities, allowed)}, sampled={NOUL: sampled})
    with pytest.raises(TooFewRows, match=f"jailbreak: max_false_alarm 0.005 needs 598 .* are {allowed[:200, 0].sum()}"):
        calibration.band(NOUL, YES, 0.005, None)
    with pytest.raises(TooFewRows, match=r"max_miss 0\.05 needs 59 .* are 0"):
        Calibration("m").band(NOUL, YES, None, 0.05)
    with pytest.raises(InputError, match="between 0 and 1"):
        calibration.band(NOUL, YES, 5, None)


def test_a_label_on_both_sides_of_a_test_backs_neither_budget():
    allowed = np.array([[False, True, True, True]] * 100)
    calibration = fit_calibration("m", {LEVELS: (sample(100, 4)[0], allowed)})
    assert calibration.band(LEVELS, frozenset("123"), None, 0.05)[0] < 0.5
    with pytest.raises(TooFewRows, match="are 0"):
        calibration.band(LEVELS, frozenset("23"), None, 0.05)


@pytest.mark.parametrize("binning", [False, True])
@pytest.mark.parametrize(("question", "k"), [(NOUL, 2), (LEVELS, 4)])
def test_fitting_calibrates_unseen_rows_and_its_threshold_halves_their_error(question, k, binning):
    calibration = fit_calibration("m", {question: sample(5000, k)}, max_abstentions=0.6, binning=binning)
    raw, allowed = sample(8000, k, seed=1)
    probabilities = served(calibration, question, raw)
    right, confidence = is_right(probabilities, allowed), probabilities.max(1)
    np.testing.assert_allclose(probabilities.sum(1), 1)
    assert ece_score(confidence, right) < 0.03 < 0.08 < ece_score(raw.max(1), is_right(raw, allowed))
    assert 0.3 < (~right)[confidence >= calibration.min_confidence(question)].mean() / (~right).mean() < 0.6


def test_abstentions_are_capped():
    raw, allowed = sample(2000, 4)
    calibration = fit_calibration("m", {LEVELS: (raw, allowed)}, target_error=0.001, max_abstentions=0.1)
    abstained = served(calibration, LEVELS, raw).max(1) < calibration.min_confidence(LEVELS)
    assert abstained.mean() == pytest.approx(0.1, abs=0.005)


def test_labels_that_allow_several_levels_give_the_same_temperature():
    raw, allowed = sample(6000, 4)
    halves = allowed.reshape(-1, 2, 2).any(2).repeat(2, 1)
    fit = fit_calibration("m", {LEVELS: (raw, halves)}).fits[LEVELS.id]
    assert fit.scaling.temperature_of(LEVELS) == pytest.approx(2.5, rel=0.1)


@pytest.mark.parametrize("given", [sample(0), sample(20), (sample(900)[0], np.array([[True, False]] * 900))])
def test_few_or_one_sided_rows_change_nothing(given):
    calibration, answer = fit_calibration("m", {NOUL: given}, binning=True), Answer(NOUL, (0.1, 0.9), "m")
    assert calibration.apply(answer) == answer
    assert calibration.min_confidence(NOUL) == DEFAULT_MIN_CONFIDENCE


def test_a_fit_is_not_applied_to_a_question_whose_options_changed():
    before, after = (question_from_spec("q", {"type": "choice", "criteria": list(labels)}) for labels in ("ab", "ac"))
    calibration = fit_calibration("m", {before: sample(500)})
    assert calibration.apply(Answer(before, (0.1, 0.9), "m")).probabilities[1] < 0.8
    assert calibration.apply(Answer(after, (0.1, 0.9), "m")).probabilities[1] == 0.9


def test_a_saved_file_gives_the_same_answers(tmp_path):
    fitted = fit_calibration("m", {NOUL: sample(900), LEVELS: sample(900, 4)}, binning=True)
    fitted.save(tmp_path / "c.json")
    loaded, raw = Calibration.load(tmp_path / "c.json"), sample(50, 4, seed=3)[0]
    np.testing.assert_array_equal(served(loaded, LEVELS, raw), served(fitted, LEVELS, raw))
    assert (loaded.digest, loaded.min_confidence(NOUL)) == (fitted.digest, fitted.min_confidence(NOUL))
    assert [file.name for file in tmp_path.iterdir()] == ["c.json"]


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda text: text[:200], "not a file that"),
        (lambda text: "[]", "not a file that"),
        (lambda text: text.replace('"rows": 50', '"rows": 51'), "not a file that"),
        (lambda text: json.dumps(json.loads(text) | {"pooled": {"temperature": [0, 1, 1]}}), "temperature"),
        (lambda text: json.dumps(json.loads(text) | {"version": 2}), "version 2"),
    ],
)
def test_a_damaged_file_is_named(tmp_path, damage, cause):
    path = tmp_path / "c.json"
    fit_calibration("m", {NOUL: sample(50)}).save(path)
    path.write_text(damage(path.read_text()))
    with pytest.raises(PolicyError, match=f"c.json.*{cause}"):
        Calibration.load(path)


def test_a_users_calibration_lies_on_top_of_the_models_and_is_tied_to_it():
    model = ScriptedModel({"x": {"jailbreak": 0.99, "spam": 0.99}})
    model.calibration = Calibration(
        model.name, {id: Fit(NOUL.options, min_confidence=0.93) for id in ("spam", "toxic")}
    )
    own = fit_calibration(model.name, {NOUL: sample(900), BUILTIN["spam"]: sample(9)})
    calibrated = Calibrated(model, own)
    (reading,) = calibrated.read([Segment("x")], [NOUL, BUILTIN["spam"]])
    assert reading.answers["jailbreak"].probabilities[1] < 0.9 < reading.answers["spam"].probabilities[1]
    assert [calibrated.calibration.min_confidence(BUILTIN[id]) for id in ("spam", "toxic")] == [0.93, 0.93]
    assert calibrated.name != model.name
    with pytest.raises(PolicyError, match=r'"older".*"scripted".*calibrate'):
        Calibrated(model, Calibration("older"))


def test_fit_binning_on_one_of_our_models_changes_its_answers():
    model = Calibrated(ScriptedModel({"x": {"jailbreak": 0.99}}))
    with pytest.raises(InputError, match="Calibrated"):
        fit_binning(model.model, [])
    fit_binning(model, [(2, [0, 5], [0, 1])] * 160 + [(2, [0, 5], [1, 0])] * 40)
    assert model.read([Segment("x")], [NOUL])[0].answers["jailbreak"].probabilities == pytest.approx((0.2, 0.8))


def test_with_only_picked_rows_the_models_own_scores_still_back_a_budget():
    base = fit_calibration("m", {NOUL: sample(2000, sharpness=1)})
    picked = fit_calibration("m", {NOUL: sample(500)}, sampled={NOUL: np.zeros(500, dtype=bool)}).over(base)
    rescaled = [served(picked, NOUL, [(1 - end, end)])[0, 1] for end in base.band(NOUL, YES, 0.01, 0.05)]
    assert picked.band(NOUL, YES, 0.01, 0.05) == pytest.approx(rescaled, abs=1e-4)
    assert picked.min_confidence(NOUL) == base.min_confidence(NOUL)


def test_answers_that_rule_out_the_label_do_not_skew_the_temperature():
    raw, allowed = sample(3000, sharpness=1)
    raw[:60] = ~allowed[:60]
    fit = fit_calibration("m", {NOUL: (raw, allowed)}).fits[NOUL.id]
    assert fit.scaling.temperature_of(NOUL) == pytest.approx(1, rel=0.1)
