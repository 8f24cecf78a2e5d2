"""unitary/toxic-bert at its quickest on a CPU: fused and quantised by ONNX Runtime's own tools. Needs torch."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from benchmarks.harness.servers import ROOT

NAME = "unitary/toxic-bert"
_FOLDER = ROOT / ".venv" / "toxic-bert"


def in_int8() -> Callable[[str], Any]:
    """Gives the logits of one text. The graph is built on first use."""
    import numpy as np
    import onnxruntime
    from tokenizers import Tokenizer

    if not (graph := _FOLDER / "int8.onnx").exists():
        _build(graph)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session, tokenizer = onnxruntime.InferenceSession(graph, options), Tokenizer.from_file(f"{_FOLDER}/tokenizer.json")

    def logits(text: str) -> Any:
        ids = np.array([tokenizer.encode(text).ids])
        return session.run(None, {"ids": ids, "mask": np.ones_like(ids)})[0]

    return logits


def _build(graph: Path) -> None:
    import onnx
    import torch
    from onnxruntime.quantization import quantize_dynamic
    from onnxruntime.transformers.optimizer import optimize_model
    from transformers import AutoModelForSequenceClassification, AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(NAME)
    tokenizer.save_pretrained(_FOLDER)
    model = AutoModelForSequenceClassification.from_pretrained(NAME, attn_implementation="eager").eval()
    sample, draft = tokenizer("Have a nice day.", return_tensors="pt"), _FOLDER / "draft.onnx"
    inputs, axes = (sample.input_ids, sample.attention_mask), {"ids": {1: "tokens"}, "mask": {1: "tokens"}}
    torch.onnx.export(model, inputs, draft, input_names=list(axes), dynamic_axes=axes, dynamo=False)
    fused = optimize_model(
        str(draft), "bert", model.config.num_attention_heads, model.config.hidden_size, opt_level=0
    ).model
    fused.opset_import.append(onnx.helper.make_opsetid("com.microsoft", 1))
    quantize_dynamic(fused, draft, extra_options={"DefaultTensorType": onnx.TensorProto.FLOAT})
    draft.rename(graph)
