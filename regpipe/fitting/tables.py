"""The tables of coefficients and of models."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import polars as pl

from regpipe.design.coding import Coding
from regpipe.design.model import Model
from regpipe.glossary import TABLES, input_names
from regpipe.linear.arrays import Floats, Ints, blocks, column_squares, diagonal, ratio, row_squares, times
from regpipe.linear.cholesky import cholesky
from regpipe.linear.distributions import f_p_value, t_p_value, t_quantile
from regpipe.linear.solve import Solution, condition_number

_LONGEST_DEPENDENCY = 12
_COUNTS = {"rank", "df", "df_residual", "bin"}


def table(coding: Coding, group: Ints, columns: Mapping[str, Any]) -> pl.DataFrame:
    """Columns behind their groups' keys. Whatever is not a finite number becomes NULL."""
    design = coding.design
    names = input_names(design.columns, design.by)
    keys = [column.alias(names[column.name]).gather(group) for column in coding.shown_groups()]
    return pl.DataFrame([*keys, *(_column(name, values) for name, values in columns.items())])


def _column(name: str, values: Any) -> pl.Series:
    if isinstance(values, np.ndarray) and values.dtype == float:
        values = pl.Series(np.where(np.isfinite(values), values, np.nan), nan_to_null=True)
    column = pl.Series(name, values)
    return column.cast(pl.Int64) if name in _COUNTS or name.startswith("n_") else column


def texts(choices: list[str], index: Ints) -> pl.Series:
    """The choices at these positions, and NULL at -1."""
    return pl.Series([*choices, None], dtype=pl.String).gather(index)


def standard_errors(model: Model) -> Floats:
    errors = np.sqrt(row_squares(model.unshift(model.covariance_root)))
    return np.where(model.independent & (model.inference_df > 0)[:, None], errors, np.nan)


def coefficients_table(model: Model) -> pl.DataFrame:
    coding = model.coding
    group, column = np.nonzero(coding.present & model.is_fitted[:, None])
    estimate = np.where(model.independent, model.coefficients, np.nan)[group, column]
    error = standard_errors(model)[group, column]
    statistic = ratio(estimate, error)
    margin = t_quantile((1 - model.level) / 2, model.inference_df)[group] * error
    aliased = np.flatnonzero(model.aliased[group, column])
    dependency = np.full(len(group), -1)
    dependency[aliased] = np.arange(len(aliased))
    columns = {
        "term": texts(coding.labels, column),
        "estimate": estimate,
        "std_error": error,
        "statistic": statistic,
        "p_value": t_p_value(statistic, model.inference_df[group]),
        "conf_low": estimate - margin,
        "conf_high": estimate + margin,
        "aliased_with": texts(_dependencies(model, group[aliased], column[aliased]), dependency),
    }
    return table(coding, group, columns)


def _dependencies(model: Model, group: Ints, column: Ints) -> list[str]:
    """Each aliased column as a combination of others, such as "parts + 2 * labour"."""
    if not len(group):
        return []
    rows = np.arange(len(group))
    null = model.transform[group, :, column]
    null = null / null[rows, column, None]
    null[:, 0] -= (null * model.shift[group, :-1]).sum(axis=1)
    lengths = np.sqrt(column_squares(model.root))[group]
    parts = np.abs(null) * lengths
    parts[rows, column] = 0
    # The intercept's part is known only to the rounding of the shifts that were moved into it.
    noise = 1e-7 * parts.max(axis=1, keepdims=True) + np.zeros(parts.shape)
    noise[:, 0] += 1e-9 * lengths[:, 0] * np.abs(null * model.shift[group, :-1]).sum(axis=1)
    labels, result = model.coding.labels, []
    for weights, used in zip(-null, parts > noise, strict=True):
        places = np.flatnonzero(used)
        terms = [f"{weights[j]:.6g} * {labels[j]}" for j in places[:_LONGEST_DEPENDENCY]]
        terms = ["-" + term[5:] if term.startswith("-1 * ") else term.removeprefix("1 * ") for term in terms]
        text = "".join(f" - {term[1:]}" if term[0] == "-" else f" + {term}" for term in terms[1:])
        more = f" and {len(places) - len(terms):,} more" if len(places) > len(terms) else ""
        result.append(terms[0] + text + more if terms else "0 (it is zero in every row)")
    return result


def models_table(
    model: Model, solution: Solution, first_pass: Mapping[str, Floats], row_pass: Mapping[str, Floats] | None
) -> pl.DataFrame:
    first = int(model.design.intercept)
    n, df, squares = (
        np.where(model.is_fitted, model.n_obs, np.nan),
        model.df,
        solution.residual_sum_of_squares,
    )
    rank, effects = n - df, solution.effects[:, first:]
    explained = row_squares(effects)
    is_constant = (squares == 0) & (explained <= solution.rounding[:, -1] ** 2)
    unexplained = ratio(squares, np.where(is_constant | ~model.is_fitted, 0, explained + squares))
    f_statistic = ratio(_wald(model, effects, first), rank - first)
    log_likelihood = (first_pass.get("log_weight", 0) + n * (np.log(ratio(n, 2 * np.pi * squares)) - 1)) / 2
    root, independent = solution.root[:, first:-1, first:-1], solution.independent[:, first:]
    conditions = [condition_number(root[part], independent[part]) for part in blocks(len(n), root[0].size)]
    found = {name: np.where(model.is_fitted, values, np.nan) for name, values in (row_pass or {}).items()}
    unknown = np.full(len(n), np.nan)
    columns = {
        "status": texts(["too_few_rows", "ok"], model.is_fitted.astype(np.intp)),
        "n_obs": model.n_obs,
        "n_excluded": first_pass["rows"] - model.n_obs,
        "rank": rank,
        "df_residual": df,
        "sigma": model.sigma,
        "sigma_mle": np.sqrt(squares / n),
        "r_squared": ratio(explained, explained + squares) + 0 * unexplained,
        "adj_r_squared": 1 - unexplained * (n - first) / df,
        "f_statistic": f_statistic,
        "f_p_value": f_p_value(f_statistic, rank - first, model.inference_df),
        "log_likelihood": log_likelihood,
        "aic": 2 * (rank + 1) - 2 * log_likelihood,
        "bic": np.log(n) * (rank + 1) - 2 * log_likelihood,
        "press": np.where(found["alone"] == 0, found["press"] * model.sigma**2, np.nan) if found else unknown,
        "condition_number": np.where(model.is_fitted, np.concatenate(conditions), np.nan),
        **{name: found.get(name, unknown) for name in ("n_outliers", "n_high_leverage", "n_influential")},
        **model.thresholds,
    }
    return table(model.coding, np.arange(len(n)), {name: columns[name] for name in TABLES["models"]})


def _wald(model: Model, effects: Floats, first: int) -> Floats:
    """The statistic for all coefficients from `first` on. R is triangular, so they vanish when its effects do."""
    if model.robust_root is None:
        return ratio(row_squares(effects), model.sigma**2)
    root = model.robust_root[:, first:]
    covariance = root @ root.mT
    factor = cholesky(covariance, 1e-12 * diagonal(covariance).max(axis=1, keepdims=True, initial=0) + 0 * effects)
    is_invertible = (factor.independent == model.independent[:, first:]).all(axis=1)
    return np.where(is_invertible, row_squares(times(factor.whitener.mT, effects)), np.nan)
