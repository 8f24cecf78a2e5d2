"""The model in torch: what is trained, and what runs on a GPU."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.nn import functional
from transformers import BertConfig, BertModel

from guard_proxy.models.builtin.encoder import (
    ATTENTION_HEADS,
    EPSILON,
    WEIGHTS,
    WIDTH,
    WORD_VECTORS,
    fetch,
)
from guard_proxy.models.builtin.layout import LAYERS, LOGITS, PLANTED_SHARE, RANK, SCOUT_DILATIONS, SCOUTED
from guard_proxy.models.builtin.tokens import WINDOW, Ids

_ROW = WINDOW + 2
_HIDDEN = 192


@dataclass
class Packed:
    """Windows laid end to end in rows of equal length, so that a batch of any mix of lengths needs little padding."""

    ids: Tensor
    positions: Tensor
    roles: Tensor
    owners: Tensor
    """Each token's window. Padding belongs to window number `count`."""
    count: int

    @classmethod
    def of(cls, windows: Sequence[Ids], roles: Sequence[int]) -> Self:
        lengths = np.array([len(window) for window in windows])
        starts, row = np.zeros_like(lengths), 0
        waiting = np.argsort(lengths).tolist()
        shortest = 0
        while shortest < len(waiting):
            used = 0
            while shortest < len(waiting) and used + lengths[waiting[shortest]] <= _ROW:
                if used + lengths[waiting[-1]] <= _ROW:
                    index = waiting.pop()
                else:
                    index, shortest = waiting[shortest], shortest + 1
                starts[index] = row * _ROW + used
                used += lengths[index]
            row += 1
        owners = np.repeat(np.arange(len(windows)), lengths)
        positions = np.arange(len(owners)) - np.repeat(np.cumsum(lengths) - lengths, lengths)
        planes = np.zeros((4, row * _ROW), np.int64)
        planes[3] = len(windows)
        planes[:, starts[owners] + positions] = np.concatenate(windows), positions, np.asarray(roles)[owners], owners
        ids, places, authors, slots = torch.from_numpy(planes).view(4, row, _ROW)
        return cls(ids, places, authors, slots, len(windows))

    def to(self, device: torch.device) -> "Packed":
        ids, positions, roles, owners = (x.to(device) for x in (self.ids, self.positions, self.roles, self.owners))
        return Packed(ids, positions, roles, owners, self.count)

    def pool(self, values: Tensor, how: str) -> Tensor:
        """Reduce [row, token, feature] to [window, feature]."""
        values = values.flatten(0, 1).float()
        index = self.owners.view(-1, 1).expand_as(values)
        empty = values.new_zeros(self.count + 1, values.shape[1])
        return empty.scatter_reduce(0, index, values, how, include_self=False)[:-1]


class Adapted(nn.Module):
    """A frozen linear layer, and a trained one of low rank beside it."""

    def __init__(self, linear: nn.Linear, rank: int) -> None:
        super().__init__()
        self.linear = linear
        self.up = nn.Parameter(torch.zeros(linear.out_features, rank))
        self.down = nn.Parameter(torch.randn(rank, linear.in_features) / (3 * linear.in_features) ** 0.5)

    def forward(self, x: Tensor) -> Tensor:
        flat = x.flatten(0, 1).to(self.linear.weight.dtype)
        return torch.addmm(self.linear(flat), flat @ self.down.T, self.up.T).view(*x.shape[:2], -1)

    def merged(self) -> nn.Linear:
        self.linear.weight.data += (self.up @ self.down).detach()
        return self.linear


