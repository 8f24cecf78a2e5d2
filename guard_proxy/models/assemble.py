"""The models that a policy calls for, put together."""

from pathlib import Path

from guard_proxy.calibration.profile import Calibration
from guard_proxy.entities.finders import Finders
from guard_proxy.errors import PolicyError
from guard_proxy.models.calibrated import Calibrated
from guard_proxy.models.encoder import LazyEmbedder
from guard_proxy.models.protocol import Model
from guard_proxy.models.similar import Similar
from guard_proxy.policy.expression import SimilarTo
from guard_proxy.policy.policy import Policy
from guard_proxy.policy.schema import ModelConfig


def builtin_model(config: ModelConfig) -> Model:
    # Imported here, so that a guard on another model never loads ONNX Runtime.
    from guard_proxy.models.builtin.model import load_builtin

    return load_builtin(config.encoder, config.device, config.weights)


def calibrated(policy: Policy, model: Model) -> Model:
    """The model through the policy's calibration file, if it names one."""
    if (path := policy.config.model.calibration) is None:
        return model
    try:
        return Calibrated(model, Calibration.load(path))
    except PolicyError as error:
        raise PolicyError(f"{policy.locate(('model', 'calibration'))}: {error}") from None


def comparers(policy: Policy, finders: Finders) -> dict[Path, Similar]:
    """One for each file that `similar_to` names."""
    embedder = LazyEmbedder(policy.config.model.encoder)
    paths = {test.path for test in policy.tests if isinstance(test, SimilarTo)}
    return {path: Similar(path, embedder, finders) for path in paths}
