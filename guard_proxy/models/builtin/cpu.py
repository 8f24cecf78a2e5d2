"""The readers and the scout in int8, on the CPU."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from guard_proxy.models.builtin.encoders import SMALL, WEIGHTS
from guard_proxy.models.builtin.layout import SCOUT_DILATIONS, ReaderShape
from guard_proxy.models.builtin.runtime import Session, mapped, origin, word_vectors
from guard_proxy.models.builtin.store import built, checksum
from guard_proxy.models.builtin.tokens import Ids
from guard_proxy.models.builtin.weights import ADAPTERS, Floats, part_of

_SCOUT_CHUNK = 2048
_SCOUT_REACH = sum(SCOUT_DILATIONS)


class CpuReader:
    def __init__(self, shape: ReaderShape, weights: Path, encoders: Path | None) -> None:
        def build(target: Path) -> None:
            from guard_proxy.models.builtin.graph import write_encoder

            trained, pretrained = part_of(weights, shape.name), shape.encoder.fetch(WEIGHTS, encoders)
            write_encoder(target / "graph.onnx", shape.encoder, pretrained, shape.layers, trained)
            np.save(target / "roles.npy", trained["roles"])

        inputs = f"{origin(shape.encoder, encoders)} {checksum(weights / ADAPTERS)}"
        folder = built(f"{shape.name}-reader", inputs, build)
        self._words = word_vectors(shape.encoder, encoders)
        self._roles = np.load(folder / "roles.npy")
        self._session = Session(folder / "graph.onnx")

    def __call__(self, windows: Sequence[Ids], roles: Sequence[int]) -> Floats:
        pairs = zip(windows, roles, strict=True)
        return np.array([self._session(self._words(ids) + self._roles[role]) for ids, role in pairs])


class CpuScout:
    def __init__(self, weights: Path, encoders: Path | None) -> None:
        def build(target: Path) -> None:
            from guard_proxy.models.builtin.graph import write_scout

            write_scout(target, SMALL.fetch(WEIGHTS, encoders), part_of(weights, "scout"))

        folder = built("scout", f"{origin(SMALL, encoders)} {checksum(weights / ADAPTERS)}", build)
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
