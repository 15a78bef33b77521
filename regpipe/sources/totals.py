"""Noticing a row of totals, which as an observation would dominate the fit."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import polars as pl

from regpipe.errors import InputError

_LABEL = re.compile(r"(grand |sub-?)?(totals?|sum|summe|gesamt\w*|totale|totaal|somme|suma|合計|合计|итого)\b", re.I)


@dataclass(frozen=True)
class Edges:
    """A batch's first and last rows, and the sums that they are compared with."""

    first: Mapping[str, Any]
    last: Mapping[str, Any]
    sums: Mapping[str, float]
    height: int

    @classmethod
    def of(cls, batch: pl.DataFrame) -> "Edges":
        sums = {column.name: float(column.cast(pl.Float64).sum()) for column in batch if column.dtype.is_numeric()}
        return cls(batch.row(0, named=True), batch.row(-1, named=True), sums, batch.height)


def refuse_totals(file: str, batches: Sequence[Edges]) -> None:
    height = sum(batch.height for batch in batches)
    if height < 4:
        return
    sums = {name: sum(batch.sums.get(name, 0) for batch in batches) for name in batches[0].first}
    for place, row, fix in (
        ("last", batches[-1].last, "--skip-footer 1"),
        ("first", batches[0].first, "--skip-after-header 1"),
    ):
        if _is_total(row, sums, height):
            raise InputError(
                f"The {place} row of {file} holds the totals of the other rows, and would dominate the fit. "
                f"Leave it out with {fix}, or pass --skip-footer 0 if it is an observation."
            )


def _is_total(row: Mapping[str, Any], sums: Mapping[str, float], height: int) -> bool:
    numbers = {name: value for name, value in row.items() if type(value) in (int, float) and value}
    equal = [
        value
        for name, value in numbers.items()
        if math.isfinite(value) and math.isclose(value, sums[name] - value, rel_tol=0 if type(value) is int else 2e-4)
    ]
    if any(isinstance(value, str) and _LABEL.match(value) for value in row.values()):
        return bool(equal)
    # A small whole number equals the sum of the others too easily, as in a rare 0/1 column.
    telling = [value for value in equal if type(value) is float or abs(value) >= height]
    return len(telling) >= 2 or (len(telling) == 1 and len(equal) == len(numbers) and None in row.values())
