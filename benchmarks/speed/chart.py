"""The chart: a small panel of bars for each row. Shorter is better in all of them."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from html import escape
from typing import NamedTuple

from benchmarks.harness.servers import OURS

_WIDTH, _HEIGHT, _LABELS, _LONGEST, _STEP = 440, 130, 130, 220, 22


class Panel(NamedTuple):
    title: str
    bars: Mapping[str, float]
    shown: Callable[[float], str]


def chart(panels: Sequence[Panel], caption: str) -> str:
    width, height = 2 * _WIDTH, (len(panels) + 1) // 2 * _HEIGHT + 40
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}" font-family="sans-serif" '
        'font-size="13" fill="#1f2328">',
        f'<rect width="{width}" height="{height}" rx="8" fill="#fff"/>',
    ]
    for index, panel in enumerate(panels):
        left, top = index % 2 * _WIDTH + 20, index // 2 * _HEIGHT + 30
        lines += [f'<g transform="translate({left} {top})">', *_drawn(panel), "</g>"]
    return "\n".join([*lines, f'<text x="20" y="{height - 14}" fill="#59636e">{escape(caption)}</text>', "</svg>\n"])


def _drawn(panel: Panel) -> Iterator[str]:
    yield f'<text font-weight="bold">{escape(panel.title)}</text>'
    for index, (name, value) in enumerate(panel.bars.items(), 1):
        line, length = index * _STEP, _LONGEST * value / max(panel.bars.values())
        colour = "#0969da" if name.startswith(OURS) else "#afb8c1"
        yield f'<text y="{line}">{escape(name)}</text>'
        yield f'<rect x="{_LABELS}" y="{line - 12}" width="{length:.1f}" height="15" rx="2" fill="{colour}"/>'
        yield f'<text x="{_LABELS + length + 6:.1f}" y="{line}">{panel.shown(value)}</text>'
