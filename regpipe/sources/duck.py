"""DuckDB as a loader: its database files and relations, and --where on any other source."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import duckdb
import polars as pl

from regpipe.errors import InputError, RegpipeError
from regpipe.limits import Resources
from regpipe.names import fold, listing, refuse_lookalikes, resolve
from regpipe.options import SourceOptions
from regpipe.queries.dialects import DUCKDB
from regpipe.queries.steps import subquery
from regpipe.sources.base import Reading, Source, renamed, slot
from regpipe.sources.spool import spooled

_BATCH_ROWS = 122_880


def connect(resources: Resources, scratch: Path, database: Path | None = None) -> duckdb.DuckDBPyConnection:
    """One thread a query, so that rows come in one order and sums are taken in one order."""
    config: dict[str, Any] = {
        "threads": 1,
        "memory_limit": f"{resources.sort_memory}B",
        "temp_directory": str(scratch / "duckdb"),
        "autoinstall_known_extensions": False,
        "python_enable_replacements": False,
    }
    return duckdb.connect(database or ":memory:", read_only=database is not None, config=config)


@contextmanager
def users_sql(what: str) -> Iterator[None]:
    """Blame DuckDB's errors on the user's SQL or file, unless the machine ran out of something."""
    try:
        yield
    except duckdb.Error as error:
        is_machine = isinstance(error, duckdb.OutOfMemoryException) or "No space left" in str(error)
        raise (RegpipeError if is_machine else InputError)(f"{what}: {error}") from None


def require_select(sql: str) -> None:
    """DuckDB turns a PIVOT into several statements, so that is tried as a subquery, where it can write nothing."""
    types = [statement.type for statement in duckdb.extract_statements(sql)]
    is_pivot = re.search(r"\bpivot\b", sql, re.IGNORECASE) and ";" not in sql.strip().rstrip(";")
    if types != [duckdb.StatementType.SELECT] and not (is_pivot and duckdb.extract_statements(f"FROM {subquery(sql)}")):
        raise InputError("Give one SELECT statement.")


def choose_table(options: SourceOptions, file: str, tables: Sequence[str]) -> str:
    if options.table:
        return resolve(options.table, tables, "table")
    if len(tables) != 1:
        raise InputError(f"{file} has {listing(tables, most=20) or 'no tables'}. Choose with --table or --query.")
    return tables[0]


def frames(relation: duckdb.DuckDBPyRelation, rows: int = _BATCH_ROWS) -> Iterator[pl.DataFrame]:
    return (pl.DataFrame(batch) for batch in relation.to_arrow_reader(rows))


def portable(relation: duckdb.DuckDBPyRelation, unwanted: str = "INTERVAL") -> duckdb.DuckDBPyRelation:
    """With the columns of one type as text. Polars has no type for DuckDB's intervals."""
    if not any(unwanted in str(dtype) for dtype in relation.types):
        return relation
    entries = (
        f"CAST(#{index} AS VARCHAR) AS {DUCKDB.quote(name)}" if unwanted in str(dtype) else f"#{index}"
        for index, (name, dtype) in enumerate(zip(relation.columns, relation.types, strict=True), 1)
    )
    return relation.project(", ".join(entries))


def from_relation(relation: duckdb.DuckDBPyRelation, reading: Reading) -> Source:
    """A query is run once, since it may be slow, or give other rows the next time."""
    with users_sql("The query failed"):
        relation = portable(relation)
        return spooled(relation.limit(0).pl(), frames(relation), reading.scratch)


def from_database(path: Path, reading: Reading) -> Source:
    options = reading.options
    with users_sql(f"{path} cannot be read"):
        connection = connect(reading.resources, reading.scratch, path)
        listed = connection.execute(
            "SELECT table_schema, table_name FROM information_schema.tables WHERE table_catalog = current_database()"
        ).fetchall()
    tables = {
        name if schema == "main" else f"{schema}.{name}": f"{DUCKDB.quote(schema)}.{DUCKDB.quote(name)}"
        for schema, name in listed
    }
    if options.table and options.table.startswith("main.") and options.table not in tables:
        tables = {f"main.{name}": sql for name, sql in tables.items()}
    origin = subquery(options.query) if options.query else tables[choose_table(options, str(path), sorted(tables))]
    with users_sql("The query failed"):
        relation = connection.sql(f"SELECT * FROM {origin} WHERE {subquery(options.where or 'TRUE')}")
        if not options.query:
            return _Table(connection, portable(relation))
    with connection:
        return from_relation(relation, reading)


class _Table(Source):
    def __init__(self, connection: duckdb.DuckDBPyConnection, relation: duckdb.DuckDBPyRelation) -> None:
        super().__init__(relation.columns, relation.limit(0).pl().dtypes, None)
        self.connection, self.relation = connection, relation

    def batches(self, positions: Sequence[int], rows: int) -> Iterator[pl.DataFrame]:
        entries = ", ".join(f"#{position + 1} AS {slot(position)}" for position in positions)
        with users_sql("The table could not be read"):
            for batch in frames(self.relation.project(entries), rows):
                yield self.conform(batch, batch.height, positions)

    def close(self) -> None:
        self.connection.close()


class Filtered(Source):
    """The rows of another source that pass a condition. Only the columns that it may name go to DuckDB."""

    def __init__(self, source: Source, where: str, reading: Reading) -> None:
        super().__init__(source.names, source.dtypes, None)
        self.source, self.doubts = source, source.doubts
        self.connection = connect(reading.resources, reading.scratch)
        self.sql = f"SELECT regpipe_index FROM regpipe_batch WHERE {subquery(where)}"
        text = fold(where).replace('""', '"')
        self.named = [position for position, name in enumerate(self.names) if fold(name) in text]
        words = [
            self.names[p] for p in self.named if re.search(rf"(?<!\w){re.escape(fold(self.names[p]))}(?!\w)", text)
        ]
        refuse_lookalikes(words, "--where")
        everything = range(len(self.names))
        self._passing(pl.DataFrame(schema=source.schema(everything)), everything)

    def _passing(self, batch: pl.DataFrame, positions: Sequence[int]) -> pl.Series:
        named = renamed(batch[[slot(position) for position in positions]], (self.names[p] for p in positions))
        index = pl.int_range(batch.height, eager=True).alias("regpipe_index")
        with users_sql("--where failed"):
            self.connection.register("regpipe_batch", pl.DataFrame([*named, index]).to_arrow())
            return pl.DataFrame(self.connection.sql(self.sql).pl()).to_series().sort()

    def batches(self, positions: Sequence[int], rows: int) -> Iterator[pl.DataFrame]:
        for batch in self.source.chunks(list(dict.fromkeys([*positions, *self.named])), rows):
            yield batch[[slot(position) for position in positions]][self._passing(batch, self.named)]

    def close(self) -> None:
        self.connection.close()
        self.source.close()
