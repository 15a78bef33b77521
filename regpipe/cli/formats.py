"""A query's result as a table, CSV or JSON."""

import sys
from collections.abc import Callable, Iterator
from itertools import chain

import duckdb
import polars as pl

from regpipe.cli import terminal
from regpipe.names import printable
from regpipe.progress import log
from regpipe.sources.duck import portable

_MOST_TABLE_ROWS = 1000
_BATCH_ROWS = 50_000
# A spreadsheet runs a cell that starts like this, unless it is only a number.
_FORMULA, _NUMBER = r"^(\s*[=+\-@＝＋－＠]|[\t\r])", r"^[-+]?\d+\.?\d*([eE][-+]?\d+)?$"


def emit(text: str) -> None:
    """Exact in a file or a pipe, and without control characters on a terminal."""
    if sys.stdout.isatty():
        sys.stdout.write(printable(text, keep="\n"))
    else:
        sys.stdout.buffer.write(text.encode())


def _batches(relation: duckdb.DuckDBPyRelation) -> Iterator[pl.DataFrame]:
    return map(pl.DataFrame, relation.to_arrow_reader(_BATCH_ROWS))


def _table(relation: duckdb.DuckDBPyRelation) -> None:
    frame = relation.limit(_MOST_TABLE_ROWS + 1).pl()
    terminal.table(frame.head(_MOST_TABLE_ROWS), digits=7, widest=400, null="NULL")
    if frame.height > _MOST_TABLE_ROWS:
        log.warning("Only the first %d rows are shown. --format csv gives them all.", _MOST_TABLE_ROWS)


def _inert(column: pl.Series) -> pl.Series:
    if column.dtype != pl.String:
        return column
    is_formula = (column.str.contains(_FORMULA) & ~column.str.contains(_NUMBER)).fill_null(False)
    return ("'" + column).zip_with(is_formula, column).alias(column.name)


def _csv(relation: duckdb.DuckDBPyRelation) -> None:
    names = pl.DataFrame([[name] for name in relation.columns])
    plain = ("tinyint", "smallint", "integer", "bigint", "double", "float", "boolean", "decimal")
    entries = (
        f"#{index} AS c{index}" if dtype.id in plain else f"CAST(#{index} AS VARCHAR) AS c{index}"
        for index, dtype in enumerate(relation.types, 1)
    )
    for batch in chain([names], _batches(relation.project(", ".join(entries)))):
        emit(pl.DataFrame(list(map(_inert, batch))).write_csv(include_header=False))


def _json(relation: duckdb.DuckDBPyRelation) -> None:
    named, separator = relation.set_alias("result").project("*"), "[\n"  # This numbers repeated names.
    for batch in _batches(portable(named, "BLOB")):
        if batch.height:
            emit(separator + batch.write_ndjson().rstrip("\n").replace("\n", ",\n"))
            separator = ",\n"
    emit("[]\n" if separator == "[\n" else "\n]\n")


FORMATS: dict[str, Callable[[duckdb.DuckDBPyRelation], None]] = {"table": _table, "csv": _csv, "json": _json}
