"""Trains the reader and the scout. Both use a GPU where there is one."""

import os
import sys
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file, save_file
from torch import Tensor, nn
from torch.utils.data import DataLoader

from guard_proxy.models.builtin.encoder import WEIGHTS, WORD_VECTORS, fetch
from guard_proxy.models.builtin.network import Reader, Scout, restore, trained
from guard_proxy.models.builtin.weights import FORMAT, READER, SCOUT, read_trained
from guard_proxy.training.batches import Batch, Batches
from guard_proxy.training.loss import Loss

_DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")
_READER_RATE, _AT_BATCH_TOKENS = 2e-3, 20_000
_SCOUT_RATE = 3e-3
_WARM_UP = 0.05
_CHECKPOINT_STEPS = 250


@dataclass(frozen=True)
class Run:
    batches: Batches
    steps: int
    out: Path
    """The folder that checkpoints and the result go to."""
    encoder: Path | None = None
    start_from: Path | None = None


def fit_reader(run: Run) -> None:
    reader, loss = Reader(run.encoder, _DEVICE), Loss().to(_DEVICE)
    for frozen in reader.parameters():
        if not frozen.requires_grad and frozen.ndim == 2:
            frozen.data = frozen.data.bfloat16()
    rate = _READER_RATE * min(1.0, (run.batches.tokens / _AT_BATCH_TOKENS) ** 0.3)
    _fit(run, READER, reader, rate, lambda batch: reader(batch.packed), loss.reader)


def fit_scout(run: Run) -> None:
    scout, loss = Scout(), Loss().to(_DEVICE)
    words = load_file(fetch(WEIGHTS, run.encoder))[WORD_VECTORS].to(_DEVICE)
    _fit(run, SCOUT, scout, _SCOUT_RATE, lambda batch: scout(words, batch.packed), loss.scout)


def _fit(
    run: Run,
    file: str,
    part: nn.Module,
    rate: float,
    forward: Callable[[Batch], Any],
    loss: Callable[[Any, Batch], Tensor],
) -> None:
    if run.start_from:
        restore(part, read_trained(run.start_from / file))
    parameters = trained(part.to(_DEVICE).train())
    optimiser = torch.optim.AdamW(parameters.values(), rate, (0.9, 0.98), weight_decay=0.05, fused=True)
    schedule = torch.optim.lr_scheduler.LambdaLR(
        optimiser, lambda step: min((step + 1) / (run.steps * _WARM_UP), (1 - step / run.steps) / (1 - _WARM_UP))
    )
    workers = min(12, os.cpu_count() or 1) if _DEVICE.type == "cuda" else 0
    batches: Iterable[Batch] = DataLoader(run.batches, batch_size=None, num_workers=workers)
    started, losses = time.monotonic(), []
    for step, batch in zip(range(1, run.steps + 1), (each.to(_DEVICE) for each in batches), strict=False):
        with torch.autocast(_DEVICE.type, torch.bfloat16):
            output = forward(batch)
        value = loss(output, batch)
        value.backward()  # type: ignore[no-untyped-call]
        losses.append(value.detach())
        nn.utils.clip_grad_norm_(parameters.values(), 1.0)
        optimiser.step()
        optimiser.zero_grad()
        schedule.step()
        if step % _CHECKPOINT_STEPS == 0 or step in (10, run.steps):
            save_file({name: value.detach().half().cpu() for name, value in parameters.items()}, run.out / file, FORMAT)
            figures = f"{time.monotonic() - started:.0f} s, loss {torch.stack(losses).mean():.3f}"
            print(f"{file}: step {step} of {run.steps}, {figures}", file=sys.stderr)
            losses.clear()
