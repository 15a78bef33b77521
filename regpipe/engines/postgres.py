"""The engine for PostgreSQL. A whole run is one transaction: one snapshot to read, and one commit to publish."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing

import polars as pl
from psycopg import errors

from regpipe.design.schema import Column, Kind, decimal_kind, kind_of
from regpipe.engines.base import RowTable, Written
from regpipe.engines.embedded import Embedded
from regpipe.engines.postgres_connection import DTYPES, Connection, Field, reporting
from regpipe.engines.postgres_rows import PostgresRows
from regpipe.engines.warehouse import STREAM_ROWS, Warehouse, filtered, with_totals
from regpipe.errors import InputError
from regpipe.names import listing, table_name
from regpipe.progress import Journal
from regpipe.queries.dialects import POSTGRES
from regpipe.queries.projection import values
from regpipe.queries.rows import Rows
from regpipe.queries.steps import ROWS, subquery
from regpipe.sources.base import Reading

_LONGEST_NAME = 63  # Bytes. PostgreSQL cuts a longer name short without an error.


class Postgres(Warehouse):
    name = "postgres"
    dialect = POSTGRES

    def __init__(self, source: object, reading: Reading, journal: Journal, out_table: str | None) -> None:
        super().__init__(reading.resources, journal, out_table)
        options = reading.options
        if not isinstance(source, str):
            raise InputError("The postgres engine's source is a postgresql:// URL.")
        if bool(options.table) == bool(options.query):
            raise InputError("A PostgreSQL source needs either --table or --query.")
        self.scratch, self.replaced = reading.scratch, list[list[str]]()
        self.connection = Connection(source, read_only=out_table is None)
        try:
            self.origin = filtered(
                self._table(options.table) if options.table else subquery(options.query or ""), options.where
            )
            self.fields = self.connection.describe(f"SELECT * FROM {self.origin} AS source")
            self.columns = [Column(field.name, _kind(field), index) for index, field in enumerate(self.fields)]
            if self.out_table:
                self._claim()
        except BaseException:
            self.close()
            raise

    def _table(self, name: str) -> str:
        """The table as SQL would find it or, if there is none, in the letter case that was typed."""
        folded, exact = POSTGRES.table(name), self.quoted(table_name(name))
        return exact if not self._exists(folded) and self._exists(exact) else folded

    def _exists(self, table: str) -> bool:
        return bool(self.connection.execute("SELECT to_regclass(%s) IS NOT NULL", [table]).fetchall()[0][0])

    def _claim(self) -> None:
        """Refuse now, before any pass, if the result's tables cannot be ours to replace."""
        execute = self.connection.execute
        assert self.out_table
        if len(self.out_table) == 1:  # Or the search path could find a table in one schema and create it in another.
            self.out_table = [
                execute("SELECT COALESCE(current_schema(), 'public')").fetchall()[0][0],
                *self.out_table,
            ]
        _refuse_long([parts[-1] for parts in self.all_targets])
        execute("SELECT %s::regnamespace", [self.quoted(self.out_table[-2:-1])])
        if not execute("SELECT pg_try_advisory_xact_lock(hashtext(%s))", [self.quoted(self.out_table)]).fetchall()[0][
            0
        ]:
            raise InputError(f"Another run is writing to {'.'.join(self.out_table)}. Wait for it.")
        for parts in self.all_targets:
            # Describing the source has locked every table that it reads, even through views.
            for is_source, comment in execute(
                "SELECT oid IN (SELECT relation FROM pg_locks WHERE pid = pg_backend_pid()),"
                " obj_description(oid, 'pg_class') FROM pg_class WHERE oid = to_regclass(%s)",
                [self.quoted(parts)],
            ):
                if is_source or comment != self.mark:
                    raise self.not_ours(parts, bool(is_source))

    def fetch(self, sql: str) -> pl.DataFrame:
        return self.connection.fetch(sql)

    def stream(self, sql: str) -> Iterator[pl.DataFrame]:
        self.connection.execute("SELECT setseed(0)")  # A sample is the same in every query and run.
        return self.connection.stream(sql, STREAM_ROWS)

    def inline(self, frame: pl.DataFrame) -> str:
        return values(frame, POSTGRES)

    def write(self, table: RowTable) -> Written:
        rows: Rows = table.rows
        if not self.out_table:
            source = PostgresRows(self.connection, self.origin, self.fields, self.columns, rows.keep)
            with closing(Embedded(source, self.scratch, self.resources, self.journal)) as local:
                return local.write(table)
        (step, totals), select = with_totals(table), f"SELECT {self.output_list(table)} FROM {ROWS}"
        declared = self.connection.describe(self.statement(rows, select))
        target = self._emptied(
            table.path.stem,
            dict(zip(table.columns, (f.declaration for f in declared), strict=True)),
            table.comments,
        )
        insert = f", inserted AS (INSERT INTO {target} ({', '.join(map(POSTGRES.quote, table.columns))}) {select})\n"
        sums = self.fetch(self.statement(rows, insert + totals.sql(), [step]))
        return Written(self.totals(totals, sums), self.fetch(self.notable_sql(table, target)))

    def _emptied(self, table: str, columns: Mapping[str, str], comments: Mapping[str, str]) -> str:
        """The same table with these columns and no rows, so that its views and grants still hold.

        Rows go by DELETE, since TRUNCATE would show an empty table to readers with older snapshots.
        """
        execute, parts = self.connection.execute, self.target(table)
        target = self.quoted(parts)
        _refuse_long(list(columns))
        if not self._exists(target):
            execute(f"CREATE TABLE {target} (); COMMENT ON TABLE {target} IS {POSTGRES.string(self.mark)}")
        old = {field.name: field.declaration for field in self.connection.describe(f"SELECT * FROM {target}")}
        changes = [f"DROP COLUMN {POSTGRES.quote(name)}" for name in old if old[name] != columns.get(name)]
        changes += [f"ADD COLUMN {POSTGRES.quote(name)} {sql}" for name, sql in columns.items() if sql != old.get(name)]
        execute(f"DELETE FROM {target}")
        if changes and (users := self._unless_depended_on(f"ALTER TABLE {target} {', '.join(changes)}")):
            raise InputError(
                f"This run changes the columns of {'.'.join(parts)}, and a view prevents that: {users}. "
                "The old result is kept. Drop the view, or choose another --out-table."
            )
        if changes:
            execute(
                "; ".join(
                    f"COMMENT ON COLUMN {target}.{POSTGRES.quote(name)} IS {POSTGRES.string(text)}"
                    for name, text in comments.items()
                )
            )
        self.replaced.append(parts)
        return target

    def _unless_depended_on(self, sql: str) -> str | None:
        """Run the statement, or return what depends on the things that it drops."""
        with reporting():
            try:
                with self.connection.raw.transaction():
                    self.connection.raw.execute(sql.encode())
            except errors.DependentObjectsStillExist as error:
                return (error.diag.message_detail or "it depends on them").splitlines()[0]
        return None

    def publish(self, tables: Mapping[str, pl.DataFrame], comments: Mapping[str, Mapping[str, str]]) -> None:
        if not self.out_table:
            return
        declarations = {dtype: name for name, dtype in DTYPES.items() if name != "numeric"}
        wanted = {name: [declarations.get(dtype, "text") for dtype in frame.dtypes] for name, frame in tables.items()}
        for name, frame in tables.items():
            spelled = self.connection.describe("SELECT " + ", ".join(f"NULL::{kind}" for kind in wanted[name]))
            target = self._emptied(
                name, dict(zip(frame.columns, (f.declaration for f in spelled), strict=True)), comments[name]
            )
            sql = f"COPY {target} ({', '.join(map(POSTGRES.quote, frame.columns))}) FROM STDIN (FORMAT csv)"
            with reporting(), self.connection.raw.cursor().copy(sql.encode()) as copy:
                for batch in frame.iter_slices(STREAM_ROWS):
                    copy.write(batch.write_csv(include_header=False))
        for target in (self.quoted(parts) for parts in self.all_targets if parts not in self.replaced):
            if self._exists(target) and self._unless_depended_on(f"DROP TABLE {target}"):
                self.connection.execute(f"DELETE FROM {target}")
        with reporting():
            self.connection.raw.commit()

    def close(self) -> None:
        self.connection.close()


def _kind(field: Field) -> Kind:
    if field.type == "numeric":
        return "decimal" if field.precision is None else decimal_kind(field.precision, field.scale or 0)
    if field.type in DTYPES:
        return kind_of(DTYPES[field.type])
    return "text" if field.category in ("S", "E") or field.type == "uuid" else "other"


def _refuse_long(names: Sequence[str]) -> None:
    if long := [name for name in names if len(name.encode()) > _LONGEST_NAME]:
        raise InputError(
            f"PostgreSQL allows {_LONGEST_NAME} bytes in a name, and the result needs {listing(long, most=2)}."
        )
