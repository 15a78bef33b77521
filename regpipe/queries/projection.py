"""Finding a row's cell and applying its forms, as SQL: what the numpy kernel does in a chunk."""

from collections.abc import Callable

import numpy as np
import polars as pl

from regpipe.linear.kernel import Forms
from regpipe.queries.dialects import Dialect, number
from regpipe.queries.rows import Rows, joined
from regpipe.queries.steps import PREVIOUS, Step, adding

Inliner = Callable[[pl.DataFrame], str]  # Gives a small frame as an entry of FROM, aliased "lookup".


def values(frame: pl.DataFrame, dialect: Dialect) -> str:
    def cells(column: pl.Series) -> list[str]:
        if isinstance(column.dtype, pl.Array):
            return [dialect.array(entries) for entries in column.to_numpy().tolist()]
        if column.dtype == pl.Boolean:
            return ["TRUE" if value else "FALSE" for value in column]
        if column.dtype.is_integer():
            return [str(value) for value in column]
        return [dialect.literal(float("nan") if value is None else value) for value in column]

    lines = ",\n    ".join(f"({', '.join(row)})" for row in zip(*map(cells, frame), strict=True))
    return f"(VALUES\n    {lines}\n) AS lookup ({', '.join(frame.columns)})"


def lookup_steps(rows: Rows, dialect: Dialect, inline: Inliner, with_forms: bool = True) -> list[Step]:
    """Steps that add group_id, cell_id, the group's constants and, `with_forms`, the projection's outputs."""
    layout, projection = rows.layout, rows.projection
    if layout is None:
        return []
    scalars = projection.scalars if projection else {}
    varying = {name: column for name, column in scalars.items() if layout.group_keys is not None and len(column) > 1}
    constants = {name: dialect.constant(column[0]) for name, column in scalars.items() if name not in varying}
    forms = projection.forms if projection and with_forms else None
    parameters = _Parameters(forms, dialect) if forms else None
    by_cell = {"cell_id": pl.Series(np.arange(layout.n_cells))} | (parameters.column if parameters else {})
    by_group = {"group_id": pl.Series(np.arange(layout.n_groups))}
    by_group |= {name: pl.Series(column, dtype=pl.Float64, nan_to_null=True) for name, column in varying.items()}
    if layout.cell_keys is None:
        by_group |= by_cell
    result = []
    if layout.group_keys is None:
        constants |= dict.fromkeys(by_group, "0")
    else:
        result.append(_join("grouped", layout.group_keys, by_group, dialect, inline))
    if constants:
        result.append(adding("constants", constants))
    if layout.cell_keys is not None:
        result.append(_join("located", layout.cell_keys, by_cell, dialect, inline))
    return result + (_form_steps(rows, forms, parameters, dialect) if forms and parameters else [])


def _join(name: str, keys: pl.DataFrame, added: dict[str, pl.Series], dialect: Dialect, inline: Inliner) -> Step:
    """A join in which NULL equals NULL, written with = so that PostgreSQL can hash it."""
    table, tests = dict(added), []
    for column in keys:
        key = f"known.{column.name}"
        if column.has_nulls():
            filler = 0 if column.dtype.is_numeric() else ""
            table[f"no_{column.name}"] = column.is_null()
            tests.append(f"({key} IS NULL) = lookup.no_{column.name}")
            key, column = f"COALESCE({key}, {dialect.literal(filler)})", column.fill_null(filler)
        table[f"key_{column.name}"] = column
        tests.append(f"{key} = lookup.key_{column.name}")
    return Step(
        name,
        f"SELECT known.*, {', '.join(f'lookup.{column}' for column in added)}\nFROM {PREVIOUS} AS known\n"
        f"LEFT JOIN {inline(pl.DataFrame(table))}\nON {' AND '.join(tests)}",
        added,
    )


class _Parameters:
    """The numbers in the forms. One that all cells share is written out, and the rest go in an array per cell."""

    def __init__(self, forms: Forms, dialect: Dialect) -> None:
        numbers = np.concatenate([forms.shift[:, None, :], forms.matrices], axis=1)
        varies = (numbers != numbers[0]).any(axis=0)
        place = varies.cumsum().reshape(varies.shape) - 1
        self.column = {"parameters": pl.Series(numbers[:, varies])} if varies.any() else {}
        self.shift, *self.matrix = [
            {
                int(j): dialect.element("parameters", place[i, j]) if varies[i, j] else number(numbers[0, i, j])
                for j in np.flatnonzero(varies[i] | (numbers[0, i] != 0))
            }
            for i in range(len(varies))
        ]


def _form_steps(rows: Rows, forms: Forms, parameters: _Parameters, dialect: Dialect) -> list[Step]:
    used = sorted({index for form in parameters.matrix for index in form if index})

    def centred(index: int) -> str:
        value = f"u{index} - {parameters.shift[index]}" if index in parameters.shift else f"u{index}"
        return f"CASE WHEN has_predictors THEN {dialect.flush(value)} END"

    def form(index: int) -> str:
        terms = [f"{entry} * d{feature}" if feature else entry for feature, entry in parameters.matrix[index].items()]
        return f"CAST({dialect.flush(joined('+', terms, '0'))} AS {dialect.double})"

    linear, squares = dict[str, str](), dict[str, str]()
    for output in forms.outputs:
        if output.squared:
            parts = {f"f{index}": form(index) for index in range(output.start, output.stop) if parameters.matrix[index]}
            linear |= parts
            squares[output.name] = joined("+", [f"{name} * {name}" for name in parts], dialect.constant(0))
        else:
            linear[output.name] = form(output.start)
    layers = {"centred": {f"d{index}": centred(index) for index in used}, "forms": linear, "squares": squares}
    return [adding(name, columns) for name, columns in layers.items() if columns]
