"""Finding rows' keys in a table of distinct keys. NULL equals NULL."""

import math

import numpy as np
import polars as pl

_LARGEST_TABLE = 4_000_000


def locate(rows: pl.DataFrame, keys: pl.DataFrame) -> pl.Series:
    """For each row, the position in `keys` of the entry that it equals, if any."""
    retyped = {
        name: pl.Float64 if pl.Float64 in (dtype, rows.schema[name]) else dtype
        for name, dtype in keys.schema.items()
        if dtype != rows.schema[name]
    }
    left, right = (frame.select(keys.columns).cast(retyped) for frame in (rows, keys))  # type: ignore[arg-type]
    found = left.lazy().join(
        right.lazy().with_row_index("position"), keys.columns, "left", nulls_equal=True, maintain_order="left"
    )
    return found.select(pl.col("position").cast(pl.Int64)).collect(engine="in-memory").to_series()


class Lookup:
    """The same for many chunks. Where keys are text or a compact range, an array replaces the join."""

    def __init__(self, keys: pl.DataFrame) -> None:
        self.keys, self.names, self.table = keys, keys.columns, None
        if any(column.dtype.is_float() or column.has_nulls() for column in keys):
            return
        self.enums = {column.name: pl.Enum(column.unique()) for column in keys if column.dtype == pl.String}
        codes = self._codes(keys)
        self.ranges = [(low, high) for low, high in zip(codes.min().row(0), codes.max().row(0), strict=True)]
        size = math.prod(high - low + 1 for low, high in self.ranges)
        if size <= _LARGEST_TABLE:
            self.table = pl.Series(dtype=pl.Int64).extend_constant(None, size)
            self.table.scatter(self._place(codes), np.arange(keys.height))

    def _codes(self, rows: pl.DataFrame) -> pl.DataFrame:
        def code(column: pl.Series) -> pl.Series:
            enum = self.enums.get(column.name)
            return column if enum is None else column.cast(enum, strict=False).to_physical()

        return pl.DataFrame([code(column) for column in rows])

    def _place(self, codes: pl.DataFrame) -> pl.Series:
        place = None
        for column, (low, high) in zip(codes, self.ranges, strict=True):
            column = column.cast(pl.Int64)
            if column.null_count() < len(column) and not low <= column.min() <= column.max() <= high:  # type: ignore[operator]
                column = column.set(~column.is_between(low, high).fill_null(True), None)
            column = column - low if low else column
            place = column if place is None else place * (high - low + 1) + column
        assert place is not None
        return place

    def find(self, rows: pl.DataFrame) -> pl.Series:
        if self.table is None or any(column.dtype.is_float() for column in rows):
            return locate(rows, self.keys)
        return self.table.gather(self._place(self._codes(rows)))
