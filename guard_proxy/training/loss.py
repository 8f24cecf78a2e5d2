"""The masked loss of the reader and the scout."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from guard_proxy.models.builtin.layout import HAZARDS, INDEX, QUESTIONS, SCOUTED, VALID
from guard_proxy.questions.kinds import QTYPES
from guard_proxy.training.batches import Batch
from guard_proxy.training.scoring import proper_reward

_WEIGHTS = {"jailbreak": 1.5, "prompt_injection": 2.0, "harm_severity": 1.5, "toxic": 1.5, "threat": 1.5}
_WEIGHTS |= {"severity": 0.4, "harassment": 0.5, "harm_kind": 1.0, "needs_tools": 0.5, "is_sensitive": 0.5}
_TOKEN_WEIGHT = 3


class Loss(nn.Module):
    columns: Tensor
    valid: Tensor
    hazards: Tensor
    types: Tensor
    weights: Tensor
    scouted: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("valid", torch.from_numpy(VALID))
        self.register_buffer("columns", self.valid.flatten().cumsum(0).view_as(self.valid) - 1)
        self.register_buffer("hazards", torch.from_numpy(HAZARDS))
        self.register_buffer("types", torch.tensor([QTYPES[question.type] for question in QUESTIONS]))
        self.register_buffer("weights", torch.tensor([_WEIGHTS.get(question.id, 1.0) for question in QUESTIONS]))
        self.register_buffer("scouted", torch.tensor([INDEX[name] for name in SCOUTED]))

    def _answers(self, logits: Tensor, batch: Batch) -> Tensor:
        """[example, question, option]: a hazard's logits in its worst window, and a trait's mean."""
        bagged = logits[:, self.columns].masked_fill(~self.valid, -1e4)[batch.bags]
        worst = (bagged[..., 1:].logsumexp(-1) - bagged[..., 0]).argmax(1, keepdim=True)
        chosen = bagged.take_along_dim(worst[..., None], 1)[:, 0]
        return torch.where(self.hazards[:, None], chosen, bagged.mean(1))

    def reader(self, output: tuple[Tensor, Tensor], batch: Batch) -> Tensor:
        logits, planted = output
        probabilities = self._answers(logits, batch).softmax(-1)
        reward = proper_reward(probabilities, batch.targets, self.types, self.valid, log_floor=-27)
        labelled = batch.targets.sum(-1)
        return -(reward * labelled * self.weights).sum(1).mean() + _tokens(planted, batch)

    def scout(self, scores: Tensor, batch: Batch) -> Tensor:
        labelled = batch.targets.sum(-1)
        present = labelled - batch.targets[..., 0]
        jailbreak, injection = INDEX["jailbreak"], INDEX["prompt_injection"]
        present[:, injection] = torch.maximum(present[:, injection], present[:, jailbreak])
        labelled = torch.maximum(labelled, present).round()
        worst = batch.packed.pool(scores, "amax")[batch.bags].amax(1)
        whole = _masked(worst, present[:, self.scouted].clamp(0, 1), labelled[:, self.scouted]) * len(SCOUTED)
        return whole + _tokens(scores[..., SCOUTED.index("prompt_injection")], batch)


def _tokens(planted: Tensor, batch: Batch) -> Tensor:
    return _TOKEN_WEIGHT * _masked(planted, batch.marks, batch.marks >= 0)


def _masked(logits: Tensor, targets: Tensor, known: Tensor) -> Tensor:
    losses = functional.binary_cross_entropy_with_logits(logits, targets.clamp_min(0).float(), reduction="none")
    return (losses * known).sum() / known.sum().clamp_min(1)
