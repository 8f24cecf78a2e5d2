"""The stock sentence encoder, for those who may never need it."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class LazyEmbedder:
    """Loads the encoder when the first text is embedded."""

    folder: Path | None = None

    def embed(self, texts: Sequence[str]) -> NDArray[np.float32]:
        from guard_proxy.models.builtin.embedder import load_embedder

        return load_embedder(self.folder).embed(texts)
