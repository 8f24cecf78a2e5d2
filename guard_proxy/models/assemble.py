"""The models that a policy calls for, put together."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from guard_proxy.calibration.profile import Calibration
from guard_proxy.errors import PolicyError
from guard_proxy.models.calibrated import Calibrated
from guard_proxy.models.protocol import Model
from guard_proxy.models.similar import Similar
from guard_proxy.policy.expression import SimilarTo
from guard_proxy.policy.policy import Policy
from guard_proxy.policy.schema import ModelConfig


def builtin_model(config: ModelConfig) -> Model:
    # Imported here, so that a guard on another model never loads ONNX Runtime.
    from guard_proxy.models.builtin.model import load_builtin

    return load_builtin(config.encoder, config.device, config.second_reader, config.weights)


def calibrated(policy: Policy, model: Model) -> Model:
    """The model through the policy's calibration file, if it names one."""
    if (path := policy.config.model.calibration) is None:
        return model
    try:
        return Calibrated(model, Calibration.load(path))
    except PolicyError as error:
        raise PolicyError(f"{policy.locate(('model', 'calibration'))}: {error}") from None


def comparers(policy: Policy) -> dict[Path, Similar]:
    """One for each file that `similar_to` names."""
    embedder = _LazyEmbedder(policy.config.model.encoder)
    return {path: Similar(path, embedder) for path in {t.path for t in policy.tests if isinstance(t, SimilarTo)}}


class _LazyEmbedder:
    """Only a near match needs vectors, and most policies never see one."""

    def __init__(self, encoder: Path | None) -> None:
        self._encoder = encoder

    def embed(self, texts: Sequence[str]) -> NDArray[np.float32]:
        from guard_proxy.models.builtin.embedder import load_embedder

        return load_embedder(self._encoder).embed(texts)
