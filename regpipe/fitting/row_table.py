"""The columns of a row table, in order and under the names that users see."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from regpipe.design.design import Design
from regpipe.design.schema import Column
from regpipe.engines.base import Engine, RowTable
from regpipe.glossary import describe, input_names
from regpipe.names import resolve_all
from regpipe.queries.asks import Totals
from regpipe.queries.rows import Rows, kept


def kept_columns(columns: Sequence[Column], keep: Sequence[str] | None) -> list[Column]:
    by_name = {column.name: column for column in columns}
    return list(columns) if keep is None else [by_name[name] for name in resolve_all(keep, by_name)]


def output_columns(
    design: Design,
    columns: Sequence[Column],
    keep: Sequence[Column],
    own: Mapping[str, str],
    numbers_rows: bool,
) -> dict[str, str]:
    """By the name that users see: the name in SQL."""
    by = [design.columns[name].name for name in design.by]
    names = input_names((column.name for column in columns), by, own)
    first = {"row_number": "row_number"} if numbers_rows else {}
    rest = {name: sql for name, sql in own.items() if name != "row_number"}
    return first | {names[column.name]: kept(column) for column in keep} | rest


def row_table(
    engine: Engine,
    path: Path,
    rows: Rows,
    keep: Sequence[Column],
    own: Mapping[str, str],
    totals: Totals,
    rank_by: str,
) -> RowTable:
    columns = output_columns(rows.design, engine.columns, keep, own, engine.numbers_rows)
    comments = {name: text for name in columns if name in own and (text := describe(path.stem, name))}
    flags = " OR ".join(name for name in own if name in ("is_outlier", "is_high_leverage", "is_influential"))
    order = f"{rank_by} DESC NULLS LAST" + (", row_number" if engine.numbers_rows else "")
    return RowTable(replace(rows, keep=keep), columns, comments, path, totals, flags, order)
