"""Frames and relations that a Python program passes in."""

from typing import Any

import polars as pl
import pyarrow as pa

from regpipe.errors import InputError
from regpipe.sources.arrow import empty_frame, from_arrow
from regpipe.sources.base import Reading, Source
from regpipe.sources.spool import in_memory, spooled


def from_frame(source: Any, reading: Reading) -> Source:
    library = type(source).__module__.lstrip("_").split(".")[0]
    if isinstance(source, pl.DataFrame):
        return in_memory(pl.DataFrame([_without_objects(column) for column in source]))
    if isinstance(source, pl.LazyFrame):
        return spooled(pl.DataFrame(schema=source.collect_schema()), source.collect_batches(), reading.scratch)
    if library == "duckdb" and hasattr(source, "project"):
        from regpipe.sources.duck import from_relation

        return from_relation(source, reading)
    try:
        if library == "pandas" and hasattr(source, "columns"):
            has_named_index = any(name is not None and name not in source.columns for name in source.index.names)
            frame = source.reset_index() if has_named_index else source
            return in_memory(pl.DataFrame([_from_pandas(column).alias(str(name)) for name, column in frame.items()]))
        if isinstance(source, pa.RecordBatchReader):
            return spooled(empty_frame(source.schema), map(from_arrow, source), reading.scratch)
        if isinstance(source, pa.Table | pa.RecordBatch):
            return in_memory(from_arrow(source))
    except (pa.ArrowException, ValueError, TypeError, pl.exceptions.PolarsError) as error:
        raise InputError(f"The frame cannot be converted: {error}") from None
    raise InputError(
        "A source is a path, a URL, a Polars, pandas or Spark frame, an Arrow table or a DuckDB relation, "
        f"and not {type(source).__name__}."
    )


def _without_objects(column: pl.Series) -> pl.Series:
    """Parquet cannot hold Python's objects, so they become text."""
    if column.dtype != pl.Object:
        return column
    return pl.Series(column.name, [None if value is None else str(value) for value in column], pl.String)


def _from_pandas(column: Any) -> pl.Series:
    """Categories, periods, intervals and mixed objects become text. Or numbered categories would get a slope."""
    kind = str(column.dtype)
    if kind.startswith("Sparse"):
        column = column.sparse.to_dense()
    try:
        if not kind.startswith(("category", "period", "interval")):
            return pl.Series(pa.array(column, from_pandas=True))
    except pa.ArrowException:
        pass
    return pl.Series(pa.array(column.astype(object).astype("string"), from_pandas=True))
