"""The row statistics of --stats, each in closed form."""

from collections.abc import Callable, Sequence
from functools import reduce

import numpy as np

from regpipe.design.layout import Layout
from regpipe.design.model import Model
from regpipe.design.projection import numbered, squared_norm
from regpipe.fitting.statistics import NOTHING, Additions
from regpipe.linear.arrays import Bools, Floats, row_squares
from regpipe.linear.distributions import t_tail_series
from regpipe.linear.subspaces import lost_directions
from regpipe.queries.dialects import Dialect
from regpipe.queries.rows import joined
from regpipe.queries.steps import Step, adding, steps

Columns = dict[str, str]  # By the name that users see: the name in SQL.


def extra_statistics(names: Sequence[str], model: Model, layout: Layout, dialect: Dialect) -> tuple[Additions, Columns]:
    additions, columns = NOTHING, Columns()
    for name in names:
        more, added = _BUILDERS.get(name, _plain)(name, model, layout, dialect)
        additions, columns = additions + more, columns | added
    return additions, columns


def _steps(name: str, **values: object) -> list[Step]:
    return steps("extra_statistics", name, **values)


def _plain(name: str, *_: object) -> tuple[Additions, Columns]:
    return Additions(steps=_steps(name)), {name: name}


def _mahalanobis(name: str, model: Model, *_: object) -> tuple[Additions, Columns]:
    scalars = {"n_obs": np.maximum(model.n_obs, 1.0), "total_weight": model.total_weight}
    return Additions((), scalars, _steps(name, intercept=int(model.design.intercept))), {name: name}


def _outlier_p_value(name: str, model: Model, _: Layout, dialect: Dialect) -> tuple[Additions, Columns]:
    limit, series = t_tail_series(np.nan_to_num(model.df - 1))
    scalars, terms = dict[str, Floats](), []
    for index, block in enumerate(series.transpose(1, 2, 0)):
        named = {f"tail{index}_{power}": column for power, column in enumerate(block)}
        polynomial = reduce(lambda inner, name: f"({name} + tail_x * {inner})", reversed(named))
        terms.append(f"{polynomial} * COS({index * len(block)} * tail_angle)" if index else polynomial)
        scalars |= named
    own = _steps(name, log1p_of_ratio=dialect.apply("log1p", "tail_ratio"), series=joined("+", terms, "0"))
    return Additions((), {"tail_limit": limit, **scalars}, own), {name: name}


def _dfbetas(name: str, model: Model, layout: Layout, _: Dialect) -> tuple[Additions, Columns]:
    inverse_root = model.unshift(model.whitener)
    lengths = np.sqrt(row_squares(inverse_root))
    part = numbered(layout, "pull", model.whitener @ inverse_root.mT / np.where(lengths > 0, lengths, 1)[:, None, :])
    # A coefficient that a group does not estimate has a form that is zero, and a result that is NULL.
    estimated = {
        f"has{j}": np.where(column, 1, np.nan) for j, column in enumerate(model.independent.T) if not column.all()
    }
    values = {
        f"dfbetas{j}": f"{pull} * deletion_scale" + (f" * has{j}" if f"has{j}" in estimated else "")
        for j, pull in enumerate(part.names)
    }
    columns = {f"{name}_{label}": column for label, column in zip(model.coding.labels, values, strict=True)}
    return Additions([part], estimated, [*_steps(name), adding("dfbetas_by_term", values)]), columns


def without(model: Model, columns: Bools) -> Floats:
    """The directions that the model would lose with these columns."""
    return lost_directions(model.root, model.whitener, model.independent, columns)


def _partial_leverage(name: str, model: Model, layout: Layout, _: Dialect) -> tuple[Additions, Columns]:
    terms = {index: term for index, term in enumerate(model.design.terms) if term.variables}
    parts = [squared_norm(layout, f"apart{i}", model.whitener @ without(model, model.coding.term == i)) for i in terms]
    values = {f"partial_leverage{i}": f"CASE WHEN in_fit THEN weight * apart{i} END" for i in terms}
    columns = {f"{name}_{term.label}": column for term, column in zip(terms.values(), values, strict=True)}
    return Additions(parts, {}, [adding("partial_leverages", values)] if values else []), columns


_BUILDERS: dict[str, Callable[[str, Model, Layout, Dialect], tuple[Additions, Columns]]] = {
    "mahalanobis": _mahalanobis,
    "outlier_p_value": _outlier_p_value,
    "dfbetas": _dfbetas,
    "partial_leverage": _partial_leverage,
}
