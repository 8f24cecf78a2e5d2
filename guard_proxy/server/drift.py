"""A sign that the traffic is no longer like what the model was calibrated on. Pure."""

import math
from collections import deque

_WINDOW = 500
_FEWEST = 100


class Drift:
    """Follows the share of recent decisions in which a rule was unsure."""

    def __init__(self) -> None:
        self._recent: deque[bool] = deque(maxlen=_WINDOW)
        self.drifting = False

    @property
    def share(self) -> float:
        return sum(self._recent) / max(len(self._recent), 1)

    def observe(self, abstained: bool) -> None:
        self._recent.append(abstained)

    def update(self, limit: float) -> bool:
        """Whether `drifting` changed. It turns on two standard errors above the limit, and off at the limit."""
        before, count = self.drifting, len(self._recent)
        if count >= _FEWEST:
            margin = 0 if before else 2 * math.sqrt(limit * (1 - limit) / count)
            self.drifting = self.share > limit + margin
        return self.drifting != before
