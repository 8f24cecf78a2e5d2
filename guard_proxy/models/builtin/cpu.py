"""The reader and the scout in int8, on the CPU."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from guard_proxy.models.builtin.encoder import WEIGHTS, fetch, origin
from guard_proxy.models.builtin.layout import LAYERS, SCOUT_DILATIONS
from guard_proxy.models.builtin.runtime import Session, mapped, word_vectors
from guard_proxy.models.builtin.store import built, checksum
from guard_proxy.models.builtin.tokens import Ids
from guard_proxy.models.builtin.weights import READER, SCOUT, Floats, read_trained

_SCOUT_CHUNK = 2048
_SCOUT_REACH = sum(SCOUT_DILATIONS)


class CpuReader:
    def __init__(self, weights: Path, encoder: Path | None) -> None:
        def build(target: Path) -> None:
            from guard_proxy.models.builtin.graph import write_encoder

            trained, pretrained = read_trained(weights / READER), fetch(WEIGHTS, encoder)
            write_encoder(target / "graph.onnx", pretrained, LAYERS, trained)
            np.save(target / "roles.npy", trained["roles"])

        inputs = f"{origin(encoder)} {checksum(weights / READER)}"
        folder = built("reader", inputs, build)
        self._words = word_vectors(encoder)
        self._roles = np.load(folder / "roles.npy")
        self._session = Session(folder / "graph.onnx")

    def __call__(self, windows: Sequence[Ids], roles: Sequence[int]) -> Floats:
        pairs = zip(windows, roles, strict=True)
        return np.array([self._session(self._words(ids) + self._roles[role]) for ids, role in pairs])


class CpuScout:
    def __init__(self, weights: Path, encoder: Path | None) -> None:
        def build(target: Path) -> None:
            from guard_proxy.models.builtin.graph import write_scout

            write_scout(target, fetch(WEIGHTS, encoder), read_trained(weights / SCOUT))

        folder = built("scout", f"{origin(encoder)} {checksum(weights / SCOUT)}", build)
        self._features = mapped(folder / "features.npy")
        self._roles = np.load(folder / "roles.npy")
        self._session = Session(folder / "graph.onnx")

    def __call__(self, ids: Ids, role: int, spans: Sequence[tuple[int, int]]) -> Floats:
        """[window, scouted hazard]: the score of the window's most suspect token."""
        chunks = []
        for start in range(0, len(ids), _SCOUT_CHUNK):
            before = min(start, _SCOUT_REACH)
            features = self._features[ids[start - before : start + _SCOUT_CHUNK + _SCOUT_REACH]]
            chunks.append(self._session(features + self._roles[role])[:, before : before + _SCOUT_CHUNK])
        scores = np.concatenate(chunks, axis=1)
        return np.array([scores[:, start:end].max(1) for start, end in spans])
