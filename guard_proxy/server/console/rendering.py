"""The templates, and how numbers and times are written in them."""

import hashlib
from datetime import UTC, datetime
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from guard_proxy.log import labels
from guard_proxy.server.console import explanation, overview

if TYPE_CHECKING:
    from jinja2 import Environment

ASSETS = {"console.css": "text/css", "console.js": "text/javascript", "icon.svg": "image/svg+xml"}
_FOLDER = Path(__file__).parent


@cache
def asset(name: str) -> bytes:
    return (_FOLDER / "static" / name).read_bytes()


@cache
def templates() -> "Environment":
    """Loaded by the first page, since most workers never serve one. Everything put into a page is escaped."""
    from jinja2 import Environment, FileSystemLoader, StrictUndefined

    environment = Environment(
        loader=FileSystemLoader(_FOLDER / "templates"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    environment.filters |= {
        "count": "{:,}".format,
        "short": short,
        "share": share,
        "duration": duration,
        "probability": probability,
        "moment": lambda seconds: datetime.fromtimestamp(seconds, UTC),
    }
    environment.globals |= {
        "explain": explanation,
        "labels": labels,
        "ACTIONS": overview.ACTIONS,
        "PERIODS": overview.PERIODS,
        "ASSET_VERSION": hashlib.sha256(b"".join(map(asset, ASSETS))).hexdigest()[:8],
    }
    return environment


def short(number: float) -> str:
    size, suffix = (10**6, "M") if number >= 10**6 else (1000, "k") if number >= 1000 else (1, "")
    return f"{number / size:.3g}{suffix}"


def share(fraction: float) -> str:
    return "<0.1%" if 0 < fraction < 0.0005 else f"{fraction:.1%}".replace(".0%", "%")


def duration(milliseconds: float | None) -> str:
    if milliseconds is None:
        return "–"
    if milliseconds >= 1000:
        return f"{milliseconds / 1000:,.1f} s"
    return f"{milliseconds:.{1 if 0 < milliseconds < 9.95 else 0}f} ms"


def probability(p: float) -> str:
    """With a third digit near the ends, where budgets put their thresholds."""
    return f"{p:.3f}" if 0.0005 <= min(p, 1 - p) < 0.01 else f"{p:.2f}"
