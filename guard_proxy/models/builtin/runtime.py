"""Runs the int8 graphs with ONNX Runtime, and builds them on first use."""

import os
import shutil
from collections.abc import Callable
from functools import cache
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from guard_proxy.models.builtin.encoder import VOCABULARY, WEIGHTS, fetch, origin
from guard_proxy.models.builtin.store import built
from guard_proxy.models.builtin.tokens import Ids
from guard_proxy.models.builtin.weights import Floats


class Session:
    """One graph, run on one text at a time: int8 activations are scaled per run, so a batch would sway its members."""

    def __init__(self, path: Path) -> None:
        # ONNX Runtime reports to its makers unless it is told not to before it is imported.
        os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        options.enable_mem_pattern = False  # It keeps a plan for every length of text.
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        self._session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])

    def __call__(self, vectors: Floats) -> Floats:
        output: Floats = self._session.run(None, {"x": vectors[None]})[0][0]
        return output


def mapped(path: Path) -> NDArray[np.generic]:
    return np.asarray(np.load(path, mmap_mode="r"))


@cache
def words_folder(folder: Path | None) -> Path:
    def build(target: Path) -> None:
        from guard_proxy.models.builtin.graph import write_words

        shutil.copyfile(fetch(VOCABULARY, folder), target / VOCABULARY)
        write_words(target, fetch(WEIGHTS, folder))

    return built("words", origin(folder), build)


@cache
def word_vectors(folder: Path | None) -> Callable[[Ids], Floats]:
    words, scales = (mapped(words_folder(folder) / name) for name in ("words.npy", "scales.npy"))
    return lambda ids: np.multiply(words[ids], scales[ids, None], dtype=np.float32)
