"""A few rows, fetched with their features, as rows of X."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from regpipe.design.model import Model
from regpipe.linear.arrays import Floats, Ints, blocks, times
from regpipe.queries.rows import Rows

COLUMNS = ("cell_id", "weight", "response", "residual")


@dataclass(frozen=True)
class Points:
    group: Ints
    values: Floats  # By row and column of X.
    whitened: Floats  # z = Tᵀ(x - shift), so that h = w·‖z‖².
    pull: Floats  # (XᵀWX)⁻¹x.
    weight: Floats
    response: Floats
    residual: Floats


def columns_for(rows: Rows) -> list[str]:
    return [*COLUMNS, *rows.feature_names]


def points_of(model: Model, rows: Rows, frame: pl.DataFrame) -> Points:
    assert rows.layout
    cell = frame["cell_id"].cast(pl.Int64).to_numpy()
    features = np.column_stack([np.ones(frame.height), *(frame[name].to_numpy() for name in rows.feature_names)])
    group, values = rows.layout.group[cell], rows.layout.design_rows(cell, features)
    centred = values - model.shift[group, :-1]
    whitened, pull = np.empty((2, *values.shape))
    if model.coding.n_groups == 1:
        whitened = centred @ model.whitener[0]
        pull = whitened @ model.whitener[0].T
    else:
        for part in blocks(len(cell), model.coding.size**2):
            whitened[part] = times(model.whitener[group[part]].mT, centred[part])
            pull[part] = times(model.whitener[group[part]], whitened[part])
    weight, response, residual = (frame[name].cast(pl.Float64).to_numpy() for name in COLUMNS[1:])
    return Points(group, values, whitened, pull, weight, response, residual)
