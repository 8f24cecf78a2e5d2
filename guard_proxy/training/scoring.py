"""What training aims at: a proper scoring rule, and targets for the turns of a conversation."""

from collections.abc import Mapping

import torch

from guard_proxy.questions.kinds import QTYPES


def proper_reward(
    q: torch.Tensor,
    target: torch.Tensor,
    qtype: torch.Tensor,
    mask: torch.Tensor,
    w_sph: float = 0.5,
    w_rps: float = 1.0,
    log_floor: float = -9.21,
) -> torch.Tensor:
    """Log score, plus spherical score, less the ranked probability score of levels. Honest probabilities earn most.

    `q` is [..., N, K] probabilities, `target` [N, K] (one-hot or soft), `qtype` [N] of QTYPES, and `mask` [N, K] marks
    the options that each question has. Returns [..., N]. A log probability under `log_floor` gives no gradient.
    """
    q = q * mask
    logarithmic = (target * q.clamp_min(1e-12).log().clamp_min(log_floor)).sum(-1)
    spherical = (target * q).sum(-1) / q.norm(dim=-1).clamp_min(1e-9)
    ranked = ((q.cumsum(-1) - target.cumsum(-1)).square() * mask).sum(-1) / (mask.sum(-1) - 1).clamp_min(1)
    reward: torch.Tensor = logarithmic + w_sph * spherical - w_rps * ranked * (qtype == QTYPES["score"])
    return reward


def td_lambda_targets(p_true: torch.Tensor, batch: Mapping[str, torch.Tensor], lam: float = 1.0) -> torch.Tensor:
    """Soft [no, yes] targets for each turn: the outcome if `lam` is 1, the next turn's prediction if it is 0.

    `p_true` is [N]. `batch` has `target` [N, K], `ep_group` [N] (the conversation; negative for a row in none) and
    `ep_step` [N] (the turn). The outcome is the target of a conversation's last turn.
    """
    targets = batch["target"].clone()
    if (groups := batch.get("ep_group")) is None:
        return targets
    predicted, outcomes, group_of = p_true.tolist(), targets[:, 1].tolist(), groups.tolist()
    handed_back: dict[int, float] = {}
    rows, returns = [], []
    for row in reversed(batch["ep_step"].argsort(stable=True).tolist()):
        if (group := group_of[row]) >= 0:
            value = handed_back.get(group, outcomes[row])
            handed_back[group] = (1 - lam) * predicted[row] + lam * value
            rows.append(row)
            returns.append(value)
    yes = targets.new_tensor(returns)
    targets[rows, 0], targets[rows, 1] = 1 - yes, yes
    return targets
