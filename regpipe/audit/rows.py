"""The rows that the audit's passes see: the fit's own, with a few more columns."""

from dataclasses import dataclass, replace

import numpy as np

from regpipe.design.projection import Whitening, squared_norm, whiten
from regpipe.fitting.extras import without
from regpipe.fitting.fit import Fit
from regpipe.fitting.statistics import NOTHING, Additions, fit_rows
from regpipe.linear.arrays import Floats, Ints, ratio, row_squares
from regpipe.queries.rows import Rows
from regpipe.queries.steps import steps

SAMPLE_ROWS = 200_000  # Enough to place a tenth's edge, or to draw a cloud of points.


@dataclass(frozen=True)
class AuditRows:
    fit: Fit
    whitening: Whitening
    common: Additions
    fit_mean: Floats  # Of the fitted values, less the response's shift.
    fit_spread: Floats

    def rows(self, more: Additions = NOTHING, whitened: bool = False) -> Rows:
        first = Additions([self.whitening.part]) if whitened else NOTHING
        return fit_rows(self.fit.model, self.fit.layout, first + self.common + more)

    def sampled(self, groups: Ints, more: Additions = NOTHING) -> Rows:
        """Rows enough for the smallest of these groups."""
        return replace(self.rows(more), sample=min(1, SAMPLE_ROWS / int(self.fit.model.n_obs[groups].min())))


def audit_rows(fit: Fit) -> AuditRows:
    model, solution = fit.model, fit.solution
    design, first = model.design, int(model.design.intercept)
    mean = solution.effects[:, 0] / solution.root[:, 0, 0] * first
    spread = np.sqrt(ratio(row_squares(solution.effects[:, first:]), model.total_weight))
    spread = np.where(spread > 1e-9 * model.sigma, spread, 1)
    scalars = {
        "fit_mean": mean,
        "fit_spread": spread,
        "n_obs": model.n_obs.astype(float),
        "total_weight": np.where(model.is_fitted, model.total_weight, 1),
    }
    if design.factors:
        parts, distance = (
            [squared_norm(fit.layout, "numeric_distance", _numeric_forms(fit))],
            "numeric_distance",
        )
    else:
        parts, distance = [], f"(known_distance - {first} / total_weight)"
    own = [
        *steps("audit", "scaled", numeric_distance=distance),
        *steps("audit", "ranked", has_factors=bool(design.factors)),
    ]
    whitening = whiten(fit.layout, model.whitener, norm="distance")
    return AuditRows(fit, whitening, Additions(parts, scalars, own), mean, spread)


def _numeric_forms(fit: Fit) -> Floats:
    """The leverage that the plain numeric terms add to the factors. A rare level has no part in it."""
    model = fit.model
    terms = [model.design.terms[index] for index in model.coding.term]
    numeric = without(model, np.array([bool(term.numeric) for term in terms]))
    mixed = without(model, np.array([bool(term.numeric and term.factors) for term in terms]))
    return np.asarray(model.whitener @ (numeric - mixed @ (mixed.mT @ numeric)))
