"""Histogram binning: replace a confidence with the accuracy that was seen at that confidence."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from guard_proxy.calibration.checks import check_count
from guard_proxy.calibration.records import Record, blocks_of, by_bucket, size_of
from guard_proxy.calibration.temperature import judged

BinningMap = Mapping[str, Mapping[str, Any]]
MIN_BINNING_ROWS = 200


def fit_binning_map(
    records: Iterable[Record],
    temperature: Sequence[float],
    temperature_by_options: Mapping[str, float],
    *,
    bins: int = 15,
    min_bucket_n: int = MIN_BINNING_ROWS,
) -> dict[str, dict[str, Any]]:
    """`{bucket: {"bins": N, "values": [...]}}`, for use after these temperatures. An empty bin keeps its middle."""
    check_count("bins", bins)
    fitted = {}
    for bucket, blocks in by_bucket(blocks_of(records)).items():
        if size_of(blocks) >= min_bucket_n:
            confidences, correct = judged(blocks, temperature, temperature_by_options)
            index = np.minimum((confidences * bins).astype(int), bins - 1)
            counts, hits = np.bincount(index, minlength=bins), np.bincount(index, correct, minlength=bins)
            values = np.where(counts > 0, hits / np.maximum(counts, 1), (np.arange(bins) + 0.5) / bins)
            fitted[bucket] = {"bins": int(bins), "values": values.tolist()}
    return fitted


def apply_binning_map(confidence: float, bucket: str, binning_map: BinningMap) -> float:
    """The binned confidence; or the same one, if the map does not cover the bucket."""
    if not (entry := binning_map.get(bucket)):
        return float(confidence)
    return float(entry["values"][min(entry["bins"] - 1, max(0, int(confidence * entry["bins"])))])
