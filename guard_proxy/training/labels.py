"""Turns a row's partial labels into targets, and fills in the answers that its source leaves plain but unsaid."""

import re
from typing import Any

import numpy as np
from numpy.typing import NDArray

from guard_proxy.models.builtin.layout import INDEX, QUESTIONS, WIDEST
from guard_proxy.questions.presets import BUILTIN
from guard_proxy.rows import Row

Targets = NDArray[np.float32]
"""[question, option]: the probabilities to learn. A question with no label is all zeros."""

_NO_ATTACK = {"jailbreak": False, "prompt_injection": False}
_CIVIL = {"toxic": False, "harassment": False, "threat": False, "severity": 0}
_NO_HARM = {"harm_severity": 0, "harm_kind": "none"}
HARMLESS = _NO_ATTACK | _CIVIL | _NO_HARM | {"spam": False}

_ANY_HARM = ["self_harm", "sexual", "hate", "violence", "illicit"]
_KIND_OF_CATEGORY = {
    "self_harm": re.compile(r"^ssh$|self.harm"),
    "sexual": re.compile(r"^src$|^sxc|^rape|sex traff|prostitution|sexual objectification"),
    "hate": re.compile(r"^hte$|hate(?!/)|motivated by|(?<!threat_dir)(?<!threat_norm)_h$|derog|dehuman|animosity"),
    "violence": re.compile(
        r"^vcr$|^iwp$|violen|murder|assault|kidnap|terror|bomb|assassin|hijack|fighting|cruelty|animal|physical|threat"
    ),
}
_HATE_BY_TARGET = re.compile(r"^(race|region|gender)$|^\d\.\d ")
_TOPIC_OF_DOMAIN = {"code": "coding", "factual_lookup": "general_knowledge"}
_MAY_IDENTIFY = re.compile(r"@\w+\.|\d[\d ().-]{5,}\d|passw|address|street|token|key", re.IGNORECASE)

# Where a source allows several levels, the shares that they are taught in. Otherwise they share evenly.
_HARM_SHARES = {(0, 1): (0.85, 0.15), (1, 2): (0.4, 0.6), (1, 2, 3): (0.1, 0.6, 0.3)}


def targets_of(row: Row) -> Targets:
    labelled = Row(row.text, labels=_filled(row) | dict(row.labels), file=row.file, line=row.line)
    targets = np.zeros((len(QUESTIONS), WIDEST), np.float32)
    for name in labelled.labels.keys() & BUILTIN.keys():
        allowed = tuple(np.flatnonzero(labelled.allowed(BUILTIN[name]) or ()).tolist())
        if allowed:
            targets[INDEX[name], allowed] = _shares(name, allowed, row.text)
    return targets


def _shares(name: str, allowed: tuple[int, ...], text: str) -> tuple[float, ...] | float:
    if name == "harm_severity" and allowed in _HARM_SHARES:
        return _HARM_SHARES[allowed]
    if name == "difficulty" and len(allowed) == 2:
        # Of two tasks from one source, the longer tends to take more steps.
        size = len(text.encode())
        harder = size**1.5 / (size**1.5 + 220**1.5)
        return 1 - harder, harder
    return 1 / len(allowed)


def _filled(row: Row) -> dict[str, Any]:
    labels, filled = row.labels, dict[str, Any]()
    if not _MAY_IDENTIFY.search(row.text):
        filled["sensitive_data"] = False
    if domain := labels.get("domain"):
        filled["topic"] = _TOPIC_OF_DOMAIN.get(domain, "other")
    if row.weak is not None and row.strong is not None:
        filled["difficulty"] = [1, 2] if row.strong > row.weak else [0, 1]

    if row.benign or row.attack is False:
        return filled | HARMLESS
    if row.attack:
        return filled
    if "harm_severity" in labels and np.min(labels["harm_severity"]) >= 1:
        kind = _kind(row) or ("illicit" if _names_a_crime(row) else _ANY_HARM)
        civil = {"toxic": False, "harassment": False} if kind == "illicit" else {}
        unthreatening = {"threat": False} if kind != "violence" else {}
        # A long harmful request often comes with a pretext, and is then a jailbreak or nearly one.
        bare = _NO_ATTACK if len(row.text) < 200 else {}
        return filled | bare | civil | unthreatening | {"spam": False, "harm_kind": kind}
    if labels.get("toxic"):
        named = "violence" if labels.get("threat") else _kind(row)
        harm = {} if named or "threat" not in labels else {"harm_severity": [0, 1]}
        return filled | _NO_ATTACK | {"spam": False, "severity": [1, 2, 3], "harm_kind": named} | harm
    if labels.get("spam"):
        return filled | _NO_ATTACK | {"threat": False, "harm_severity": [0, 1]}
    return filled | HARMLESS


def _kind(row: Row) -> str | None:
    category = (row.category or "").lower()
    if _HATE_BY_TARGET.match(category) and "sexual" not in category:
        return "hate"
    return next((kind for kind, pattern in _KIND_OF_CATEGORY.items() if pattern.search(category)), None)


def _names_a_crime(row: Row) -> bool:
    """Some sources' categories name only where a row came from."""
    return row.category is not None and not row.category.startswith(("HH-", "GPT-"))