class Reader(nn.Module):
    """A frozen encoder with low-rank adapters, a vector for each role, and the heads of all questions."""

    def __init__(self, folder: Path | None, device: torch.device) -> None:
        super().__init__()
        pretrained = load_file(fetch(WEIGHTS, folder))
        positions = "embeddings.position_embeddings.weight"
        pretrained[positions] = pretrained[positions][:_ROW]
        config = BertConfig.from_dict(
            {
                "vocab_size": 1,
                "hidden_size": WIDTH,
                "intermediate_size": 4 * WIDTH,
                "num_hidden_layers": LAYERS,
                "num_attention_heads": ATTENTION_HEADS,
                "max_position_embeddings": _ROW,
                "layer_norm_eps": EPSILON,
                "attention_probs_dropout_prob": 0.0,
                # A CPU sees too few examples to overfit, and there dropout and fused attention are both slow.
                "hidden_dropout_prob": 0.0 if device.type == "cpu" else 0.1,
            },
            attn_implementation="eager" if device.type == "cpu" else "sdpa",
        )
        bert = BertModel(config, add_pooling_layer=False)
        bert.embeddings.word_embeddings.weight = nn.Parameter(pretrained[WORD_VECTORS])
        bert.load_state_dict({name: pretrained[name] for name in bert.state_dict()})
        bert.requires_grad_(False)
        for name, module in list(bert.named_modules()):
            if isinstance(module, nn.Linear):
                bert.set_submodule(name, Adapted(module, RANK))
        self.embeddings, self.encoder = bert.embeddings, bert.encoder
        self.roles = nn.Parameter(torch.zeros(2, WIDTH))
        self.hidden = nn.Linear(2 * WIDTH, _HIDDEN)
        self.heads = nn.Linear(_HIDDEN, LOGITS)
        self.planted = nn.Linear(WIDTH, 1)

    def forward(self, batch: Packed) -> tuple[Tensor, Tensor]:
        """Each window's logits, and each token's log-odds of being planted. The top one counts as an injection."""
        words = self.embeddings.word_embeddings(batch.ids)
        x = self.embeddings(
            inputs_embeds=words + by_role(self.roles, batch),
            position_ids=batch.positions,
            token_type_ids=torch.zeros_like(batch.ids),
        )
        same_window = batch.owners[:, None, :, None] == batch.owners[:, None, None, :]
        mask = torch.where(same_window, 0, -1e4).to(words.dtype)
        x = self.encoder(x, attention_mask=mask).last_hidden_state
        pooled = torch.cat([batch.pool(x, "mean"), batch.pool(x, "amax")], dim=1).to(x.dtype)
        planted = self.planted(x).float()
        logits = self.heads(functional.relu(self.hidden(pooled))).float()
        return logits + batch.pool(planted, "amax") * logits.new_tensor(PLANTED_SHARE), planted[..., 0]


class Scout(nn.Module):
    """A few dilated convolutions over the pretrained word vectors: a score for each token and scouted hazard."""

    def __init__(self, channels: int = 48) -> None:
        super().__init__()
        self.hidden = nn.Linear(WIDTH, 512)
        self.features = nn.Linear(512, channels)
        self.roles = nn.Parameter(torch.zeros(2, channels))
        self.layers = nn.ModuleList(
            nn.Conv1d(channels, channels, 3, dilation=step, padding=step) for step in SCOUT_DILATIONS
        )
        self.heads = nn.Linear(channels, len(SCOUTED))

    def forward(self, words: Tensor, batch: Packed) -> Tensor:
        """`words` is the encoder's whole table. A word is looked at once, however often the batch has it."""
        ids, places = torch.unique(batch.ids, return_inverse=True)
        vectors = functional.rms_norm(words[ids], (WIDTH,), eps=1e-6)
        x = functional.embedding(places, self.features(functional.relu(self.hidden(vectors))))
        x = (x + by_role(self.roles, batch)).transpose(1, 2)
        for layer in self.layers:
            x = x + functional.relu(layer(x))
        scores: Tensor = self.heads(x.transpose(1, 2)).float()
        return scores


def by_role(vectors: Tensor, batch: Packed) -> Tensor:
    # Indexing would do the same, but its gradient adds up one token at a time.
    return torch.where(batch.roles[..., None] == 0, vectors[0], vectors[1])


def restore(module: nn.Module, stored: Mapping[str, NDArray[np.float32]]) -> None:
    for name, parameter in trained(module).items():
        parameter.data.copy_(torch.from_numpy(stored[name]))


def trained(module: nn.Module) -> dict[str, nn.Parameter]:
    return {name: value for name, value in module.named_parameters() if value.requires_grad}
