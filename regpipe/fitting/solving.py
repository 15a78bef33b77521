"""The passes that end in a solution: one for the sums, and as many more as its accuracy needs."""

from collections.abc import Iterator, Mapping

import numpy as np

from regpipe.design.design import Design
from regpipe.design.layout import Layout
from regpipe.design.projection import Whitening, linear, project, whiten
from regpipe.engines.base import Engine
from regpipe.errors import InputError, VerificationError
from regpipe.fitting.exclusions import refuse_negative_weights, refuse_unusable, tallies
from regpipe.linear.arrays import Floats
from regpipe.linear.solve import Solution, recentre, refine, solve
from regpipe.queries.asks import ONE, Moments
from regpipe.queries.rows import Rows
from regpipe.queries.steps import steps

_MOST_PASSES = 12


def root_weight(design: Design) -> str | None:
    return "SQRT(weight)" if design.weights else None


def first_solution(engine: Engine, layout: Layout, shift: Floats) -> tuple[Solution, Mapping[str, Floats]]:
    """The solution from the sums of the shifted columns, and each group's row counts."""
    coding = layout.coding
    rows = Rows(coding.design, layout)
    columns, offsets = (
        [ONE, *rows.feature_names, "response"],
        np.append(layout.feature_shift(shift[None]), shift[-1]),
    )
    sums = engine.ask(rows, Moments(columns, "usable", root_weight(coding.design), tallies(coding.design), offsets))
    refuse_negative_weights(engine, rows, sums.tallies)
    if not sums.tallies["usable"].any():
        refuse_unusable(engine, coding.design)
    if not np.isfinite(sums.products.sum()):
        raise InputError("The weighted squares of the values are too large for a double. Rescale the weights.")
    solution = solve(
        layout.assemble(sums.products),
        sums.tallies["usable"].astype(np.intp),
        np.bincount(layout.group, sums.products[:, 0, 0], layout.n_groups).astype(float),
        coding.present,
        np.tile(shift, (layout.n_groups, 1)),
        coding.precision,
    )
    return solution, sums.tallies


def settle(engine: Engine, layout: Layout, solution: Solution) -> int:
    """Refine, in place, the groups that lost digits. Returns the number of passes that it took."""
    coding, passes = layout.coding, 0
    for _ in unsettled(solution):
        groups = np.flatnonzero(~solution.settled)
        part, cells = recentre(solution.take(groups), coding.shiftable), layout.only(groups)
        whitening = whitening_for(cells, part)
        projection = project(cells, part.shift, [whitening.part, linear(cells, "centred_fit", part.estimate)], {})
        rows = Rows(coding.design, cells, projection, steps("residuals", "residuals"))
        sums = engine.ask(rows, Moments([*whitening.names, "residual"], "counted", root_weight(coding.design)))
        solution.put(groups, refine(part, whitening.gram(sums.products), coding.precision))
        passes += 1
    return passes


def unsettled(solution: Solution) -> Iterator[None]:
    """Yields for as long as another pass is needed."""
    for _ in range(_MOST_PASSES):
        if solution.settled.all():
            return
        yield
    raise VerificationError(
        f"The solution did not settle in {_MOST_PASSES} passes. The source probably gives other rows each time."
    )


def whitening_for(layout: Layout, solution: Solution, prefix: str = "v") -> Whitening:
    """The columns that a refining pass sums: the independent ones, and what is left of the others."""
    transform = solution.transform[:, :-1, :-1]
    masks = (solution.independent, solution.present & ~solution.independent)
    return whiten(layout, *(transform * mask[:, None, :] for mask in masks if mask.any()), prefix=prefix)
