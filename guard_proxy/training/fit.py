"""Trains the reader and the scout side by side, on the same batches."""

import os
import sys
import time
from collections.abc import Mapping
from pathlib import Path

import torch
from safetensors.torch import save_file
from torch import nn
from torch.utils.data import DataLoader

from guard_proxy.models.builtin.encoder import VOCABULARY, fetch
from guard_proxy.models.builtin.network import Reader, Scout, restore, trained
from guard_proxy.models.builtin.weights import FORMAT, part_of
from guard_proxy.training.batches import Batches
from guard_proxy.training.corpus import Pool
from guard_proxy.training.loss import Loss

_LEARNING_RATE = 2e-3
_SCOUT_LEARNING_RATE = 3e-3
_FULL_BATCH = 20_000
_WARM_UP = 0.05
_CHECKPOINT_STEPS = 250


def fit(
    pools: Mapping[str, Pool],
    out: Path,
    *,
    steps: int,
    batch_tokens: int,
    encoder: Path | None = None,
    seed: int = 0,
    start_from: Path | None = None,
) -> None:
    """Uses a GPU where there is one, and writes checkpoints to `out`."""
    torch.manual_seed(seed)
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    batches = Batches(pools, fetch(VOCABULARY, encoder), batch_tokens, seed)
    workers = min(12, os.cpu_count() or 1) if device.type == "cuda" else 0
    stream = iter(DataLoader(batches, batch_size=None, num_workers=workers))

    reader, scout = Reader(encoder, device), Scout()
    parts = nn.ModuleDict({"reader": reader, "scout": scout}).to(device).train()
    for name, part in parts.items():
        if start_from:
            restore(part, part_of(start_from, name))
    for frozen in parts.parameters():
        if not frozen.requires_grad and frozen.ndim == 2:
            frozen.data = frozen.data.bfloat16()
    rates = _LEARNING_RATE * min(1.0, (batch_tokens / _FULL_BATCH) ** 0.3), _SCOUT_LEARNING_RATE
    groups = [list(trained(part).values()) for part in parts.values()]
    optimiser = torch.optim.AdamW(
        [{"params": group, "lr": rate} for group, rate in zip(groups, rates, strict=True)],
        betas=(0.9, 0.98),
        weight_decay=0.05,
        fused=True,
    )
    schedule = torch.optim.lr_scheduler.LambdaLR(
        optimiser, lambda step: min((step + 1) / (steps * _WARM_UP), 1, (1 - step / steps) / (1 - _WARM_UP))
    )
    loss, started = Loss().to(device), time.monotonic()

    for step in range(1, steps + 1):
        batch = next(stream).to(device)
        with torch.autocast(device.type, torch.bfloat16):
            logits, planted = reader(batch.packed)
            scores = scout(reader.embeddings.word_embeddings(batch.packed.ids).float(), batch.packed)
        each = torch.stack([loss.reader(logits, planted, batch), loss.scout(scores, batch)])
        each.sum().backward()  # type: ignore[no-untyped-call]
        for group in groups:
            nn.utils.clip_grad_norm_(group, 1.0)
        optimiser.step()
        optimiser.zero_grad()
        schedule.step()
        if step % _CHECKPOINT_STEPS == 0 or step in (10, steps):
            save_file({name: value.detach().half().cpu() for name, value in trained(parts).items()}, out, FORMAT)
            figures = ", ".join(f"{name} {value:.3f}" for name, value in zip(parts, each.tolist(), strict=True))
            print(f"step {step} of {steps}, {time.monotonic() - started:.0f} s, loss: {figures}", file=sys.stderr)
