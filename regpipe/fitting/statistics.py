"""A model's rows with their statistics: the projection that they need, and the SQL steps after it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from regpipe.design.layout import Feature, Layout
from regpipe.design.model import Model
from regpipe.design.projection import Part, linear, project, squared_norm
from regpipe.linear.arrays import Floats
from regpipe.linear.distributions import DELETION_RESOLUTION, t_quantile
from regpipe.queries.dialects import number
from regpipe.queries.rows import Rows
from regpipe.queries.steps import Step, steps

LEVERAGE_ONE = number(1 - 1e-10)  # A leverage above this is 1 but for rounding.
PLAIN_PREDICTIONS = {
    "levels_are_known": "TRUE",
    "obeys_dependencies": "TRUE",
    "standard_error": "sigma * SQRT(known_distance)",
}


@dataclass(frozen=True)
class Additions:
    """More forms, constants by group, and steps."""

    parts: Sequence[Part] = ()
    scalars: Mapping[str, Floats] = field(default_factory=dict)
    steps: Sequence[Step] = ()

    def __add__(self, other: "Additions") -> "Additions":
        return Additions([*self.parts, *other.parts], {**self.scalars, **other.scalars}, [*self.steps, *other.steps])


NOTHING = Additions()


def fit_steps() -> list[Step]:
    return steps("fit_rows", leverage_one=LEVERAGE_ONE, deletion_resolution=number(DELETION_RESOLUTION))


def fit_rows(model: Model, layout: Layout, more: Additions = NOTHING) -> Rows:
    scalars = {"df": model.df, "model_rank": model.rank.astype(float)}
    return _rows(model, layout, "usable", Additions((), scalars, fit_steps()) + more)


def score_rows(model: Model, layout: Layout) -> Rows:
    return replace(_rows(model, layout, "FALSE", Additions(steps=steps("score_rows"))), scoring=True)


def _rows(model: Model, layout: Layout, was_fitted: str, more: Additions) -> Rows:
    tail = (1 - model.level) / 2
    scalars = {
        "sigma": model.sigma,
        "t_mean": t_quantile(tail, model.inference_df),
        "t_new": t_quantile(tail, model.df),
    }
    parts = [linear(layout, "centred_fit", model.estimate)]
    if not any(part.norm == "distance" for part in more.parts):
        parts.insert(0, squared_norm(layout, "distance", model.whitener))
    tests = dict(PLAIN_PREDICTIONS)
    if model.robust_root is not None:
        parts.append(squared_norm(layout, "fit_variance", model.covariance_root))
        tests["standard_error"] = "CASE WHEN known_fit IS NOT NULL AND t_mean IS NOT NULL THEN SQRT(fit_variance) END"
    if len(layout.cell_factors) < len(model.design.factors):
        parts.append(_unknown_levels(layout))
        tests["levels_are_known"] = "COALESCE(unknown_levels < 0.5, FALSE)"
    if (aliased := model.aliased).any():
        dependencies = (model.transform * aliased[:, None, :])[:, :, aliased.any(axis=0)]
        parts.append(squared_norm(layout, "departure", dependencies))
        scalars["total_weight"] = model.total_weight
        # Rounding grows with the values, so a row far from the centre is allowed more of it.
        tests["obeys_dependencies"] = f"({was_fitted} OR COALESCE(departure <= 1 + total_weight * distance, FALSE))"
    whole = Additions(parts, {**scalars, **model.thresholds}, steps("predictions", "", **tests)) + more
    return Rows(model.design, layout, project(layout, model.shift, whole.parts, whole.scalars), whole.steps)


def _unknown_levels(layout: Layout) -> Part:
    """The number of factors that have indicators, less the row's indicators for levels that its group saw."""
    coding, index = layout.coding, {feature: place for place, feature in enumerate(layout.features)}
    form = np.zeros((layout.n_cells, 1, len(index)))
    for number_, (factor, levels) in enumerate(zip(coding.design.factors, coding.levels, strict=True)):
        if number_ not in layout.cell_factors:
            form[:, 0, 0] += 1
            places = [index[Feature((), ((factor.name, value),))] for value in levels.values]
            form[:, 0, places] -= levels.seen[layout.group]
    return Part(("unknown_levels",), form)
