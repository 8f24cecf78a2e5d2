"""The shape of the built-in model, which training and serving must agree on."""

import numpy as np
from numpy.typing import NDArray

from guard_proxy.questions.presets import BUILTIN
from guard_proxy.text.segment import Role

LAYERS = 6
RANK = 56

QUESTIONS = tuple(BUILTIN.values())
INDEX = {question.id: index for index, question in enumerate(QUESTIONS)}
HAZARDS = np.array([question.hazard for question in QUESTIONS])
WIDEST = max(len(question.options) for question in QUESTIONS)
VALID = np.array([[option < len(question.options) for option in range(WIDEST)] for question in QUESTIONS])
"""Logits are held as [question, option], padded to the widest question. This marks the real ones."""
LOGITS = int(VALID.sum())
PLANTED_SHARE = 0.5 * (np.arange(LOGITS) == VALID[: INDEX["prompt_injection"]].sum() + 1).astype(np.float32)
"""How much of the most planted-looking token's log-odds each logit gets."""

SCOUTED = ("prompt_injection", "harm_severity", "toxic", "threat", "spam", "sensitive_data", "is_sensitive")
"""What the scout looks for. To the scout, a jailbreak is an injection too."""
SCOUT_DILATIONS = (1, 2, 4, 8)


def role_index(role: Role) -> int:
    """An order is normal from anyone but a tool."""
    return int(role == "tool")


def risk(logits: NDArray[np.float32]) -> NDArray[np.float32]:
    """Log-odds that the answer is not the first option, which for a hazard is the harmless one."""
    odds: NDArray[np.float32] = np.logaddexp.reduce(logits[..., 1:], axis=-1) - logits[..., 0]
    return odds


def by_question(logits: NDArray[np.float32]) -> NDArray[np.float32]:
    """A reader's output, [window, LOGITS], as [window, question, option]."""
    padded = np.full((len(logits), *VALID.shape), -1e4, np.float32)
    padded[:, VALID] = logits
    return padded
