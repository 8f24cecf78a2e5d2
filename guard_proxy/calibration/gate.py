"""The gate: marks each answer, in its JSON shape, as sure enough or not."""

import math
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from guard_proxy.errors import InputError
from guard_proxy.questions.kinds import BUCKETS, QTYPES, bucket_of

GATE_STATES = ("passed", "abstained", "unevaluated")
PASSED, ABSTAINED, UNEVALUATED = GATE_STATES

MinConfidence = float | Mapping[str, float]


def check_min_confidence(v: Any) -> float | dict[str, float]:
    """A number from 0 to 1, or a map of them by bucket. Raises InputError, which is a ValueError."""
    return check_min_confidence_map(v) if isinstance(v, Mapping) else _checked(v)


def check_min_confidence_map(m: Any) -> dict[str, float]:
    """Thresholds by bucket, such as `choice:3-5`, and `default`. A misspelt key, which gates nothing, is refused."""
    if not isinstance(m, Mapping) or not m:
        raise InputError(f"min_confidence by bucket must be a mapping with at least one entry, not {m!r}")
    for key in m:
        if key != "default" and key not in BUCKETS:
            raise InputError(f"min_confidence has no bucket {key!r}; use default or one of: {', '.join(BUCKETS)}")
    return {key: _checked(value) for key, value in m.items()}


def resolve_min_confidence(answer: Mapping[str, Any], thresholds: Mapping[str, float], default: float = 0.0) -> float:
    """The threshold of the answer's bucket, else the map's `default`, else this `default`."""
    kind, probabilities = answer.get("type"), answer.get("probabilities")
    options = len(probabilities) if isinstance(probabilities, Mapping) else 0
    fallback = thresholds.get("default", default)
    if kind not in QTYPES or not (options or kind == "noul"):
        return fallback
    return thresholds.get(bucket_of(kind, options), fallback)


def flag_low_confidence(results: Iterable[Mapping[str, Any]], min_confidence: MinConfidence) -> None:
    """Set `low_confidence` on the answers that are under their threshold, and clear it from the rest."""
    for answer in _answers(results):
        confidence = _confidence(answer)
        if confidence is not None and confidence < _threshold(answer, min_confidence):
            answer["low_confidence"] = True
        else:
            answer.pop("low_confidence", None)


def apply_confidence_gate(results: Iterable[Mapping[str, Any]], min_confidence: MinConfidence | None = None) -> None:
    """Also write `abstention`, one of GATE_STATES, and `abstention_threshold`. With no threshold, write nothing.

    Each result is `{"answers": {id: answer}}`. An answer with no usable confidence is `unevaluated`.
    """
    if min_confidence is None:
        return
    results = list(results)
    flag_low_confidence(results, min_confidence)
    for answer in _answers(results):
        judged = ABSTAINED if "low_confidence" in answer else PASSED
        answer["abstention"] = UNEVALUATED if _confidence(answer) is None else judged
        answer["abstention_threshold"] = _threshold(answer, min_confidence)


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool) and math.isfinite(value)


def _checked(value: Any) -> float:
    if not _is_number(value) or not 0 <= value <= 1:
        raise InputError(f"min_confidence must be a number from 0 to 1, not {value!r}")
    return float(value)


def _answers(results: Iterable[Mapping[str, Any]]) -> Iterator[dict[str, Any]]:
    for result in results:
        if isinstance(result, Mapping) and isinstance(answers := result.get("answers"), Mapping):
            yield from (answer for answer in answers.values() if isinstance(answer, dict))


def _confidence(answer: Mapping[str, Any]) -> float | None:
    return next((answer[key] for key in ("answer_confidence", "confidence") if _is_number(answer.get(key))), None)


def _threshold(answer: Mapping[str, Any], min_confidence: MinConfidence) -> float:
    return (
        resolve_min_confidence(answer, min_confidence) if isinstance(min_confidence, Mapping) else float(min_confidence)
    )
