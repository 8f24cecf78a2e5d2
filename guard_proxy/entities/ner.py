"""Names and places, by a token classifier from the model hub."""

import re
import threading
from collections.abc import Iterator
from typing import Any

from guard_proxy.entities.config import NerConfig
from guard_proxy.entities.scan import Hit, Scan
from guard_proxy.errors import ModelUnavailable, needs_extra

_OVERLAP_TOKENS = 32
_PLACES = ("LOC", "LOCATION", "STREET")
# News text, which such models learn from, has streets without their numbers.
_HOUSE_NUMBER = re.compile(r"\b\d{1,5}[A-Za-z]? $")
_STREET = re.compile(r"(?i).*\b(?:street|st|road|rd|avenue|ave|lane|drive|boulevard|blvd|way|court|place|rue)\b")


class NerFinder:
    def __init__(self, config: NerConfig) -> None:
        try:
            import torch  # noqa: F401
            from transformers import pipeline
        except ImportError:
            raise ModelUnavailable(needs_extra("`entities.ner`", "torch")) from None
        try:
            self._classify: Any = pipeline(
                "token-classification", config.model, aggregation_strategy="first", stride=_OVERLAP_TOKENS, device="cpu"
            )
        except (OSError, ValueError) as error:
            raise ModelUnavailable(f'cannot load the NER model "{config.model}": {error}') from error
        known = {re.sub("^[BI]-", "", label) for label in self._classify.model.config.label2id or ()} - {"O"}
        if unknown := config.labels.keys() - known:
            raise ModelUnavailable(f'"{config.model}" has no label {min(unknown)}; it has {", ".join(sorted(known))}')
        self._config, self._lock = config, threading.Lock()

    def __call__(self, scan: Scan) -> Iterator[Hit]:
        text = scan.text
        with self._lock:
            entities = self._classify(text) if text.strip() else []
        for entity in entities:
            label, start, end, score = (entity[key] for key in ("entity_group", "start", "end", "score"))
            if label not in self._config.labels or score < self._config.min_confidence:
                continue
            if label in _PLACES and _STREET.match(text, start, end):
                number = _HOUSE_NUMBER.search(text, max(0, start - 8), start)
                start = number.start() if number else start
            yield self._config.labels[label], start, end, float(score), "ner"
