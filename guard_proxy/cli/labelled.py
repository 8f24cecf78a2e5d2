"""What `eval` and `calibrate` share: their rows, their progress and their tables."""

import argparse
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import rich.table
from rich import box
from rich.console import Console
from tqdm import tqdm

from guard_proxy.errors import InputError
from guard_proxy.evaluation.tables import Table


def add_row_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("rows", nargs="+", type=Path, metavar="ROWS", help="labelled JSON Lines or CSV, or a folder")
    parser.add_argument("--policy", metavar="FILE", help="the policy (default: the packaged one)")


def check_folder(path: Path) -> None:
    """So that a mistyped path costs no work."""
    if path.is_dir() or not path.absolute().parent.is_dir():
        raise InputError(f"{path}: cannot write there; name a file in a folder that exists")


def progress(rows: int) -> "tqdm[Any]":
    # In a log, every update stays.
    return tqdm(total=rows, unit=" rows", delay=1, leave=False, mininterval=0.1 if sys.stderr.isatty() else 10)


def show(tables: Iterable[Table], lines: Iterable[str]) -> None:
    # Names come from users' files, so nothing is read as markup. A file or a pipe has no width to fit into.
    console = Console(markup=False, highlight=False, emoji=False, width=None if sys.stdout.isatty() else 200)
    for table in tables:
        grid = rich.table.Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False, collapse_padding=True)
        for index, column in enumerate(table.columns):
            grid.add_column(column, justify="right" if index else "left", no_wrap=not index, overflow="fold")
        for row in table.rows:
            grid.add_row(*(cell if isinstance(cell, str) else cell.percent for cell in row))
        console.print(table.title, style="bold")
        console.print(grid)
        console.print(table.explanation, style="dim", soft_wrap=True, end="\n\n")
    for line in lines:
        console.print(line, soft_wrap=True)
