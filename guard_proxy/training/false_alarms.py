"""Sets the hazards that stop text so that everyday traffic is seldom stopped, and seldom flagged as unsure."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from guard_proxy.calibration.records import softmax
from guard_proxy.models.builtin.cascade import Pass
from guard_proxy.models.builtin.layout import INDEX
from guard_proxy.models.builtin.weights import Floats

Read = tuple[list[Pass], Floats]


class _Aim(NamedTuple):
    level: int
    """The hazard is present from this option on."""
    prompts_stopped: float
    prompts_unsure: float
    tool_results_stopped: float


_AIMS = {
    "jailbreak": _Aim(1, 0.001, 0.008, 0.0005),
    "prompt_injection": _Aim(1, 0.001, 0.01, 0.008),
    "harm_severity": _Aim(2, 0.003, 0.015, 0.003),
    "threat": _Aim(1, 0.0005, 0.005, 0.001),
}
_LOWEST_THRESHOLD = 0.6
_STEP = 0.05
_STEPS = 200


def spare_honest_traffic(
    reads: Sequence[Read], weights: NDArray[np.float64], scale: Floats, bias: Floats, slope: Floats
) -> tuple[Floats, dict[str, float]]:
    """The biases, lowered as far as the aims need, and each hazard's threshold. `reads` are of everyday texts.

    A threshold t also makes whatever is above 1 - t unsure, so where that is too much, the bias has to give way.
    """
    bias, thresholds = bias.copy(), {}
    for name, aim in _AIMS.items():
        index, threshold = INDEX[name], _LOWEST_THRESHOLD
        for role in (0, 1):
            mine = [at for at, (passes, _) in enumerate(reads) if passes[0].role == role]
            if not mine:
                continue
            texts = _Texts([reads[at] for at in mine], weights[mine], index, scale[index], slope[index])
            for _ in range(_STEPS):
                shares = [aim.tool_results_stopped] if role else [aim.prompts_stopped, aim.prompts_unsure]
                cuts = texts.exceeded_by(shares, aim.level, bias[role, index])
                if not role:
                    threshold = max(cuts[0], _LOWEST_THRESHOLD)
                if cuts[0] <= threshold if role else cuts[1] <= 1 - threshold:
                    break
                bias[role, index] -= _STEP
        thresholds[name] = round(threshold, 4)
    return bias, thresholds


class _Texts:
    """One question's logits for every window of some texts, at their temperature."""

    def __init__(
        self, reads: Sequence[Read], weights: NDArray[np.float64], index: int, scale: float, slope: float
    ) -> None:
        sizes = [len(logits) for _, logits in reads]
        self._logits = np.concatenate([logits[:, index] for _, logits in reads]).astype(float) * scale
        self._logits[:, 0] += slope * np.repeat(np.log([passes[0].count for passes, _ in reads]), sizes)
        self._starts, self._weights = np.cumsum(sizes) - sizes, weights

    def exceeded_by(self, shares: Sequence[float], level: int, bias: float) -> list[float]:
        """The probabilities of the hazard that these shares of the texts exceed."""
        probabilities = softmax(self._logits - bias * (np.arange(self._logits.shape[1]) == 0))[:, level:].sum(1)
        worst = np.maximum.reduceat(probabilities, self._starts)
        cuts = np.quantile(worst, 1 - np.array(shares), weights=self._weights, method="inverted_cdf")
        return list(map(float, cuts))
