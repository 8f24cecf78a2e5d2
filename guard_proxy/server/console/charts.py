"""The geometry of the overview's charts. Pure. The drawing area is WIDTH by HEIGHT, and is stretched to fit."""

import math
from collections.abc import Mapping, Sequence
from itertools import groupby
from typing import NamedTuple

WIDTH, HEIGHT = 1000, 100
_BAR_SHARE = 0.72


class Block(NamedTuple):
    series: str
    x: float
    y: float
    width: float
    height: float


class Line(NamedTuple):
    series: str
    path: str
    area: str


class Chart(NamedTuple):
    top: float
    """The value at the upper edge."""
    blocks: Sequence[Block] = ()
    lines: Sequence[Line] = ()

    def y(self, value: float) -> float:
        return round(HEIGHT * (1 - value / self.top), 2)


def stacked(series: Mapping[str, Sequence[int]]) -> Chart:
    """The first series lies at the bottom."""
    columns = list(zip(*series.values(), strict=True))
    chart, blocks = Chart(round_up(max([2, *map(sum, columns)]))), []
    for index, column in enumerate(columns):
        step, below = WIDTH / len(columns), 0
        for name, value in zip(series, column, strict=True):
            if value:
                below += value
                x, height = (index + (1 - _BAR_SHARE) / 2) * step, HEIGHT * value / chart.top
                blocks.append(Block(name, round(x, 2), chart.y(below), round(step * _BAR_SHARE, 2), round(height, 2)))
    return chart._replace(blocks=blocks)


def lines(series: Mapping[str, Sequence[float | None]], least_top: float) -> Chart:
    """A line is broken where it has no value."""
    chart = Chart(round_up(max([least_top, *(value or 0 for values in series.values() for value in values)])))
    return chart._replace(lines=[_line(name, values, chart) for name, values in series.items()])


def _line(name: str, values: Sequence[float | None], chart: Chart) -> Line:
    step, path, area = WIDTH / len(values), "", ""
    for known, run in groupby(enumerate(values), lambda point: point[1] is not None):
        if known:
            points = [((index + 0.5) * step, chart.y(value or 0)) for index, value in run]
            # A lone value is a dash as wide as its bin.
            points = points if len(points) > 1 else [(points[0][0] + side * step, points[0][1]) for side in (-0.4, 0.4)]
            stroke = "M" + "L".join(f"{x:.1f} {y}" for x, y in points)
            path, area = path + stroke, f"{area}{stroke}V{HEIGHT}H{points[0][0]:.1f}Z"
    return Line(name, path, area)


def round_up(value: float) -> float:
    """To a number whose half is round too."""
    unit = 10.0 ** math.floor(math.log10(value))
    steps = (1, 1.2, 1.6, 2, 3, 4, 6, 8, 10) if unit != 1 else (1, 2, 4, 6, 8, 10)
    return next(step * unit for step in steps if step * unit >= value * (1 - 1e-9))
