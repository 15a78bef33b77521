"""The points of the report's plots. The engine bins them, so their number does not grow with the rows'."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from regpipe.audit.points import Points
from regpipe.audit.rows import AuditRows
from regpipe.design.projection import numbered
from regpipe.engines.base import Engine
from regpipe.fitting.statistics import Additions
from regpipe.linear.arrays import Floats, Ints, ratio, row_squares
from regpipe.queries.steps import query

_ADDED_VARIABLES = 6
_ACROSS, _UP = 90, 60


@dataclass(frozen=True)
class Cloud:
    bins: pl.DataFrame  # x, y, n and is_flagged.
    flagged: tuple[Floats, Floats]  # The first rows of the review, which a sample could miss.


@dataclass(frozen=True)
class Clouds:
    """One group's plots."""

    residuals: Cloud
    quantiles: Cloud
    scale: Cloud
    leverage: Cloud
    added: Mapping[int, Cloud]  # By column of X.
    sample: float


def clouds(engine: Engine, audited: AuditRows, groups: Ints, found: pl.DataFrame, points: Points) -> dict[int, Clouds]:
    model = audited.fit.model
    precision, columns = row_squares(model.whitener), _strongest(audited, groups)
    # What is left of a column once the others have explained what they can is its entry of (XᵀWX)⁻¹x, rescaled.
    scale = np.nan_to_num(ratio(1, precision[:, columns]))
    part = numbered(audited.fit.layout, "own", model.whitener @ model.whitener[:, columns].mT * scale[:, None, :])
    slopes = {f"slope{place}": model.estimate[:, column] for place, column in enumerate(columns)}
    chosen = f"in_fit AND group_id IN ({', '.join(map(str, groups))})"
    rows = replace(audited.sampled(groups, Additions([part], slopes)), only=chosen)
    pairs = [("fitted", "residual"), ("fitted", "SQRT(ABS(std_residual))"), ("leverage", "std_residual")]
    pairs += [(name, f"residual + {slope} * {name}") for name, slope in zip(part.names, slopes, strict=True)]
    queries = [
        query("audit", "scatter", x=x, y=y, condition="NOT is_flagged", across=_ACROSS, up=_UP) for x, y in pairs
    ]
    queries.append(query("audit", "scatter", x="std_residual", y="std_residual", condition="TRUE", across=2000, up=1))
    names = ("group_id", "is_flagged", "fitted", "residual", "std_residual", "leverage", *part.names, *slopes)
    binned = engine.query(rows, {name: name for name in names}, *queries)

    fitted, scaled, leverage = (
        found[name].cast(pl.Float64).to_numpy() for name in ("fitted", "std_residual", "leverage")
    )
    own = points.pull[:, columns] * scale[points.group]
    marks = [(fitted, points.residual), (fitted, np.sqrt(np.abs(scaled))), (leverage, scaled)]
    marks += [(x, points.residual + slope[points.group] * x) for x, slope in zip(own.T, slopes.values(), strict=True)]
    marks.append((scaled, scaled))
    result = {}
    for group in groups.tolist():
        mine = points.group == group
        residuals, spread, influence, *added, quantiles = (
            Cloud(bins.filter(group_id=group).sort("n", "x", "y"), (x[mine], y[mine]))
            for bins, (x, y) in zip(binned, marks, strict=True)
        )
        estimated = {
            int(column): cloud for column, cloud in zip(columns, added, strict=True) if model.independent[group, column]
        }
        result[group] = Clouds(residuals, quantiles, spread, influence, estimated, rows.sample)
    return result


def _strongest(audited: AuditRows, groups: Ints) -> Ints:
    """The numeric columns with the largest t statistics, in the model's order."""
    model = audited.fit.model
    strength = np.nan_to_num(ratio(model.estimate**2, row_squares(model.whitener)))[groups].sum(axis=0)
    is_numeric = np.array([bool(model.design.terms[term].numeric) for term in model.coding.term])
    candidates = np.flatnonzero(is_numeric & model.independent[groups].any(axis=0))
    return np.sort(candidates[np.argsort(-strength[candidates], kind="stable")[:_ADDED_VARIABLES]])
