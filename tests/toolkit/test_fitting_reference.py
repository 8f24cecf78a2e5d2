"""The gate, the fitting functions and the scoring rules give what the `laya` package gives, on generated inputs."""

import copy
import random
from types import SimpleNamespace

import laya
import numpy as np
import pytest
import torch

from guard_proxy.calibration import binning, gate, temperature, thresholds
from guard_proxy.calibration.metrics import ece_score
from guard_proxy.calibration.records import softmax
from guard_proxy.calibration.scaling import fit_binning
from guard_proxy.questions import kinds, types
from guard_proxy.training import scoring


def generate(seed, *groups):
    """Each group is (rows, qtype, options, how many times too sure the logits are)."""
    rng, records = np.random.default_rng(seed), []
    for rows, qtype, k, sharpness in groups:
        logits = rng.normal(size=(rows, k)) * 1.5
        truths = (logits + rng.gumbel(size=logits.shape)).argmax(1)
        records += [(qtype, row * sharpness, np.eye(k)[truth]) for row, truth in zip(logits, truths, strict=True)]
    return [records[index] for index in rng.permutation(len(records))]


@pytest.fixture(scope="module")
def records():
    return generate(
        0, (1400, 0, 4, 3), (1300, 0, 5, 2), (2600, 2, 2, 9), (300, 1, 3, 0.2), (150, 0, 12, 1), (5, 1, 2, 1)
    )


def outcome(function, *arguments):
    try:
        return function(*arguments)
    except ValueError:
        return "refused"


def test_constants():
    assert (kinds.QTYPES, kinds.QTYPE_NAMES, gate.GATE_STATES) == (laya.QTYPES, laya.QTYPE_NAMES, laya.GATE_STATES)


@pytest.mark.parametrize("name", ["answer_confidence", "confidence_from_probs"])
def test_confidence(name):
    rng = np.random.default_rng(1)
    for _ in range(300):
        p = rng.dirichlet(np.full(rng.integers(1, 9), rng.choice([0.01, 1, 20])))
        k = int(rng.integers(0, len(p) + 1))
        assert getattr(types, name)(p, k) == pytest.approx(getattr(laya, name)(p, k), abs=1e-8)


def test_ece_also_on_the_edges_of_bins():
    rng = np.random.default_rng(2)
    for rows in rng.integers(0, 60, 200):
        case = rng.random(rows).round(rng.integers(1, 4)), rng.random(rows) < 0.7, int(rng.integers(1, 21))
        assert ece_score(*case) == pytest.approx(laya.ece_score(*case), nan_ok=True)
    for bins in (0, -1, True, 2.5):
        case = np.ones(2), np.ones(2), bins
        assert outcome(ece_score, *case) == outcome(laya.ece_score, *case) == "refused"


@pytest.mark.parametrize("sharpness", [0.1, 0.7, 1, 3, 20])
def test_one_temperature(sharpness):
    pairs = [record[1:] for record in generate(3, (200, 0, 3, sharpness), (100, 0, 6, sharpness))]
    for min_n in (None, 10, 300, 301):
        expected = laya.fit_one_temperature(pairs, min_n)
        assert temperature.fit_one_temperature(pairs, min_n) == pytest.approx(expected, rel=0.01)


def test_soft_and_padded_targets():
    rng = np.random.default_rng(4)
    padded = [(0, np.r_[row * 2, 99], np.r_[softmax(row), 0], 3) for row in rng.normal(size=(50, 3))]
    expected = laya.fit_temperature_map(padded)["temperature"]
    assert temperature.fit_temperature_map(padded)["temperature"] == pytest.approx(expected, rel=0.01)


@pytest.mark.parametrize("compute_ece", [False, True])
def test_temperature_map(records, compute_ece):
    ours, theirs = (module.fit_temperatures(records, compute_ece, 7) for module in (temperature, laya))
    assert ours.keys() == theirs.keys()
    assert ours["n_by_bucket"] == theirs["n_by_bucket"]
    for key in ("temperature", "temperature_by_options"):
        assert ours[key] == pytest.approx(theirs[key], rel=0.005)
    # Outside the bounds, the reference's search stops short of the optimum.
    assert ours["temperature_clamped"] == {
        name: entry | {"fitted": pytest.approx(entry["fitted"], rel=0.5)}
        for name, entry in theirs["temperature_clamped"].items()
    }
    for key, value in theirs.get("report", {}).items():
        assert ours["report"][key] == (value if isinstance(value, list) else pytest.approx(value, abs=1e-3))


@pytest.mark.parametrize(
    "record", [("noul", [0, 1], [0, 1]), (7, [0, 1], [0, 1]), (2, [0, 1], 1), (2, [0, np.nan], [0, 1])]
)
def test_malformed_records(record):
    assert (
        outcome(temperature.fit_temperature_map, [record]) == outcome(laya.fit_temperature_map, [record]) == "refused"
    )


SCALE = [2.0, 0.6, 4.0], {"choice:3-5": 2.5}


