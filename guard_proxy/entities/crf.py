"""Entities that users teach by marking them in examples, learnt by CRFsuite."""

import bisect
import contextlib
import hashlib
import logging
import os
import tempfile
import threading
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import pycrfsuite

from guard_proxy.entities.features import Features, Sentence, tagged_spans
from guard_proxy.entities.lists import TOKEN
from guard_proxy.entities.marked import Example
from guard_proxy.entities.scan import Finder, Hit, Scan
from guard_proxy.text.segment import Span

_TRAINING = {"c1": 0.02, "c2": 0.05, "max_iterations": 80, "feature.possible_transitions": True}
_USUAL_TOKENS, _MOST_TOKENS = 40, 120
_TOKENS_WORTH_CACHING = 5000

_log = logging.getLogger(__name__)


class CrfFinder:
    def __init__(
        self, examples: Sequence[Example], hints: Sequence[Finder], min_confidence: float, cache: Path
    ) -> None:
        self._hints, self._min_confidence = hints, min_confidence
        sentences, tags = [], []
        for example in examples:
            scan = Scan(example.text)
            spans, sentence = self._tokens(scan)
            if spans:
                sentences.append(sentence)
                tags.append([tag or "O" for tag in _tags(spans, ((m.kind, m.start, m.end) for m in example.marks))])
        self._features = Features(sentences, tags)
        # The tagger reads these bytes in place, and keeps the current sentence in itself.
        self._model = self._fitted(sentences, tags, cache)
        self._tagger, self._lock = pycrfsuite.Tagger(), threading.Lock()
        self._tagger.open_inmemory(self._model)

    def __call__(self, scan: Scan) -> Iterator[Hit]:
        spans, (words, hints, joined) = self._tokens(scan)
        for piece in _pieces(scan.text, spans):
            rows = self._features.of(Sentence(words[piece], hints[piece], joined[piece]))
            with self._lock:
                tags = self._tagger.tag(rows)
                found = [
                    (first, last, kind, min(self._tagger.marginal(tags[at], at) for at in range(first, last)))
                    for first, last, kind in tagged_spans(tags)
                ]
            for first, last, kind, confidence in found:
                if confidence >= self._min_confidence:
                    yield kind, spans[piece.start + first][0], spans[piece.start + last - 1][1], confidence, "crf"

    def _tokens(self, scan: Scan) -> tuple[list[Span], Sentence]:
        spans = [token.span() for token in TOKEN.finditer(scan.text)]
        # CRFsuite takes C strings.
        text = scan.text.replace("\0", "?")
        hints = _tags(spans, (hit[:3] for finder in self._hints for hit in finder(scan)))
        joined = [start > 0 and not text[start - 1].isspace() for start, _ in spans]
        return spans, Sentence([text[start:end] for start, end in spans], hints, joined)

    def _fitted(self, sentences: list[Sentence], tags: list[list[str]], cache: Path) -> bytes:
        def rows() -> Iterator[tuple[list[list[str]], list[str]]]:
            return ((self._features.of(sentence, own), own) for sentence, own in zip(sentences, tags, strict=True))

        if sum(map(len, tags)) < _TOKENS_WORTH_CACHING:
            return _train(rows())
        digest = hashlib.sha256(repr(_TRAINING).encode())
        for row in rows():
            digest.update(repr(row).encode())
        path = cache / f"{digest.hexdigest()}.crfsuite"
        if model := _stored(path):
            return model
        _log.warning("Learning entities from %d examples. This is done once, and may take minutes.", len(tags))
        model = _train(rows())
        _store(path, model)
        return model


def _tags(spans: list[Span], marks: Iterable[tuple[str, int, int]]) -> list[str]:
    tags = [""] * len(spans)
    for kind, start, end in marks:
        first = bisect.bisect_right(spans, start, key=lambda span: span[1])
        for index in range(first, bisect.bisect_left(spans, end, key=lambda span: span[0])):
            tags[index] = f"{'B' if index == first else 'I'}-{kind}"
    return tags


def _pieces(text: str, spans: list[Span]) -> Iterator[slice]:
    """Lines, and long ones by sentence, so that what is read is like the examples."""
    first = 0
    for index in range(1, len(spans)):
        gap, length = text[spans[index - 1][1] : spans[index][0]], index - first
        ended = length >= _USUAL_TOKENS and text[spans[index - 1][0]] in ".!?。"
        if "\n" in gap or ended or length >= _MOST_TOKENS:
            yield slice(first, index)
            first = index
    if spans:
        yield slice(first, len(spans))


def _train(rows: Iterable[tuple[list[list[str]], list[str]]]) -> bytes:
    trainer = pycrfsuite.Trainer("lbfgs", _TRAINING, verbose=False)
    for features, tags in rows:
        trainer.append(features, tags)
    with tempfile.TemporaryDirectory() as folder:
        trainer.train(path := os.path.join(folder, "model"))
        return Path(path).read_bytes()


def _stored(path: Path) -> bytes | None:
    """CRFsuite does not check what it opens, so a stored model follows its own checksum."""
    try:
        stored = path.read_bytes()
    except OSError:
        return None
    return stored[32:] if hashlib.sha256(stored[32:]).digest() == stored[:32] else None


def _store(path: Path, model: bytes) -> None:
    # A cache that cannot be written costs only time.
    with contextlib.suppress(OSError):
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        path.write_bytes(hashlib.sha256(model).digest() + model)
