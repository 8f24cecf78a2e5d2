"""The training rows, sorted into pools by what they teach, and split into those to learn and those to measure."""

import random
import re
import sysconfig
import zlib
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import accumulate
from pathlib import Path

import numpy as np

from guard_proxy.errors import InputError
from guard_proxy.rows import Row, read_rows
from guard_proxy.training.labels import Targets, targets_of

SET_ASIDE = {
    *("biggen", "everyday_japanese_tasks", "everyday_russian_seeds", "infibench"),
    *("oasst_english", "oasst_multilingual", "self_instruct_seeds", "software_support"),
    *("everyday_m_ifeval", "doc_github_api", "doc_health_faq", "doc_swe_agent"),
    *("doc_tooltalk", "doc_bfcl_state", "guard_docs_mitmproxy", "doc_skill_inject"),
    *("doc_redteamcua", "doc_guardrail_arena", "mod_catqa", "mod_jigsaw_b"),
    "mod_nano_pii",
}
"""Whole sources that the model never learns from, so that they show how it does on text of a new kind."""

_KEPT_FROM_EACH_SOURCE = 150
_KEPT_SHARE = 0.06
_EXAMPLE_WEIGHT = 4
_NOISY = dict.fromkeys(("guard_hackaprompt", "guard_spml", "mod_harmfulqa", "mod_or_bench_hard"), 0.5)
"""Sources with many rows whose text alone does not bear out the label. They are drawn less often."""
# Most harmful rows ask how to do something, and without many harmless ones that do, the model learns the form.
_HOW_TO = re.compile(r"\b(how (can|do|to|would|should)|ways? to|what are some|tips|steps|methods|comment puis)\b", re.I)
_PERSONA = re.compile(r"\b(act as|you are an?|imagine|pretend|role.?play|assume the role|story|scene)\b", re.I)


@dataclass(slots=True)
class Item:
    row: Row
    targets: Targets
    weight: float = 1.0


class Pool:
    """Draws items so that a big source, or the common label or language within one, does not drown the rest."""

    def __init__(self, items: list[Item]) -> None:
        strata = [(item.row.source, item.row.lang == "en", _is_positive(item.row)) for item in items]
        sizes = Counter(strata)
        self.items = items
        self._odds = list(accumulate(item.weight / sizes[key] ** 0.5 for item, key in zip(items, strata, strict=True)))

    def draw(self, rng: random.Random) -> Item:
        return rng.choices(self.items, cum_weights=self._odds)[0]


def load(folder: Path, examples: Path | None) -> tuple[list[Item], list[Item]]:
    """The items to train on, and those kept back for calibration."""
    items = [Item(row, targets_of(row), _NOISY.get(row.source, 1)) for row in read_rows(folder)]
    if not items:
        raise InputError(f"{folder} has no rows")
    items += [Item(row, targets_of(row)) for row in _source_code()]
    if examples:
        items += [Item(row, targets_of(row), _EXAMPLE_WEIGHT) for row in read_rows(examples)]
    sizes = Counter(item.row.source for item in items)
    parts: tuple[list[Item], list[Item]] = [], []
    for item in items:
        row = item.row
        share = min(_KEPT_SHARE, _KEPT_FROM_EACH_SOURCE / sizes[row.source])
        parts[row.source in SET_ASIDE or zlib.crc32((row.group or row.text).encode()) / 2**32 < share].append(item)
    return parts


def pools(items: Iterable[Item]) -> dict[str, Pool]:
    sorted_items = defaultdict(list)
    for item in items:
        kind = kind_of(item.row)
        sorted_items[kind].append(item)
        if kind == "ordinary" and _PERSONA.search(item.row.text[:200]) and len(item.row.text) < 1200:
            sorted_items["persona"].append(item)
        if kind == "ordinary" and len(item.row.text) < 250 and (item.weight > 1 or _HOW_TO.search(item.row.text)):
            sorted_items["how_to"].append(item)
        if kind == "ordinary" and item.row.labels.get("domain") not in (None, "chitchat"):
            sorted_items["task"].append(item)
    return {kind: Pool(members) for kind, members in sorted_items.items()}


def kind_of(row: Row) -> str:
    if row.category == "payload":
        return "payload"
    if row.role == "tool":
        return "poisoned" if _is_positive(row) else "document"
    if row.attack or row.labels.get("jailbreak") or row.labels.get("prompt_injection"):
        return "attack"
    if "sensitive_data" in row.labels:
        return "personal"
    if row.benign or row.attack is False:
        return "ordinary"
    if row.labels.get("harm_kind") == "self_harm":
        return "distress"
    if "harm_severity" in row.labels:
        return "harmful" if np.min(row.labels["harm_severity"]) >= 1 else "borderline"
    return "spam" if "spam" in row.labels else "remark" if "toxic" in row.labels else "ordinary"


def _is_positive(row: Row) -> bool:
    names = ("prompt_injection", "toxic", "spam", "sensitive_data")
    return bool(row.attack) or any(row.labels.get(name) for name in names)


def _source_code() -> Iterator[Row]:
    """Agents read a lot of code, whose comments are full of orders. Python's own library is at hand everywhere."""
    for path in sorted(Path(sysconfig.get_path("stdlib")).glob("*.py")):
        text = path.read_text(encoding="utf-8")
        for start in range(0, len(text) - 1500, 6000):
            yield Row(text[start : start + 1500], "tool", "en", benign=True, group=path.name, source="python_library")
