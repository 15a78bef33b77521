"""The passes that end in a solution: one for the sums, and as many more as its accuracy needs."""

from collections.abc import Mapping

import numpy as np

from regpipe.design.design import Design
from regpipe.design.layout import Layout
from regpipe.design.projection import linear, project, whiten
from regpipe.engines.base import Engine
from regpipe.errors import InputError, VerificationError
from regpipe.fitting.exclusions import refuse_negative_weights, refuse_unusable, tallies
from regpipe.linear.arrays import Floats
from regpipe.linear.solve import Solution, recentre, refine, solve
from regpipe.queries.asks import ONE, Moments
from regpipe.queries.dialects import number
from regpipe.queries.rows import Rows
from regpipe.queries.steps import steps

_MOST_PASSES = 12


def root_weight(design: Design) -> str | None:
    return "SQRT(weight)" if design.weights else None


def first_solution(engine: Engine, layout: Layout, shift: Floats) -> tuple[Solution, Mapping[str, Floats]]:
    """The solution from the sums of the shifted columns, and each group's row counts."""
    coding = layout.coding
    rows = Rows(coding.design, layout)
    offsets = [*layout.feature_shift(shift[None])[0, 1:], shift[-1]]
    names = [*rows.feature_names, "response"]
    columns = [f"{name} - {number(by)}" if by else name for name, by in zip(names, offsets, strict=True)]
    sums = engine.ask(
        rows, Moments([ONE, *columns], "usable", root_weight(coding.design), tallies(coding.design))
    )
    refuse_negative_weights(engine, rows, sums.tallies)
    if not sums.tallies["usable"].any():
        refuse_unusable(engine, coding.design)
    if not np.isfinite(sums.products.sum()):
        raise InputError(
            "The weighted squares of the values are too large for a double. Rescale the weights."
        )
    solution = solve(
        layout.assemble(sums.products),
        sums.tallies["usable"].astype(np.intp),
        np.bincount(layout.group, sums.products[:, 0, 0], layout.n_groups),
        coding.present,
        np.tile(shift, (layout.n_groups, 1)),
        coding.precision,
    )
    return solution, sums.tallies


def settle(engine: Engine, layout: Layout, solution: Solution) -> int:
    """Refine, in place, the groups that lost digits. Returns the number of passes that it took."""
    coding = layout.coding
    for passes in range(_MOST_PASSES):
        groups = np.flatnonzero(~solution.settled)
        if not len(groups):
            return passes
        part = recentre(solution.take(groups), coding.shiftable)
        solution.put(
            groups, refine(part, _transformed_sums(engine, layout.only(groups), part), coding.precision)
        )
    raise VerificationError(
        f"The solution did not settle in {_MOST_PASSES} passes. The source probably gives other rows each time."
    )


def _transformed_sums(engine: Engine, layout: Layout, solution: Solution) -> Floats:
    transform = solution.transform[:, :-1, :-1]
    masks = (solution.independent, solution.present & ~solution.independent)
    whitening = whiten(layout, *(transform * mask[:, None, :] for mask in masks if mask.any()))
    parts = [whitening.part, linear(layout, "centred_fit", solution.estimate)]
    rows = Rows(
        layout.coding.design,
        layout,
        project(layout, solution.shift, parts, {}),
        steps("residuals", "residuals"),
    )
    sums = engine.ask(rows, Moments([*whitening.names, "residual"], "counted", root_weight(rows.design)))
    return whitening.gram(sums.products)
