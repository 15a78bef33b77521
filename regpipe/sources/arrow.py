"""Arrow data as a Polars frame."""

from typing import Any

import polars as pl
import pyarrow as pa

from regpipe.limits import WIDEST_DECIMAL


def from_arrow(data: Any) -> pl.DataFrame:
    """Polars has no 256-bit decimals. One that is too wide for 128 bits becomes text, and so keeps its digits."""
    for index, item in enumerate(data.schema):
        if pa.types.is_decimal256(item.type):
            fits = item.type.precision <= WIDEST_DECIMAL
            narrow = pa.decimal128(item.type.precision, item.type.scale) if fits else pa.string()
            data = data.set_column(index, item.name, data.column(index).cast(narrow))
    return pl.DataFrame(data)


def empty_frame(schema: Any) -> pl.DataFrame:
    """The schema's own empty_table() imports pandas, which takes a fifth of a second."""
    return from_arrow(pa.Table.from_batches([], schema))
