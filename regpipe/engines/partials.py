"""One chunk's part of the answer to each kind of ask."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from regpipe.engines.answers import Partial, numbers
from regpipe.engines.chunk import Chunk
from regpipe.engines.program import aggregation
from regpipe.linear.kernel import cell_order, cross_products
from regpipe.progress import log
from regpipe.queries.asks import ONE, Ask, Moments, Select, Tally, Totals, counted
from regpipe.queries.dialects import POLARS
from regpipe.queries.rows import Rows
from regpipe.queries.steps import names_in, query, select_list

_FEW_CELLS = 1000

KeyedSql = Callable[[str, pl.DataFrame], pl.DataFrame]


@dataclass(frozen=True)
class Answerer:
    needs: Sequence[str]  # The expressions that a chunk must have.
    answer: Callable[[Chunk], Any]


def answerer(ask: Ask[Any], rows: Rows, keyed_sql: KeyedSql) -> Answerer:
    if isinstance(ask, Tally) and len(ask.keys) == 1:
        return _tally(ask, *ask.keys)
    if isinstance(ask, Select):
        return _selection(ask)
    if isinstance(ask, Totals):
        return _totals(ask)
    assert isinstance(ask, Moments) and rows.layout
    # What a projection gives is in numpy already, so BLAS sums it unless that takes a call for each of many cells.
    n_cells = rows.layout.n_cells
    in_sql = ask.is_narrow and (rows.projection is None or n_cells > _FEW_CELLS)
    products = _sql_moments(ask, n_cells, keyed_sql) if in_sql else _blas_moments(ask, n_cells > 1)
    tallies = _totals(Totals(ask.tallies, rows.layout.n_groups)) if ask.tallies else Answerer((), lambda _: None)
    return Answerer([*products.needs, *tallies.needs], lambda chunk: (products.answer(chunk), tallies.answer(chunk)))


def _on_chosen(where: str, key: str, needs: Sequence[str], answer: Callable[[Chunk], Partial]) -> Answerer:
    condition = f"({where}) AND ({key}) IS NOT NULL"
    return Answerer([condition, *needs], lambda chunk: answer(chunk.where(condition, needs)))


def _selection(ask: Select) -> Answerer:
    log.debug("%s", ask.sql)
    empty: list[pl.DataFrame] = []

    def partial(chunk: Chunk) -> pl.DataFrame:
        if chunk[ask.where].any():
            return chunk.query(ask.sql)
        if not empty:  # Most chunks have no flagged row, and need no query to say so.
            empty.append(chunk.query(ask.sql))
        return empty[0]

    return Answerer([ask.where, *names_in(ask.sql)], partial)


def _tally(ask: Tally, key: str) -> Answerer:
    """numpy counts numbers four times as fast as a GROUP BY in Polars."""
    general = _selection(ask)

    def partial(chunk: Chunk) -> Any:
        if chunk[key].dtype != pl.Int64 or chunk[key].has_nulls():
            return general.answer(chunk)
        values, counts = np.unique(chunk.where(ask.where, [key]).numbers(key), return_counts=True)
        return pl.DataFrame({key: values, "n": counts})

    return Answerer(general.needs, partial)


def _totals(ask: Totals) -> Answerer:
    terms = [counted(sql) or sql for sql in ask.values.values()]
    log.debug("%s", ask.sql())

    def whole(chunk: Chunk) -> Partial:
        return slice(None), np.array([[chunk[sql].sum() for sql in terms]], dtype=float)

    def keyed(chunk: Chunk) -> Partial:
        index = chunk[ask.key].cast(pl.Int64).to_numpy()
        counts, sums = np.bincount(index, minlength=ask.size), np.zeros((len(terms), ask.size))

        def count(condition: pl.Series) -> Any:
            return np.bincount(index[condition.arg_true().to_numpy()], minlength=ask.size) if condition.any() else 0

        for total, term in zip(sums, map(chunk.__getitem__, terms), strict=True):
            if term.dtype != pl.Boolean:
                total += np.bincount(index, term.fill_null(0).to_numpy(), ask.size)
            else:  # Flags are rare, and so are rows outside the fit.
                total += count(term) if 2 * term.sum() < len(term) else counts - count(~term.fill_null(False))
        return slice(None), sums.T

    return _on_chosen(ask.where, ask.key, *((terms, whole) if ask.size == 1 else ([ask.key, *terms], keyed)))


def _blas_moments(ask: Moments, by_cell: bool) -> Answerer:
    def partial(chunk: Chunk) -> Partial:
        return cross_products(
            [1.0 if sql == ONE else chunk.numbers(sql) for sql in ask.columns],
            chunk.numbers("cell_id") if by_cell else None,
            chunk.height,
            ask.shift,
            chunk.numbers(ask.root_weight) if ask.root_weight else None,
        )

    needs = [sql for sql in (*ask.columns, ask.root_weight, "cell_id" * by_cell) if sql and sql != ONE]
    return _on_chosen(ask.where, "cell_id", needs, partial)


def _sql_moments(ask: Moments, n_cells: int, keyed_sql: KeyedSql) -> Answerer:
    keys, grouping = ("cell_id,", "GROUP BY cell_id") if n_cells > 1 else ("", "")
    sql = query("sums", "chunk_moments", sums=select_list(ask.products), keys=keys, grouping=grouping)
    columns = {"cell_id": "cell_id"} | ask.factors(POLARS)
    columns = {name: factor for name, factor in columns.items() if name in names_in(sql)}
    log.debug("SELECT %s\n%s", select_list(columns), sql)
    summing = aggregation(tuple(ask.products.items()), "cell_id" if keys else None)

    def partial(chunk: Chunk) -> Partial:
        factors = chunk.named(columns)
        if n_cells == 1:
            return slice(None), np.array([[total or 0.0 for total in summing(factors).row(0)]])
        if n_cells <= _FEW_CELLS:  # Polars sums long runs of one cell sooner than DuckDB can hash them.
            result = summing(factors[cell_order(factors["cell_id"].to_numpy())].set_sorted("cell_id"))
        else:
            result = keyed_sql(sql, factors)
        return result.drop_in_place("cell_id").to_numpy(), numbers(result)

    return _on_chosen(ask.where, "cell_id", list(columns.values()), partial)
