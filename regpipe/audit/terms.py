"""Type II tests and generalized variance inflation factors, from the solution alone."""

import numpy as np
import polars as pl

from regpipe.design.model import Model
from regpipe.fitting.extras import without
from regpipe.fitting.fit import Fit
from regpipe.fitting.tables import table, texts
from regpipe.linear.arrays import Bools, Floats, ratio, row_squares, times
from regpipe.linear.distributions import f_p_value
from regpipe.linear.subspaces import log_volume


def terms_table(fit: Fit) -> pl.DataFrame:
    model, coding = fit.model, fit.model.coding
    variables = [frozenset(term.variables) for term in model.design.terms]
    tested = [index for index, each in enumerate(variables) if each]
    df, squares, inflation = np.zeros((3, coding.n_groups, len(tested)))
    for column, index in enumerate(tested):
        own = coding.term == index
        containing = np.array([variables[index] < other for other in variables])[coding.term]
        (with_own, rank), (others, other_rank) = (
            _explained_by(fit, columns) for columns in (own | containing, containing)
        )
        df[:, column], squares[:, column] = rank - other_rank, row_squares(with_own - others)
        inflation[:, column] = _inflation(model, own)
    group, place = np.nonzero(np.broadcast_to(model.is_fitted[:, None], df.shape))
    df, squares = df[group, place], np.where(df > 0, squares, np.nan)[group, place]
    statistic = ratio(squares, df * model.sigma[group] ** 2)
    columns = {
        "term": texts([model.design.terms[index].label for index in tested], place),
        "df": df,
        "sum_sq": squares,
        "f_statistic": statistic,
        "p_value": f_p_value(statistic, df, model.df[group]),
        "gvif": inflation[group, place],
    }
    return table(coding, group, columns)


def _explained_by(fit: Fit, columns: Bools) -> tuple[Floats, Floats]:
    """The part of the fitted values that only these columns give, and the rank that only they give."""
    directions = without(fit.model, columns)
    return times(directions, times(directions.mT, fit.solution.effects)), np.round(row_squares(directions).sum(axis=1))


def _inflation(model: Model, columns: Bools) -> Floats:
    """det(S) · det(C), for the term's block S of the centred XᵀWX and its block C of the inverse."""
    if not model.design.intercept:
        return np.full(model.coding.n_groups, np.nan)
    used = model.independent[:, columns]
    volume = log_volume(model.root[:, 1:, columns], used) + log_volume(model.whitener[:, columns].mT, used)
    return np.where(model.aliased.any(axis=1) | ~used.any(axis=1), np.nan, np.exp(volume))
