"""Abstention thresholds: how sure an answer must be for the accepted ones to be right often enough."""

from collections.abc import Iterable, Mapping, Sequence

from guard_proxy.calibration.binning import BinningMap, apply_binning_map
from guard_proxy.calibration.metrics import risk_coverage
from guard_proxy.calibration.records import Record, blocks_of, by_bucket, size_of
from guard_proxy.calibration.temperature import judged
from guard_proxy.errors import InputError

MIN_THRESHOLD_ROWS = 100


def fit_abstention_thresholds(
    records: Iterable[Record],
    temperature: Sequence[float],
    temperature_by_options: Mapping[str, float],
    *,
    binning_map: BinningMap | None = None,
    target_error: float = 0.1,
    min_bucket_n: int = MIN_THRESHOLD_ROWS,
    conservative: bool = True,
) -> dict[str, float]:
    """For each bucket, the lowest threshold at which the accepted records err no more than `target_error`; else 1.

    Pass the temperatures and binning that will be served, so that the cut is on the scale that the gate sees.
    `conservative` counts one error more than was seen. This is an estimate: an error budget gives a bound.
    """
    if isinstance(target_error, bool) or not 0 <= target_error <= 1:
        raise InputError(f"target_error must be a number from 0 to 1, not {target_error!r}")
    thresholds = {}
    for bucket, blocks in by_bucket(blocks_of(records)).items():
        if size_of(blocks) >= min_bucket_n:
            confidences, correct = judged(blocks, temperature, temperature_by_options)
            served = [round(apply_binning_map(value, bucket, binning_map or {}), 4) for value in confidences.tolist()]
            cuts, accepted, errors = risk_coverage(served, correct)
            good = cuts[(errors + conservative) / (accepted + conservative) <= target_error]
            thresholds[bucket] = float(good[-1]) if len(good) else 1.0
    return thresholds
