"""What the embedded engine does with one chunk: its SQL in Polars, and its projection in numpy."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import polars as pl

from regpipe.design.layout import locate
from regpipe.engines.answers import Partial, numbers, run
from regpipe.linear.kernel import cross_products
from regpipe.queries.asks import Ask, Moments, Select, Totals
from regpipe.queries.dialects import POLARS
from regpipe.queries.rows import Rows, design_steps
from regpipe.queries.steps import ROWS, Step, chain, query, select_list

_GOLDEN_RATIO = (5**0.5 - 1) / 2

KeyedSql = Callable[[str, pl.DataFrame], pl.DataFrame]


class ChunkPlan:
    """Turns a chunk of the source into a chunk of `rows`."""

    def __init__(self, rows: Rows) -> None:
        self.rows = rows
        self.design_sql = _statement(design_steps(rows, POLARS, ["row_number"]))
        self.statistics_sql = _statement(rows.statistics) if rows.statistics else None

    def __call__(self, start: int, chunk: pl.DataFrame) -> pl.DataFrame:
        rows = self.rows
        row_number = np.arange(start + 1, start + 1 + chunk.height)
        chunk = chunk.hstack([pl.Series("row_number", row_number)])
        if rows.sample < 1:  # Evenly spread, and in step with no period that the data may have.
            chunk = chunk.filter(row_number * _GOLDEN_RATIO % 1 < rows.sample)
        frame = _sql(self.design_sql, chunk.rechunk())
        if rows.layout:
            frame = self._projected(self._located(frame))
        return _sql(self.statistics_sql, frame) if self.statistics_sql else frame

    def _located(self, frame: pl.DataFrame) -> pl.DataFrame:
        layout = self.rows.layout
        assert layout
        group = pl.lit(0, pl.Int64) if layout.group_keys is None else pl.lit(locate(frame, layout.group_keys))
        frame = frame.with_columns(group_id=group, cell_id=group)
        return (
            frame if layout.cell_keys is None else frame.with_columns(cell_id=locate(frame, layout.cell_keys))
        )

    def _projected(self, frame: pl.DataFrame) -> pl.DataFrame:
        layout, projection = self.rows.layout, self.rows.projection
        if not layout or not projection:
            return frame
        features = [frame[name].to_numpy() for name in self.rows.feature_names]
        cell = frame["cell_id"].fill_null(0).to_numpy() if layout.n_cells > 1 else None
        values = projection.forms.evaluate(features, cell, frame.height)
        outputs = zip(projection.forms.outputs, values, strict=True)
        scalars = (_by_group(name, column, frame["group_id"]) for name, column in projection.scalars.items())
        return frame.hstack([pl.Series(output.name, column) for output, column in outputs]).with_columns(
            scalars
        )


def _by_group(name: str, column: Any, group: pl.Series) -> pl.Expr | pl.Series:
    if len(column) == 1:
        return pl.lit(None if np.isnan(column[0]) else float(column[0]), pl.Float64).alias(name)
    return pl.Series(name, column, pl.Float64, nan_to_null=True).gather(group)


def _statement(steps: Sequence[Step]) -> str:
    return chain("chunk", steps, f"SELECT * FROM {ROWS}")


def _sql(sql: str, chunk: pl.DataFrame) -> pl.DataFrame:
    return pl.SQLContext(chunk=chunk).execute(sql).collect(engine="in-memory")


def partial_answer(ask: Ask[Any], rows: Rows, frame: pl.DataFrame, keyed_sql: KeyedSql) -> Any:
    if isinstance(ask, Select):
        return run(ask.sql, frame)
    if isinstance(ask, Totals):
        return _totals(ask, frame)
    assert isinstance(ask, Moments) and rows.layout
    tallies = (
        _totals(Totals(ask.tallies, rows.layout.n_groups, where="group_id IS NOT NULL"), frame)
        if ask.tallies
        else None
    )
    return _moments(ask, rows.layout.n_cells > 1, frame, keyed_sql), tallies


def _totals(ask: Totals, frame: pl.DataFrame) -> Partial:
    values = select_list(
        {"slot": ask.key} | {f"t{index}": sql for index, sql in enumerate(ask.values.values())}
    )
    terms = run(f"SELECT {values} FROM {ROWS} WHERE ({ask.where}) AND ({ask.key}) IS NOT NULL", frame)
    slot = terms.drop_in_place("slot")
    if ask.size == 1:
        return slice(None), np.array([[column.rechunk().sum() for column in terms]], dtype=float)
    index = slot.cast(pl.Int64).to_numpy()
    sums = [np.bincount(index, column.fill_null(0).to_numpy(), ask.size) for column in terms]
    return slice(None), np.stack(sums, axis=1)


def _moments(ask: Moments, by_cell: bool, frame: pl.DataFrame, keyed_sql: KeyedSql) -> Partial:
    factors = select_list({"cell_id": "cell_id"} | ask.factors(POLARS))
    table = run(f"SELECT {factors} FROM {ROWS} WHERE ({ask.where}) AND cell_id IS NOT NULL", frame).rechunk()
    if not ask.is_narrow:
        cell = table.drop_in_place("cell_id")
        return cross_products([column.to_numpy() for column in table], cell.to_numpy() if by_cell else None)
    (sums,) = ask.sums(POLARS)
    if not by_cell:
        return slice(None), numbers(
            run(query("sums", "chunk_moments", keys="", sums=sums, grouping=""), table)
        )
    result = keyed_sql(
        query("sums", "chunk_moments", keys="cell_id,", sums=sums, grouping="GROUP BY cell_id"), table
    )
    return result.drop_in_place("cell_id").to_numpy(), numbers(result)
