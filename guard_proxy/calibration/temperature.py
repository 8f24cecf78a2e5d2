"""Temperature scaling: one divisor of the logits, chosen to make the labels likeliest."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from guard_proxy.calibration.metrics import Flags, Floats, ece_score
from guard_proxy.calibration.records import Block, Record, blocks_of, by_bucket, size_of, softmax
from guard_proxy.questions.kinds import QTYPES

LOWEST, HIGHEST = 0.5, 5.0
MIN_BUCKET_ROWS = 2000
MIN_TYPE_ROWS = 10
_HELD_OUT = 0.2
_SEARCH_MARGIN = 10.0


def fit_one_temperature(pairs: Sequence[Sequence[Any]], min_n: int | None = None) -> float:
    """The best temperature within 0.5 to 5 for (logits, target) pairs; 1 if there are under `min_n` (2,000)."""
    if len(pairs) < max(1, MIN_BUCKET_ROWS if min_n is None else min_n):
        return 1.0
    return _clamp(_best_temperature(blocks_of((0, *pair) for pair in pairs)))


def fit_temperature_map(records: Iterable[Record], compute_ece: bool = False, seed: int | None = 0) -> dict[str, Any]:
    """Fit `temperature`, a list by QTYPES, and `temperature_by_options` for the buckets with 2,000 records.

    `temperature_clamped` tells of fits that wanted to leave 0.5 to 5. With `compute_ece`, a fifth of each bucket that
    can spare it is kept out of the fit, and `report` gives the ECE on those records before and after.
    """
    buckets = by_bucket(blocks_of(records))
    fitting, held_out, too_small = _split(buckets, seed) if compute_ece else (buckets, {}, [])
    wanted = {name: _best_temperature(blocks) for name, blocks in fitting.items() if size_of(blocks) >= MIN_BUCKET_ROWS}
    by_options = {name: _clamp(value) for name, value in wanted.items()}
    for name, qtype in QTYPES.items():
        of_type = [block for blocks in fitting.values() for block in blocks if block.qtype == qtype]
        wanted[name] = _best_temperature(of_type) if size_of(of_type) >= MIN_TYPE_ROWS else 1.0
    by_type = [_clamp(wanted[name]) for name in QTYPES]
    result: dict[str, Any] = {
        "temperature": by_type,
        "temperature_by_options": by_options,
        "n_by_bucket": {name: size_of(blocks) for name, blocks in buckets.items()},
        "temperature_clamped": {
            name: {"fitted": value, "applied": _clamp(value), "bound": "min" if value < LOWEST else "max"}
            for name, value in wanted.items()
            if value != _clamp(value)
        },
    }
    if compute_ece:
        unseen = [block for blocks in held_out.values() for block in blocks]
        result["report"] = {
            "ece_before": ece_score(*judged(unseen, [1.0] * len(QTYPES), {})),
            "ece_after": ece_score(*judged(unseen, by_type, by_options)),
            "n": float(sum(result["n_by_bucket"].values())),
            "n_eval": float(size_of(unseen)),
            "buckets_excluded_from_eval": too_small,
        }
    return result


fit_temperatures = fit_temperature_map


def judged(blocks: Iterable[Block], by_type: Sequence[float], by_options: Mapping[str, float]) -> tuple[Floats, Flags]:
    """Each record's confidence under a temperature map, and whether its answer is right."""
    confidences, hits = [np.empty(0)], [np.empty(0, dtype=bool)]
    for block in blocks:
        confidence, correct = block.judged(_clamp(by_options.get(block.bucket, by_type[block.qtype])))
        confidences.append(confidence)
        hits.append(correct)
    return np.concatenate(confidences), np.concatenate(hits)


def _clamp(temperature: float) -> float:
    return min(HIGHEST, max(LOWEST, temperature))


def _best_temperature(blocks: Sequence[Block]) -> float:
    """The loss is convex in 1/T, so bisection on the sign of its slope finds the minimum."""

    def slope(temperature: float) -> float:
        return sum(float(((softmax(b.logits / temperature) - b.targets) * b.logits).sum()) for b in blocks)

    if abs(slope(1.0)) < 1e-9:
        return 1.0
    low, high = math.log(LOWEST) - _SEARCH_MARGIN, math.log(HIGHEST) + _SEARCH_MARGIN
    while high - low > 1e-6:
        middle = (low + high) / 2
        low, high = (middle, high) if slope(math.exp(middle)) > 0 else (low, middle)
    return math.exp((low + high) / 2)


Buckets = dict[str, list[Block]]


def _split(buckets: Buckets, seed: int | None) -> tuple[Buckets, Buckets, list[str]]:
    random = np.random.RandomState(seed)
    fitting, held_out, too_small = dict(buckets), {}, []
    for name, blocks in buckets.items():
        positions = np.sort(np.concatenate([block.positions for block in blocks]))
        spare = round(len(positions) * _HELD_OUT)
        if len(positions) - spare < MIN_BUCKET_ROWS:
            too_small.append(name)
            continue
        chosen = random.permutation(positions)[:spare]
        held_out[name] = [block.where(np.isin(block.positions, chosen)) for block in blocks]
        fitting[name] = [block.where(~np.isin(block.positions, chosen)) for block in blocks]
    return fitting, held_out, too_small
