"""A connection to PostgreSQL that holds one snapshot, gives Polars frames, and keeps its password to itself."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import polars as pl
import psycopg
from psycopg import errors

from regpipe.errors import InputError, RegpipeError
from regpipe.names import redact
from regpipe.progress import log

_SETTINGS = {
    "jit": "off",  # Compiling a thousand sums takes longer than running them.
    "max_parallel_workers_per_gather": "0",  # These two would change the order of the sums from run to run.
    "synchronize_seqscans": "off",
    "extra_float_digits": "3",
    "standard_conforming_strings": "on",
    "DateStyle": "ISO",
    "cursor_tuple_fraction": "1",
}
DTYPES: dict[str, pl.DataType] = {
    "bool": pl.Boolean(),
    "int2": pl.Int16(),
    "int4": pl.Int32(),
    "int8": pl.Int64(),
    "float4": pl.Float32(),
    "float8": pl.Float64(),
    "numeric": pl.Float64(),
    "date": pl.Date(),
    "timestamp": pl.Datetime("us"),
    "timestamptz": pl.Datetime("us", "UTC"),
    "text": pl.String(),
}
_USERS_FAULTS = (
    psycopg.ProgrammingError,
    psycopg.DataError,
    psycopg.NotSupportedError,
    errors.ReadOnlySqlTransaction,
)


@dataclass(frozen=True)
class Field:
    name: str
    type: str  # Such as float8.
    declaration: str  # Such as numeric(10,2).
    category: str
    precision: int | None
    scale: int | None


@contextmanager
def reporting() -> Iterator[None]:
    try:
        yield
    except errors.TooManyColumns as error:
        raise InputError(
            f"PostgreSQL cannot hold this many columns in a row ({error.diag.message_primary}). Use --keep to carry "
            "fewer, or leave out --out-table so that the rows are computed here."
        ) from None
    except psycopg.Error as error:
        text = " ".join(filter(None, [error.diag.message_primary or str(error).strip(), error.diag.message_hint]))
        raise (InputError if isinstance(error, _USERS_FAULTS) else RegpipeError)(
            f"PostgreSQL: {redact(text)}"
        ) from None


class Connection:
    def __init__(self, url: str, read_only: bool) -> None:
        # libpq would take part of such a password for the host, and name it in its error.
        if re.match(r"\w+://[^/@]*:[^@]*/[^?]*@|\w+://[^/]*@[^/]*@|\w+://[^/@:]*:[^@]*@[^?]*@", url):
            raise InputError("The URL's password has an @ or a /. Write them as %40 and %2F, or use PGPASSWORD.")
        try:
            self.raw = psycopg.connect(
                url, client_encoding="utf8", fallback_application_name="regpipe", prepare_threshold=None
            )
        except psycopg.ProgrammingError:
            raise InputError(
                "The source is not a valid PostgreSQL URL. Percent-encode the signs in a password."
            ) from None
        except psycopg.OperationalError as error:
            is_users = re.search("password|authentication|does not exist|not found|invalid", str(error))
            raise (InputError if is_users else RegpipeError)(f"PostgreSQL: {redact(str(error).strip())}") from None
        self.raw.isolation_level, self.raw.read_only = psycopg.IsolationLevel.REPEATABLE_READ, read_only
        self.execute("; ".join(f"SET LOCAL {name} = {value}" for name, value in _SETTINGS.items()))

    def execute(self, sql: str, parameters: Sequence[object] | None = None) -> psycopg.Cursor[Any]:
        log.debug("%s", sql)
        with reporting():
            return self.raw.execute(sql.encode(), parameters)

    def describe(self, sql: str) -> list[Field]:
        cursor = self.execute(f"{sql} LIMIT 0")
        assert cursor.description is not None and cursor.pgresult
        modifiers = [cursor.pgresult.fmod(index) for index in range(len(cursor.description))]
        types = self.execute(
            "SELECT typname, format_type(type, modifier), typcategory"
            " FROM unnest(%s::oid[], %s::int[]) WITH ORDINALITY AS given (type, modifier, place)"
            " JOIN pg_type ON oid = type ORDER BY place",
            ([column.type_code for column in cursor.description], modifiers),
        )
        return [
            Field(c.name, name, sql, category, c.precision, c.scale)
            for c, (name, sql, category) in zip(cursor.description, types, strict=True)
        ]

    def fetch(self, sql: str) -> pl.DataFrame:
        cursor = self.execute(sql)
        with reporting():
            return self._frame(cursor, cursor.fetchall())

    def stream(self, sql: str, rows: int) -> Iterator[pl.DataFrame]:
        log.debug("%s", sql)
        with reporting(), self.raw.cursor("regpipe") as cursor:
            cursor.execute(sql.encode())
            yield self._frame(cursor, [])
            while batch := cursor.fetchmany(rows):
                yield self._frame(cursor, batch)

    def _frame(self, cursor: psycopg.Cursor[Any], rows: Sequence[Sequence[Any]]) -> pl.DataFrame:
        columns = []
        for index, column in enumerate(cursor.description or []):
            known = self.raw.adapters.types.get(column.type_code)
            dtype, values = DTYPES.get(known.name if known else "", pl.String()), [row[index] for row in rows]
            if dtype == pl.String or (known and known.name == "numeric"):
                values = [None if value is None else str(value) for value in values]
                columns.append(pl.Series(column.name, values, pl.String).cast(dtype))
            else:
                columns.append(pl.Series(column.name, values, dtype))
        return pl.DataFrame(columns)

    def close(self) -> None:
        self.raw.close()
