"""The reader in half precision, batched, in torch."""

import threading
from collections import deque
from collections.abc import Sequence
from concurrent.futures import Future
from pathlib import Path

import numpy as np
import torch

from guard_proxy.errors import ModelUnavailable
from guard_proxy.models.builtin.network import Adapted, Packed, Reader, restore
from guard_proxy.models.builtin.tokens import Ids
from guard_proxy.models.builtin.weights import READER, Floats, read_trained

_BATCH = 1024


class TorchReader:
    def __init__(self, weights: Path, encoder: Path | None, device: str) -> None:
        self._device = torch.device(device)
        if self._device.type == "cuda" and (self._device.index or 0) >= torch.cuda.device_count():
            raise ModelUnavailable(f"`model.device` is {device}, but torch {torch.__version__} finds no such GPU")
        reader = Reader(encoder, self._device)
        restore(reader, read_trained(weights / READER))
        for name, module in list(reader.named_modules()):
            if isinstance(module, Adapted):
                reader.set_submodule(name, module.merged())
        self._reader = reader.eval().to(self._device, torch.float16)
        self._waiting = deque[tuple[Sequence[Ids], Sequence[int], Future[Floats]]]()
        self._lock = threading.Lock()

    def __call__(self, windows: Sequence[Ids], roles: Sequence[int]) -> Floats:
        """Whichever thread gets the GPU next takes along the windows of all that are waiting."""
        mine = Future[Floats]()
        self._waiting.append((windows, roles, mine))
        with self._lock:
            if not mine.done():
                self._serve([self._waiting.popleft() for _ in range(len(self._waiting))])
        return mine.result()

    def _serve(self, calls: list[tuple[Sequence[Ids], Sequence[int], Future[Floats]]]) -> None:
        windows = [window for given, _, _ in calls for window in given]
        roles = [role for _, given, _ in calls for role in given]
        try:
            starts = range(0, len(windows), _BATCH)
            logits = np.concatenate([self._run(windows[at : at + _BATCH], roles[at : at + _BATCH]) for at in starts])
        except Exception as error:  # Every waiting thread must hear of it.
            for _, _, future in calls:
                future.set_exception(error)
            return
        for given, _, future in calls:
            future.set_result(logits[: len(given)])
            logits = logits[len(given) :]

    @torch.inference_mode()
    def _run(self, windows: Sequence[Ids], roles: Sequence[int]) -> Floats:
        logits: Floats = self._reader(Packed.of(windows, roles).to(self._device))[0].cpu().numpy()
        return logits
