"""Joins pretrained weights and what we trained into int8 ONNX graphs, with NumPy and no torch.

The graphs mirror `network.py`, and a test holds the two to the same answers.
"""

from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper
from safetensors import safe_open

from guard_proxy.models.builtin.encoder import (
    ATTENTION_HEADS,
    EPSILON,
    VOCABULARY_SIZE,
    WIDTH,
    WORD_VECTORS,
)
from guard_proxy.models.builtin.layout import PLANTED_SHARE, SCOUT_DILATIONS
from guard_proxy.models.builtin.weights import Floats

Trained = Mapping[str, Floats]

# Weights use 7 of their 8 bits: without VNNI, x86 adds pairs of byte products in 16 bits, and full range saturates.
_WEIGHT_RANGE = 63


class _Graph:
    def __init__(self) -> None:
        self._nodes: list[onnx.NodeProto] = []
        self._constants: list[TensorProto] = []

    def op(self, kind: str, *inputs: str | NDArray[Any], **attributes: Any) -> str:
        kind, _, domain = kind.partition("@")
        names = [value if isinstance(value, str) else self._constant(value) for value in inputs]
        output = f"v{len(self._nodes)}"
        self._nodes.append(helper.make_node(kind, names, [output], domain=domain, **attributes))
        return output

    def _constant(self, value: NDArray[Any]) -> str:
        self._constants.append(numpy_helper.from_array(value, f"c{len(self._constants)}"))
        return self._constants[-1].name

    def dense(self, x: str, weight: Floats, bias: Floats) -> str:
        integers, scale = _quantised(weight, _WEIGHT_RANGE)
        return self.op("DynamicQuantizeMatMul@com.microsoft", x, np.ascontiguousarray(integers.T), scale, "", bias)

    def save(self, path: Path, shape: list[int | str], output: str) -> None:
        inputs = [helper.make_tensor_value_info("x", TensorProto.FLOAT, shape)]
        outputs = [helper.make_tensor_value_info(output, TensorProto.FLOAT, None)]
        graph = helper.make_graph(self._nodes, path.stem, inputs, outputs, self._constants)
        opsets = [helper.make_opsetid("", 17), helper.make_opsetid("com.microsoft", 1)]
        model = helper.make_model(graph, opset_imports=opsets, ir_version=8)
        onnx.save(model, path, save_as_external_data=True, location=f"{path.stem}.bin")


def write_words(folder: Path, pretrained: Path) -> None:
    """The word vectors as int8 rows and their scales, for workers to share by memory-mapping."""
    integers, scales = zip(*(_quantised(rows, 127) for rows in _word_vectors(pretrained)), strict=True)
    np.save(folder / "words.npy", np.concatenate(integers))
    np.save(folder / "scales.npy", np.concatenate(scales))


def write_encoder(path: Path, pretrained: Path, layers: int, trained: Trained) -> None:
    """Word vectors of one text in; logits out, or the mean vector where nothing was trained."""
    tensor: Callable[[str], Floats] = safe_open(pretrained, "np").get_tensor
    graph = _Graph()

    def pair(name: str) -> tuple[Floats, Floats]:
        weight = tensor(f"{name}.weight")
        if f"{name}.up" in trained:
            weight = weight + trained[f"{name}.up"] @ trained[f"{name}.down"]
        return weight, tensor(f"{name}.bias")

    def add_and_norm(x: str, skip: str, name: str) -> str:
        return graph.op("LayerNormalization", graph.op("Add", x, skip), *pair(name), epsilon=EPSILON)

    positions = tensor("embeddings.position_embeddings.weight")
    positions = positions + tensor("embeddings.token_type_embeddings.weight")[0]
    used = graph.op("Slice", positions, np.array([0]), graph.op("Shape", "x", start=1, end=2))
    x = add_and_norm("x", used, "embeddings.LayerNorm")
    for layer in (f"encoder.layer.{index}" for index in range(layers)):
        qkv = (graph.dense(x, *pair(f"{layer}.attention.self.{part}")) for part in ("query", "key", "value"))
        mixed = graph.op("MultiHeadAttention@com.microsoft", *qkv, num_heads=ATTENTION_HEADS)
        mixed = graph.dense(mixed, *pair(f"{layer}.attention.output.dense"))
        x = add_and_norm(mixed, x, f"{layer}.attention.output.LayerNorm")
        wide = graph.op("Gelu@com.microsoft", graph.dense(x, *pair(f"{layer}.intermediate.dense")))
        x = add_and_norm(graph.dense(wide, *pair(f"{layer}.output.dense")), x, f"{layer}.output.LayerNorm")

    output = graph.op("ReduceMean", x, axes=[1], keepdims=0)
    if trained:
        pooled = graph.op("Concat", output, graph.op("ReduceMax", x, axes=[1], keepdims=0), axis=1)
        hidden = graph.op("Relu", graph.op("Gemm", pooled, trained["hidden.weight"], trained["hidden.bias"], transB=1))
        output = graph.op("Gemm", hidden, trained["heads.weight"], trained["heads.bias"], transB=1)
        planted = graph.op("Add", graph.op("MatMul", x, trained["planted.weight"].T.copy()), trained["planted.bias"])
        worst = graph.op("ReduceMax", planted, axes=[1], keepdims=0)
        output = graph.op("Add", output, graph.op("Mul", worst, PLANTED_SHARE))
    graph.save(path, [1, "tokens", WIDTH], output)


def write_scout(folder: Path, pretrained: Path, trained: Trained) -> None:
    """The scout's first two layers see one word at a time, so they are worked out now for every word."""

    def features(rows: Floats) -> NDArray[np.float16]:
        rows = rows / np.sqrt((rows * rows).mean(1, keepdims=True) + 1e-6)
        hidden = np.maximum(rows @ trained["hidden.weight"].T + trained["hidden.bias"], 0)
        return np.asarray(hidden @ trained["features.weight"].T + trained["features.bias"], np.float16)

    np.save(folder / "features.npy", np.concatenate([features(rows) for rows in _word_vectors(pretrained)]))
    np.save(folder / "roles.npy", trained["roles"])
    graph = _Graph()
    x = graph.op("Transpose", "x", perm=[0, 2, 1])
    for index, step in enumerate(SCOUT_DILATIONS):
        weight, bias = trained[f"layers.{index}.weight"], trained[f"layers.{index}.bias"]
        x = graph.op("Add", x, graph.op("Relu", graph.op("Conv", x, weight, bias, dilations=[step], pads=[step, step])))
    scores = graph.op("Conv", x, trained["heads.weight"][:, :, None], trained["heads.bias"])
    graph.save(folder / "graph.onnx", [1, "tokens", trained["roles"].shape[1]], scores)


def _word_vectors(pretrained: Path, step: int = 8192) -> Iterator[Floats]:
    for start in range(0, VOCABULARY_SIZE, step):
        # Opened for each slice, so that the pages already read are let go.
        with safe_open(pretrained, "np") as source:
            yield source.get_slice(WORD_VECTORS)[start : min(start + step, VOCABULARY_SIZE)]


def _quantised(rows: Floats, limit: int) -> tuple[NDArray[np.int8], Floats]:
    scale = np.maximum(np.abs(rows).max(1), 1e-8) / limit
    return np.rint(rows / scale[:, None]).astype(np.int8), scale.astype(np.float32)
