"""Results as Markdown tables, which take the place of those between `<!-- name -->` and `<!-- end -->` in a page."""

import os
import platform
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = ["| " + " | ".join(cells) + " |" for cells in (header, *rows)]
    return "\n".join([lines[0], "|" + "-|" * len(header), *lines[1:]])


def duration(seconds: float) -> str:
    """To two or three figures."""
    scale, unit = (1e6, "µs") if seconds < 1e-4 else (1e3, "ms") if seconds < 1 else (1, "s")
    value = seconds * scale
    return f"{value:.{0 if value >= 10 else 1 if value >= 1 and unit == 'ms' else 2}f} {unit}"


def machine() -> str:
    name = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text()) or [platform.machine()]
    return f"{os.cpu_count()} vCPU {name[0]}, Python {platform.python_version()}"


def fill(page: Path, blocks: Mapping[str, str]) -> None:
    """Blocks that are not given stay as they are."""

    def block(match: re.Match[str]) -> str:
        return f"<!-- {match[1]} -->\n{blocks[match[1]]}\n<!-- end -->" if match[1] in blocks else match[0]

    text = page.read_text(encoding="utf-8")
    page.write_text(re.sub(r"<!-- ([\w-]+) -->\n.*?<!-- end -->", block, text, flags=re.DOTALL), encoding="utf-8")
