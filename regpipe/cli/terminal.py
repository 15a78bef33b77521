"""Lines and tables for people. Users' text is printed as text: never as markup or escape codes."""

import sys
from collections.abc import Iterable, Sequence
from functools import cache

import polars as pl
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from regpipe.names import printable, shown

_UNWRAPPED = 100_000


@cache
def _console() -> Console:
    return Console(width=None if sys.stdout.isatty() else _UNWRAPPED, markup=False, highlight=False, emoji=False)


def line(text: str = "", style: str = "") -> None:
    _console().print(Text(printable(text), style), soft_wrap=True)


def heading(text: str) -> None:
    line()
    line(text, "bold")


def table(frame: pl.DataFrame, digits: int = 4, widest: int = 70, null: str = "") -> None:
    rows = ([null if cell is None else shown(cell, digits) for cell in row] for row in frame.iter_rows())
    grid(frame.columns, rows, [dtype.is_numeric() for dtype in frame.dtypes], widest)


def grid(names: Sequence[str], rows: Iterable[Sequence[str]], is_number: Sequence[bool], widest: int) -> None:
    result = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 1, 0, 0))
    for name, number in zip(names, is_number, strict=True):
        result.add_column(Text(printable(name)), justify="right" if number else "left", overflow="fold")
    for row in rows:
        result.add_row(*(Text(printable(cell if len(cell) <= widest else cell[: widest - 1] + "…")) for cell in row))
    _console().print(result)
