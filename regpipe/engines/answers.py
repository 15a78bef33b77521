"""Adding up the partial answers of chunks or partitions, in the order in which they are given."""

from typing import Any

import numpy as np
import polars as pl

from regpipe.engines.chunk import run
from regpipe.linear.arrays import Floats, Ints
from regpipe.queries.asks import Ask, Moments, Select, Sums, Totals
from regpipe.queries.rows import Rows

Partial = tuple[Ints | slice, Floats]  # Distinct keys, and their sums.


def numbers(frame: pl.DataFrame) -> Floats:
    return np.asarray(frame.cast(pl.Float64).fill_null(0).to_numpy(), dtype=float)


class TotalsAnswer:
    is_complete = False

    def __init__(self, ask: Totals) -> None:
        self.names, self.sums = list(ask.values), np.zeros((ask.size, len(ask.values)))

    def add(self, partial: Partial) -> None:
        self.sums[partial[0]] += partial[1]

    def result(self) -> dict[str, Floats]:
        return dict(zip(self.names, self.sums.T, strict=True))


class MomentsAnswer:
    is_complete = False

    def __init__(self, ask: Moments, rows: Rows) -> None:
        assert rows.layout
        self.width = len(ask.columns)
        self.upper = np.triu_indices(self.width)
        self.packed = np.zeros((rows.layout.n_cells, len(ask.pairs)))
        self.tallies = TotalsAnswer(Totals(ask.tallies, rows.layout.n_groups))

    def add(self, partial: tuple[Partial, Partial | None]) -> None:
        (cells, sums), tallies = partial
        self.packed[cells] += sums if sums.ndim == 2 else sums[:, *self.upper]
        if tallies:
            self.tallies.add(tallies)

    def result(self) -> Sums:
        place = np.zeros((self.width, self.width), np.intp)
        place[self.upper] = place.T[self.upper] = np.arange(self.packed.shape[1])
        return Sums(self.packed.take(place, axis=1), self.tallies.result())


class SelectAnswer:
    def __init__(self, ask: Select) -> None:
        self.ask, self.parts = ask, list[pl.DataFrame]()

    @property
    def is_complete(self) -> bool:
        return self.ask.enough is not None and self.parts[0].height >= self.ask.enough

    def add(self, partial: pl.DataFrame) -> None:
        self.parts.append(partial)
        if sum(part.height for part in self.parts[1:]) > max(100_000, 2 * self.parts[0].height):
            self.parts = [self.result()]

    def result(self) -> pl.DataFrame:
        return self.parts[0] if len(self.parts) == 1 else run(self.ask.merge, pl.concat(self.parts))


def answer_to(ask: Ask[Any], rows: Rows) -> TotalsAnswer | MomentsAnswer | SelectAnswer:
    if isinstance(ask, Moments):
        return MomentsAnswer(ask, rows)
    if isinstance(ask, Totals):
        return TotalsAnswer(ask)
    assert isinstance(ask, Select)
    return SelectAnswer(ask)
