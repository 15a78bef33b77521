"""Why one row stands out: where its leverage comes from, which rows pull it, and what it moves."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np
import polars as pl

from regpipe.audit.points import Points, columns_for, points_of
from regpipe.design.layout import Layout
from regpipe.design.model import Model
from regpipe.design.projection import linear
from regpipe.engines.base import Engine
from regpipe.errors import InputError
from regpipe.fitting.extras import without
from regpipe.fitting.statistics import Additions, fit_rows
from regpipe.fitting.tables import standard_errors
from regpipe.glossary import TABLES
from regpipe.linear.arrays import Floats
from regpipe.queries.asks import Totals, count, top
from regpipe.queries.dialects import number
from regpipe.queries.rows import Rows, joined, kept
from regpipe.queries.steps import adding

_NEIGHBOURS = 5
STATISTICS = [name for name in TABLES["diagnostics"] if name != "row_number"]

Record = dict[str, Any]


@dataclass(frozen=True)
class Explanation:
    """docs/audit.md describes each part."""

    row_number: int | None
    inputs: Record
    statistics: Record
    leverage_parts: list[Record]  # term, leverage, partial_leverage
    distance_from_centre: float
    axes: list[Record]  # axis, eigenvalue, coordinate, angle_degrees, leverage, loadings
    n_identical: int
    leverage_bounds: tuple[float, float]
    visible_share: float
    neighbours: list[Record]  # row_number, inputs, hat, residual
    coefficient_changes: list[Record]  # term, estimate, estimate_without_row, change, change_in_se

    def to_dict(self) -> Record:
        plain: Record = json.loads(json.dumps(asdict(self), default=str))  # Dates and decimals become text.
        return plain


def explained_rows(model: Model, layout: Layout) -> Rows:
    design = model.design
    inputs = dict.fromkeys(design.by + design.responses + design.predictors + design.numbers)
    return replace(fit_rows(model, layout), keep=[design.columns[name] for name in inputs])


def fetch_row(engine: Engine, rows: Rows, condition: str) -> pl.DataFrame:
    """At most two rows, which is enough to tell that a condition is not met by just one."""
    columns = [*map(kept, rows.keep), *STATISTICS, *columns_for(rows)]
    return engine.ask(rows, top(list(dict.fromkeys(columns)), condition, "cell_id", 2))


def explain(engine: Engine, model: Model, rows: Rows, found: pl.DataFrame, row_number: int | None) -> Explanation:
    point = points_of(model, rows, found)
    group, weight, leverage = int(point.group[0]), float(point.weight[0]), found["leverage"].item()
    neighbours, identical, identical_weight = _scan(engine, model, rows, found, point, row_number)
    distance, axes = _axes(model, point)
    return Explanation(
        row_number=row_number,
        inputs=_inputs(model, rows, found.row(0, named=True)),
        statistics=found[STATISTICS].row(0, named=True),
        leverage_parts=_parts(model, point),
        distance_from_centre=distance,
        axes=axes,
        n_identical=identical,
        leverage_bounds=(
            model.design.intercept * weight / float(model.total_weight[group]),
            weight / identical_weight,
        ),
        visible_share=1 - leverage,
        neighbours=neighbours,
        coefficient_changes=_changes(model, point, leverage),
    )


def _inputs(model: Model, rows: Rows, row: Record) -> Record:
    names = {column: name for name, column in model.design.columns.items()}
    return {names[column]: row[kept(column)] for column in rows.keep}


def _parts(model: Model, point: Points) -> list[Record]:
    """T is triangular, so each entry of z is what its column adds to the columns before it."""
    z, weight, parts = point.whitened[0], float(point.weight[0]), []
    for index, term in enumerate(model.design.terms):
        columns = model.coding.term == index
        alone = z @ without(model, columns)[point.group[0]]
        partial = weight * float(alone @ alone) if term.variables else None
        parts.append(
            {
                "term": term.label,
                "leverage": weight * float(z[columns] @ z[columns]),
                "partial_leverage": partial,
            }
        )
    return parts


def _axes(model: Model, point: Points) -> tuple[float, list[Record]]:
    """h = w/Σw + w·Σ (pᵀx)²/μ, over the eigenvectors p and eigenvalues μ of the centred XᵀWX."""
    group = point.group[0]
    used = np.flatnonzero(model.independent[group])[int(model.design.intercept) :]
    root, z = model.root[group][np.ix_(used, used)], point.whitened[0, used]
    left, singular, directions = np.linalg.svd(root)
    along = left.T @ z
    distance = float(np.linalg.norm(along * singular))
    labels = [model.coding.labels[column] for column in used]
    axes = []
    for index, (value, part, direction) in enumerate(zip(singular, along, directions, strict=True)):
        largest = np.argsort(-np.abs(direction))[:4]
        sign = np.sign(direction[largest[0]])
        axes.append(
            {
                "axis": index + 1,
                "eigenvalue": float(value**2),
                "coordinate": float(sign * part * value),
                "angle_degrees": float(np.degrees(np.arccos(min(1, abs(part * value) / distance))))
                if distance
                else None,
                "leverage": float(point.weight[0] * part**2),
                "loadings": {labels[column]: float(sign * direction[column]) for column in largest},
            }
        )
    return distance, axes


def _scan(
    engine: Engine, model: Model, rows: Rows, found: pl.DataFrame, point: Points, row_number: int | None
) -> tuple[list[Record], int, float]:
    """The rows j with the largest |hᵢⱼ|, and the number and weight of those with the same predictors."""
    assert rows.layout
    group, row = point.group[0], found.row(0, named=True)
    form = np.zeros(model.estimate.shape)
    form[group] = point.pull[0]
    same = joined(
        "AND",
        [f"cell_id = {row['cell_id']}", *(f"{name} = {number(row[name])}" for name in rows.feature_names)],
        "",
    )
    step = adding("compared", {"hat_entry": "weight * crossing", "is_same": f"({same})"})
    more = Additions([linear(rows.layout, "crossing", form)], {}, [step])
    rows, mine = replace(fit_rows(model, rows.layout, more), keep=rows.keep), f"in_fit AND group_id = {group}"
    numbered = ["row_number"] if row_number else []
    columns = [*numbered, *map(kept, rows.keep), "hat_entry", "residual", "is_same", "weight", "response"]
    sums = {
        "n": "1",
        "same": count("is_same"),
        "weight": "CASE WHEN is_same THEN weight END",
        "square": "hat_entry * crossing",
    }
    nearest, totals = engine.scan(
        rows,
        [
            top(columns, mine, ", ".join(["ABS(hat_entry) DESC", *numbered]), _NEIGHBOURS + 1),
            Totals(sums, 1, "0", mine),
        ],
    )
    # The hat matrix is a projection, so the squares of a row's entries add up to its leverage.
    if totals["n"][0] != model.n_obs[group] or not np.isclose(
        totals["square"][0] * row["weight"], row["leverage"], 1e-5
    ):
        raise InputError("The source has changed since it was fitted. Fit it again.")
    others = nearest.rows(named=True)
    is_own = [
        o["row_number"] == row_number
        if row_number
        else o["is_same"] and all(o[k] == row[k] for k in ("weight", "response"))
        for o in others
    ]
    del others[is_own.index(True) if any(is_own) else -1]
    neighbours = [
        {
            "row_number": other.get("row_number"),
            "inputs": _inputs(model, rows, other),
            "hat": other["hat_entry"],
            "residual": other["residual"],
        }
        for other in others
    ]
    return neighbours, int(totals["same"][0]), float(totals["weight"][0])


def _changes(model: Model, point: Points, leverage: float) -> list[Record]:
    group = point.group[0]
    direction = np.zeros((*model.estimate.shape, 1))
    direction[group, :, 0] = point.pull[0]
    scale = point.weight[0] * point.residual[0] / (1 - leverage) if leverage < 1 else np.nan
    change, estimate, error = (
        -scale * model.unshift(direction)[group, :, 0],
        model.coefficients[group],
        standard_errors(model)[group],
    )
    with np.errstate(all="ignore"):
        columns = {
            "estimate": estimate,
            "estimate_without_row": estimate + change,
            "change": change,
            "change_in_se": change / error,
        }
    return _records(model.coding.labels, np.flatnonzero(model.independent[group]).tolist(), columns)


def _records(labels: Sequence[str], used: Sequence[int], columns: dict[str, Floats]) -> list[Record]:
    return [
        {
            "term": labels[j],
            **{name: float(values[j]) if np.isfinite(values[j]) else None for name, values in columns.items()},
        }
        for j in used
    ]
