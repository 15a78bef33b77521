"""A table or query of a SQLite database, where any cell may have any type."""

import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path

import polars as pl

from regpipe.errors import InputError
from regpipe.queries.dialects import DUCKDB
from regpipe.queries.steps import subquery
from regpipe.sources.base import Reading
from regpipe.sources.duck import choose_table
from regpipe.sources.grid import Grid

_BATCH_CELLS = 500_000


@contextmanager
def _connect(path: Path) -> Iterator[sqlite3.Connection]:
    try:
        with closing(sqlite3.connect(f"{path.resolve().as_uri()}?mode=ro", uri=True)) as connection:
            yield connection
    except sqlite3.Error as error:
        raise InputError(f"{path} could not be queried: {error}") from None


def sqlite_grid(path: Path, reading: Reading) -> Grid:
    options = reading.options
    with _connect(path) as connection:
        listed = connection.execute(
            "SELECT name FROM sqlite_schema WHERE type IN ('table', 'view') AND name NOT GLOB 'sqlite_*'"
        )
        tables = sorted(name for (name,) in listed)
        origin = subquery(options.query) if options.query else DUCKDB.quote(choose_table(options, str(path), tables))
        names = [column[0] for column in connection.execute(f"SELECT * FROM {origin} LIMIT 0").description]

    def batches() -> Iterator[pl.DataFrame]:
        with _connect(path) as connection:
            cursor = connection.execute(f"SELECT * FROM {origin}")
            while rows := cursor.fetchmany(max(1, _BATCH_CELLS // len(names))):
                yield pl.DataFrame([_column(cells) for cells in zip(*rows, strict=True)])

    return Grid(str(path), names, batches)


def _column(cells: Sequence[object]) -> pl.Series:
    types = set(map(type, cells)) - {type(None)}
    if types == {int, float}:
        return pl.Series(cells, dtype=pl.Float64)
    return pl.Series(cells if len(types) < 2 else [None if cell is None else str(cell) for cell in cells])
