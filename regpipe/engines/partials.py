"""One chunk's part of the answer to each kind of ask."""

from collections.abc import Callable
from typing import Any

import numpy as np
import polars as pl

from regpipe.engines.answers import Partial, numbers
from regpipe.engines.chunk import Chunk
from regpipe.linear.kernel import cross_products
from regpipe.progress import log
from regpipe.queries.asks import ONE, Ask, Moments, Select, Totals, counted
from regpipe.queries.dialects import POLARS
from regpipe.queries.rows import Rows
from regpipe.queries.steps import names_in, query, select_list

_MOST_CELLS_FOR_BLAS = 1000

KeyedSql = Callable[[str, pl.DataFrame], pl.DataFrame]


def answerer(ask: Ask[Any], rows: Rows, keyed_sql: KeyedSql) -> Callable[[Chunk], Any]:
    if isinstance(ask, Select):
        return _selection(ask)
    if isinstance(ask, Totals):
        return _totals(ask)
    assert isinstance(ask, Moments) and rows.layout
    # What a projection gives is in numpy already, so BLAS sums it unless that takes a call for each of many cells.
    in_sql = ask.is_narrow and (rows.projection is None or rows.layout.n_cells > _MOST_CELLS_FOR_BLAS)
    products = _moments(ask, in_sql, rows.layout.n_cells > 1, keyed_sql)
    tallies = _totals(Totals(ask.tallies, rows.layout.n_groups)) if ask.tallies else lambda _: None
    return lambda chunk: (products(chunk), tallies(chunk))


def _chosen(chunk: Chunk, where: str, key: str, used: str) -> Chunk:
    return chunk.where(f"({where}) AND ({key}) IS NOT NULL", names_in(f"{key} {used}"))


def _selection(ask: Select) -> Callable[[Chunk], pl.DataFrame]:
    log.debug("%s", ask.sql)
    empty: list[pl.DataFrame] = []

    def partial(chunk: Chunk) -> pl.DataFrame:
        if ask.where == "TRUE" or chunk.evaluate([ask.where])[0].any():
            return chunk.query(ask.sql)
        if not empty:  # Most chunks have no flagged row, and need no query to say so.
            empty.append(chunk.query(ask.sql))
        return empty[0]

    return partial


def _totals(ask: Totals) -> Callable[[Chunk], Partial]:
    terms = [counted(sql) or sql for sql in ask.values.values()]
    used = " ".join(terms)
    log.debug("%s", ask.sql())

    def partial(chunk: Chunk) -> Partial:
        chunk = _chosen(chunk, ask.where, ask.key, used)
        if ask.size == 1:
            return slice(None), np.array([[term.sum() for term in chunk.evaluate(terms)]], dtype=float)
        slot, *values = chunk.evaluate([ask.key, *terms])
        index = slot.cast(pl.Int64).to_numpy()
        counts, sums = np.bincount(index, minlength=ask.size), np.zeros((len(values), ask.size))
        for total, term in zip(sums, values, strict=True):
            if term.dtype != pl.Boolean:
                total += np.bincount(index, term.fill_null(0).to_numpy(), ask.size)
            elif 2 * term.sum() < len(term):  # Flags are rare, and so are rows outside the fit.
                total += np.bincount(index[term.arg_true().to_numpy()], minlength=ask.size)
            else:
                total += counts - np.bincount(index[(~term.fill_null(False)).arg_true().to_numpy()], minlength=ask.size)
        return slice(None), sums.T

    return partial


def _moments(ask: Moments, in_sql: bool, by_cell: bool, keyed_sql: KeyedSql) -> Callable[[Chunk], Partial]:
    factors = ask.factors(POLARS)
    used = " ".join(factors.values())

    def by_blas(chunk: Chunk) -> Partial:
        chunk = _chosen(chunk, ask.where, "cell_id", used)
        root, *found = chunk.evaluate([ask.root_weight or "row_number", *(sql for sql in ask.columns if sql != ONE)])
        values = (column.to_numpy() for column in found)
        columns = [1.0 if sql == ONE else next(values) for sql in ask.columns]
        return cross_products(
            columns,
            chunk.numbers("cell_id") if by_cell else None,
            chunk.height,
            ask.shift,
            root.to_numpy() if ask.root_weight else None,
        )

    if not in_sql:
        return by_blas
    sums = ask.products
    sql = query(
        "sums",
        "chunk_moments",
        sums=select_list(sums),
        keys="cell_id," * by_cell,
        grouping="GROUP BY cell_id" * by_cell,
    )
    log.debug("SELECT %s\n%s", select_list(factors), sql)

    def by_sql(chunk: Chunk) -> Partial:
        chunk = _chosen(chunk, ask.where, "cell_id", used)
        if not by_cell:
            return slice(None), np.array([[0 if total is None else total for total in chunk.aggregate(factors, sums)]])
        chunk.extend(factors)
        result = keyed_sql(sql, chunk.frame(["cell_id", *(name for name in factors if name in names_in(sql))]))
        return result.drop_in_place("cell_id").to_numpy(), numbers(result)

    return by_sql