@pytest.mark.parametrize("bins", [1, 7, 15])
def test_binning(records, bins):
    ours, theirs = (module.fit_binning_map(records, *SCALE, bins=bins) for module in (binning, laya))
    assert ours == {bucket: entry | {"values": pytest.approx(entry["values"])} for bucket, entry in theirs.items()}
    for confidence in np.linspace(0, 1, 43):
        for bucket in ("noul:2", "choice:3-5", "choice:11+"):
            assert binning.apply_binning_map(confidence, bucket, ours) == laya.apply_binning_map(
                confidence, bucket, ours
            )


def test_fit_binning_stores_the_map_on_the_model(records):
    agent = SimpleNamespace(temperature=SCALE[0], temperature_by_options=SCALE[1])
    assert fit_binning(agent, records) == agent.binning_map == binning.fit_binning_map(records, *SCALE)


@pytest.mark.parametrize("target_error", [0.02, 0.1, 0.3])
@pytest.mark.parametrize("conservative", [True, False])
@pytest.mark.parametrize("binned", [True, False])
def test_thresholds(records, target_error, conservative, binned):
    some = records[:2500]
    binning_map = binning.fit_binning_map(some, *SCALE) if binned else None
    options = {"binning_map": binning_map, "target_error": target_error, "conservative": conservative}
    expected = laya.fit_abstention_thresholds(some, *SCALE, **options)
    assert thresholds.fit_abstention_thresholds(some, *SCALE, **options) == pytest.approx(expected)


@pytest.mark.parametrize(
    "value",
    [
        *(0, 1, 0.5, -0.1, 1.1, True, None, "0.5", float("nan"), [0.5], {}, {"default": True}, {"noul": 0.5}, {2: 0.5}),
        *({"default": 1}, {"choice:3-5": 0.4, "default": 0.2}, {"choice:4": 0.4}, dict.fromkeys(kinds.BUCKETS, 0.3)),
    ],
)
def test_checking_thresholds(value):
    for name in ("check_min_confidence", "check_min_confidence_map"):
        assert outcome(getattr(gate, name), value) == outcome(getattr(laya, name), value)


def test_gate():
    rng = random.Random(5)

    def answer():
        fields = {
            "type": rng.choice([*kinds.QTYPES, "other"]),
            "probabilities": dict.fromkeys(range(rng.randrange(14)), 0.1),
            "answer_confidence": rng.choice([rng.random(), rng.random(), 0.5, None, True, "0.2", float("inf")]),
            "confidence": rng.random(),
            "low_confidence": True,
        }
        return {key: value for key, value in fields.items() if rng.random() < 0.75}

    for _ in range(400):
        results = [{"answers": {"a": answer(), "b": answer(), "c": None}}, {}]
        by_bucket = {bucket: rng.random() for bucket in rng.sample([*kinds.BUCKETS, "default"], 6)}
        first = results[0]["answers"]["a"]
        assert gate.resolve_min_confidence(first, by_bucket, 0.3) == laya.resolve_min_confidence(first, by_bucket, 0.3)
        threshold = rng.choice([by_bucket, 0.0, 0.5, 1, None])
        for name in ("apply_confidence_gate", "flag_low_confidence")[: 1 if threshold is None else 2]:
            ours, theirs = copy.deepcopy(results), copy.deepcopy(results)
            getattr(gate, name)(ours, threshold)
            getattr(laya, name)(theirs, threshold)
            assert ours == theirs


@pytest.mark.parametrize("leading", [(), (3,)])
def test_proper_reward_and_its_gradient(leading):
    generator = torch.Generator().manual_seed(6)
    mask = torch.arange(6) < torch.randint(1, 7, (80, 1), generator=generator)
    target = torch.randn(80, 6, generator=generator).mul(9).masked_fill(~mask, -torch.inf).softmax(-1)
    logits = torch.randn(*leading, 80, 6, generator=generator).mul(4).requires_grad_()
    qtype = torch.randint(0, 3, (80,), generator=generator)
    for weights in ((), (0.2, 3.0, -4.0)):
        ours, theirs = (m.proper_reward(logits.softmax(-1), target, qtype, mask, *weights) for m in (scoring, laya))
        torch.testing.assert_close(ours, theirs)
        torch.testing.assert_close(*(torch.autograd.grad(reward.sum(), logits) for reward in (ours, theirs)))


@pytest.mark.parametrize("lam", [0.0, 0.6, 1.0])
def test_td_lambda_targets(lam):
    generator = torch.Generator().manual_seed(7)
    p_true, outcomes = torch.rand(2, 60, generator=generator)
    batch = {
        "target": torch.stack([1 - outcomes, outcomes, torch.zeros(60)], 1),
        "ep_group": torch.randint(-1, 12, (60,), generator=generator),
        "ep_step": torch.randperm(60, generator=generator),
    }
    for given in (batch, {"target": batch["target"]}, batch | {"ep_group": torch.full((60,), -1)}):
        expected = laya.td_lambda_targets(p_true, given, lam)
        torch.testing.assert_close(scoring.td_lambda_targets(p_true, given, lam), expected)
