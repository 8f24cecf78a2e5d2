"""The folder of what we trained: the package's own, or one that `guard-proxy train-model` wrote."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save_file

from guard_proxy.errors import ModelUnavailable

PACKAGED = Path(__file__).with_name("trained")
READER = "reader.safetensors"
SCOUT = "scout.safetensors"
LEXICON = "lexicon.safetensors"
TUNING = "tuning.safetensors"
CALIBRATION = "calibration.json"
FORMAT = {"version": "1"}

Floats = NDArray[np.float32]


@dataclass(frozen=True)
class Tuning:
    """What is fitted after training, on rows kept back from it."""

    scale: Floats
    """By question: one over the temperature."""
    bias: Floats
    """By role and question: added to the log-odds of a hazard."""
    length_slope: Floats
    """By question: taken from a hazard's log-odds for each e-fold of windows, to offset their many tries."""
    suspicion: Floats
    """By role and scouted hazard: the score above which a window must be read."""
    familiar: NDArray[np.uint8]
    """One bit a token: whether training saw it often enough."""

    @classmethod
    def load(cls, folder: Path) -> Self:
        return cls(**read_tensors(folder / TUNING))

    def save(self, folder: Path) -> None:
        save_file(asdict(self), folder / TUNING, FORMAT)


def read_trained(path: Path) -> dict[str, Floats]:
    return {name: value.astype(np.float32) for name, value in read_tensors(path).items()}


def read_tensors(path: Path) -> dict[str, NDArray[Any]]:
    try:
        with safe_open(path, "np") as file:
            if file.metadata() != FORMAT:
                raise ModelUnavailable(f"{path} has format {file.metadata()}, but this release reads {FORMAT}")
            names = file.keys()
            return {name: file.get_tensor(name) for name in names}
    except (OSError, SafetensorError) as error:
        raise ModelUnavailable(f"{path} is not a file that `guard-proxy train-model` wrote: {error}") from error
