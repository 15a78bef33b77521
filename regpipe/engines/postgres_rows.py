"""A PostgreSQL table as a source for the embedded engine, for when its rows go to local Parquet."""

import io
from collections.abc import Iterator, Sequence
from itertools import islice

import polars as pl

from regpipe.design.schema import Column
from regpipe.engines.postgres_connection import DTYPES, Connection, Field, reporting
from regpipe.limits import WIDEST_DECIMAL
from regpipe.progress import log
from regpipe.queries.dialects import POSTGRES
from regpipe.sources.base import Source, slot

_BATCH_CELLS = 400_000


class PostgresRows(Source):
    def __init__(
        self,
        connection: Connection,
        origin: str,
        fields: Sequence[Field],
        columns: Sequence[Column],
        kept: Sequence[Column],
    ) -> None:
        self.connection, self.origin, self.declared = connection, origin, columns
        dtypes = [DTYPES.get(field.type, pl.String()) for field in fields]
        for column in columns:
            if fields[column.position].type == "numeric" and (column in kept or column.kind != "decimal"):
                dtypes[column.position] = self._decimal(column, fields[column.position])
        super().__init__([field.name for field in fields], dtypes, None)

    def _decimal(self, column: Column, field: Field) -> pl.DataType:
        """A type that holds all of the column's digits, if there is one."""
        precision, scale = field.precision, field.scale or 0
        if precision is None or precision > WIDEST_DECIMAL or not 0 <= scale <= precision:
            value = POSTGRES.reference(column)
            whole, scale = self.connection.execute(
                f"SELECT COALESCE(MAX(length(trunc(abs({value}))::text)), 1), COALESCE(MAX(scale({value})), 0)"
                f" FROM {self.origin} AS source WHERE abs({value}) < 'Infinity'"
            ).fetchall()[0]
            precision = max(WIDEST_DECIMAL, whole + scale)
        if precision > WIDEST_DECIMAL:
            return pl.String() if column.kind == "digits" else pl.Float64()
        return pl.Decimal(precision, scale)

    def _is_counted(self, position: int) -> bool:
        """Booleans and times travel as whole numbers, which no setting of the server can respell."""
        return self.dtypes[position] == pl.Boolean or self.dtypes[position].is_temporal()

    def _entry(self, column: Column) -> str:
        """Text comes as the first pass saw it, which for char(n) is without its padding."""
        is_key = self._is_counted(column.position) or column.kind == "text"
        return POSTGRES.as_key(column) if is_key else POSTGRES.reference(column)

    def batches(self, positions: Sequence[int], rows: int) -> Iterator[pl.DataFrame]:
        entries = (self._entry(self.declared[position]) for position in positions)
        sql = f"COPY (SELECT {', '.join(entries)} FROM {self.origin} AS source) TO STDOUT (FORMAT csv)"
        log.debug("%s", sql)
        sent = {slot(p): pl.Int64() if self._is_counted(p) else pl.String() for p in positions}
        with reporting(), self.connection.raw.cursor().copy(sql.encode()) as copy:
            lines = iter(copy)
            while block := b"".join(islice(lines, max(1, _BATCH_CELLS // len(sent)))):
                # The header keeps a first row of one NULL, which is a blank line, from being skipped.
                text = io.BytesIO(",".join(sent).encode() + b"\n" + block)
                yield pl.read_csv(text, schema=sent).cast(self.schema(positions), strict=False)
