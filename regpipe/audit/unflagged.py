"""The model without its flagged rows."""

from dataclasses import replace

import numpy as np

from regpipe.audit.rows import AuditRows
from regpipe.design.model import Model
from regpipe.design.projection import linear
from regpipe.engines.base import Engine
from regpipe.fitting.solving import root_weight, unsettled, whitening_for
from regpipe.fitting.statistics import Additions, fit_rows
from regpipe.linear.arrays import Floats, diagonal_matrices, ratio, row_squares
from regpipe.linear.distributions import t_p_value
from regpipe.linear.solve import refine
from regpipe.names import listing
from regpipe.queries.asks import Moments, Sums


def ask(audited: AuditRows) -> Moments:
    return Moments([*audited.whitening.names, "residual"], "is_flagged", root_weight(audited.fit.model.design))


def refit(engine: Engine, audited: AuditRows, flagged: Sums) -> Model:
    """The flagged rows' sums are taken from the whole. Where that cancels too much, the rest are summed anew."""
    fit, model = audited.fit, audited.fit.model
    assert fit.row_pass
    precision, before = model.coding.precision, fit.solution.residual_sum_of_squares
    whole = diagonal_matrices(np.column_stack([model.independent, before]))
    n_obs = (model.n_obs - fit.row_pass["n_flagged"].astype(np.intp)) * model.is_fitted
    solution = refine(replace(fit.solution, n_obs=n_obs), whole - audited.whitening.gram(flagged.products), precision)
    solution.settled[solution.residual_sum_of_squares < 1e-3 * before * (n_obs > solution.rank)] = False
    for _ in unsettled(solution):
        whitening = whitening_for(fit.layout, solution, "again")
        rows = fit_rows(model, fit.layout, Additions([whitening.part, linear(fit.layout, "refit", solution.estimate)]))
        columns = [*whitening.names, "(response - response_shift) - refit"]
        sums = engine.ask(rows, Moments(columns, "in_fit AND NOT is_flagged", root_weight(model.design)))
        groups = np.flatnonzero(~solution.settled)
        solution.put(groups, refine(solution.take(groups), whitening.gram(sums.products)[groups], precision))
    df = np.where(n_obs > solution.rank, n_obs - solution.rank, np.nan)
    return replace(
        model,
        n_obs=n_obs,
        sigma=np.sqrt(solution.residual_sum_of_squares / df),
        estimate=solution.estimate,
        independent=solution.independent & (df > 0)[:, None],
        transform=solution.transform[:, :-1, :-1],
    )


def estimates(model: Model) -> Floats:
    return np.where(model.independent, model.coefficients, np.nan)


def findings(model: Model, unflagged: Model) -> dict[int, str]:
    """By group. Significance is judged on both sides by the classical test, at the model's level."""

    def is_significant(each: Model) -> Floats:
        errors = each.sigma[:, None] * np.sqrt(row_squares(each.unshift(each.whitener)))
        p_value = t_p_value(ratio(estimates(each), errors), each.df[:, None])
        return np.where(np.isnan(p_value), np.nan, p_value < 1 - model.level)

    gained = is_significant(unflagged) - is_significant(model)
    changes = {
        "the sign changes for": estimates(model) * estimates(unflagged) < 0,
        "significance is gained by": gained > 0,
        "significance is lost by": gained < 0,
    }
    labels = np.array(model.coding.labels, dtype=object)
    return {
        int(group): "Without the flagged rows, "
        + "; ".join(
            f"{words} {listing(labels[found[group]], most=4)}" for words, found in changes.items() if found[group].any()
        )
        + "."
        for group in np.flatnonzero(np.any(list(changes.values()), axis=(0, 2)) & (unflagged.n_obs < model.n_obs))
    }
