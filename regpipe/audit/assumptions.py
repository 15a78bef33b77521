"""Tests of the model's assumptions.

With millions of rows every p-value is tiny, and with dozens every effect is noisy. So a finding needs an effect
that is large enough to matter, and a p-value that rules out chance.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from regpipe.audit.rows import SAMPLE_ROWS, AuditRows
from regpipe.design.model import Model
from regpipe.engines.base import Engine
from regpipe.fitting.tables import table, texts
from regpipe.formula.syntax import Call
from regpipe.linear.arrays import Bools, Floats, diagonal, ratio, row_squares
from regpipe.linear.cholesky import cholesky
from regpipe.linear.distributions import chi_squared_p_value, f_p_value, normal_p_value
from regpipe.queries.asks import ONE, Ask, Grouping, Moments, Sums, Totals, tally
from regpipe.queries.dialects import number
from regpipe.queries.steps import Step, adding, query

_SQUARE = "scaled_residual * scaled_residual"
_POWERS = ("scaled_fit * scaled_fit", "scaled_fit * scaled_fit * scaled_fit")


@dataclass(frozen=True)
class Test:
    """Arrays are by group."""

    name: str
    statistic: Floats
    df: Floats
    p_value: Floats
    effect_size: Floats
    matters: Bools
    finding: Callable[[int], str]
    applies: Bools | bool = True


def asks(audited: AuditRows) -> dict[str, Ask[object]]:
    """The sums behind the tests, for the audit's main pass."""
    model, whitened = audited.fit.model, audited.whitening.names
    mean, variance = [*_POWERS, "COALESCE(residual / NULLIF(sigma, 0), 0)"], [ONE, f"COALESCE({_SQUARE}, 0)"]
    powers = {f"power{k}": " * ".join(["scaled_residual"] * k) for k in (1, 2, 3, 4)}
    result: dict[str, Ask[object]] = {"shape": Totals(powers, model.coding.n_groups, where="in_fit")}
    if model.design.weights:
        result["mean"] = Moments([*whitened, *mean], "in_fit", "SQRT(weight)")
        result["variance"] = Moments([*whitened, *variance], "in_fit")
    else:
        result["mean"] = Moments([*whitened, *mean, *variance], "in_fit")
    if (rate := _probe_rate(model)) < 1:
        result["repeats"] = tally(
            ["cell_id", "fingerprint"], 10 * SAMPLE_ROWS, f"in_fit AND lot - FLOOR(lot) < {number(rate)}"
        )
    return result


def probe_steps() -> list[Step]:
    """Rows with the same predictors get the same lot, so a sample by lot has all of them or none."""
    mixture = "(known_distance * total_weight + 0.618e0 * scaled_fit)"
    return [adding("probed", {"lot": f"{mixture} * 10007.3e0", "fingerprint": f"ROUND({mixture} * 1e11)"})]


def _probe_rate(model: Model) -> float:
    return min(1, SAMPLE_ROWS / int(model.n_obs.sum()))


def assumptions_table(
    engine: Engine, audited: AuditRows, answers: Mapping[str, object], order_by: Sequence[str]
) -> pl.DataFrame:
    model, size = audited.fit.model, audited.fit.model.coding.size
    mean, variance, shape = answers["mean"], answers.get("variance", answers["mean"]), answers["shape"]
    assert isinstance(mean, Sums) and isinstance(variance, Sums) and isinstance(shape, dict)
    mean_gram = audited.whitening.gram(mean.products)
    variance_gram = mean_gram if variance is mean else audited.whitening.gram(variance.products)
    order = np.array([-2, *range(size), -1])
    tests = [
        _breusch_pagan(model, variance_gram[:, order[:, None], order]),
        _reset(model, mean_gram[:, : size + 3, : size + 3]),
        *([_lack_of_fit(engine, audited)] if _may_repeat(model, answers.get("repeats")) else []),
        _jarque_bera(model, shape),
        *([_durbin_watson(engine, audited, order_by)] if order_by else []),
    ]
    group, place = np.nonzero(np.column_stack([model.is_fitted & test.applies for test in tests]))

    def column(name: str) -> Floats:
        return np.column_stack([getattr(test, name) for test in tests])[group, place]

    chance = min(0.001, 0.05 / model.is_fitted.sum())
    found = np.flatnonzero(column("matters") & (column("p_value") < chance))  # type: ignore[operator]
    index = np.full(len(group), -1)
    index[found] = np.arange(len(found))
    columns = {
        "test": texts([test.name for test in tests], place),
        **{name: column(name) for name in ("statistic", "df", "p_value", "effect_size")},
        "finding": texts([tests[place[row]].finding(group[row]) for row in found], index),
    }
    return table(model.coding, group, columns)


def _is_logged(model: Model) -> bool:
    return isinstance(response := model.design.response, Call) and response.function.startswith("log")


def _breusch_pagan(model: Model, gram: Floats) -> Test:
    """n·R² from regressing the squared residuals on a constant and X. `gram` is of those, in that order."""
    factor = cholesky(gram)
    df = factor.independent[:, 1:-1].sum(axis=1).astype(float)
    explained = row_squares(factor.root[:, 1:-1, -1])
    total = explained + np.maximum(factor.squared_pivots[:, -1], 0)
    statistic = model.n_obs * ratio(explained, np.where((df > 0) & (total > 1e-10 * gram[:, -1, -1]), total, 0))
    beyond_chance = np.maximum(explained - ratio(df * total, model.n_obs), 0)
    effect = ratio(np.sqrt(beyond_chance * model.n_obs), gram[:, 0, -1])
    remedy = "Try --weights" if _is_logged(model) else "Try the log of the response, or --weights"
    remedy += "; --se hc3 repairs the tests" if model.robust_root is None else ""
    return Test(
        "breusch_pagan", statistic, df, chi_squared_p_value(statistic, df), effect, effect > 0.2,
        lambda g: f"The variance is not constant: it varies by {effect[g]:.0%} with the predictors. {remedy}.",
    )  # fmt: skip


def _reset(model: Model, gram: Floats) -> Test:
    """The F test for adding the square and cube of the fitted values. `gram` is of X, those and the residual."""
    factor = cholesky(gram)
    is_testable = factor.independent[:, -3:-1].all(axis=1) & (model.df > 2)
    explained = np.where(is_testable, row_squares(factor.root[:, -3:-1, -1]), np.nan)
    statistic = ratio(explained / 2, ratio(factor.squared_pivots[:, -1], model.df - 2))
    effect, df = ratio(explained, diagonal(gram)[:, -1]), np.full(len(gram), 2.0)
    return Test(
        "reset", statistic, df, f_p_value(statistic, df, model.df - 2), effect, effect > 0.005,
        lambda g: f"A term is missing from the mean: a curve in the fitted values explains {effect[g]:.1%} of the "
        "residual variance. Try logs, a square such as I(x^2), or an interaction.",
    )  # fmt: skip


def _jarque_bera(model: Model, sums: Mapping[str, Floats]) -> Test:
    mean, second, third, fourth = (ratio(sums[f"power{k}"], model.n_obs) for k in (1, 2, 3, 4))
    variance = np.where(second - mean**2 > 1e-12, second - mean**2, np.nan)
    skew = (third - 3 * mean * second + 2 * mean**3) / variance**1.5
    excess = (fourth - 4 * mean * third + 6 * mean**2 * second - 3 * mean**4) / variance**2 - 3
    effect = np.hypot(skew, excess / 2)
    statistic, df = model.n_obs * effect**2 / 6, np.full(len(mean), 2.0)

    def finding(g: int) -> str:
        shape = (
            "are skewed"
            if abs(skew[g]) > min(1, abs(excess[g]) / 2)
            else f"have {'heavy' if excess[g] > 0 else 'light'} tails"
        )
        remedy = "" if _is_logged(model) else ", and try the log of the response"
        return (
            f"The residuals {shape} (skew {skew[g]:.2g}, excess kurtosis {excess[g]:.3g}), so prediction intervals and "
            f"outlier flags are only rough. Look at the review list{remedy}."
        )

    # In a small sample the statistic has a far longer tail than its chi-squared limit.
    matters = (effect > 0.5) & (statistic > 40)
    return Test("jarque_bera", statistic, df, chi_squared_p_value(statistic, df), effect, matters, finding)


def _may_repeat(model: Model, probe: object) -> bool:
    """Grouping a large table by all its predictors is slow, so it is done only if a sample has repeats."""
    if not isinstance(probe, pl.DataFrame):
        return True
    return probe.height < 0.995 * float(probe["n"].sum()) or probe.height < 0.9 * SAMPLE_ROWS


def _by_group(model: Model, frame: pl.DataFrame, name: str) -> Floats:
    """The column's sum for each group, and NaN for one that has no rows."""
    group, size = frame["group_id"].cast(pl.Int64).to_numpy(), model.coding.n_groups
    sums = np.bincount(group, frame[name].cast(pl.Float64).to_numpy(), size)
    return np.where(np.bincount(group, minlength=size), sums, np.nan)


def _lack_of_fit(engine: Engine, audited: AuditRows) -> Test:
    model, rows = audited.fit.model, audited.rows()
    terms = {"mass": "weight", "pull": "weight * residual"}
    parts = engine.query_sums(
        rows, Grouping(["group_id", *rows.feature_names], terms, "in_fit"), query("audit", "lack_of_fit")
    )
    found = pl.concat(batch for batches in parts for batch in batches)
    distinct, lack = (_by_group(model, found, name) for name in ("n_distinct", "lack"))
    total = model.sigma**2 * model.df
    df, pure_df = distinct - model.rank, model.n_obs - distinct
    pure_variance = ratio(np.where(total - lack > 1e-9 * total, total - lack, np.nan), pure_df)
    statistic, effect = (
        ratio(ratio(lack, df), pure_variance),
        np.maximum(1 - ratio(pure_variance, model.sigma**2), 0),
    )
    # A few repeats are more often records entered twice than replicates.
    matters = (effect > 0.02) & (pure_df > 0.05 * model.n_obs)
    return Test(
        "lack_of_fit", statistic, df, f_p_value(statistic, df, pure_df), effect, matters,
        lambda g: f"Rows with the same predictors agree better with each other than with the model: {effect[g]:.0%} of "
        "the residual variance is lack of fit. Add a square or an interaction, or take a predictor as C(x).",
        (df > 0) & (pure_df > 0),
    )  # fmt: skip


def _durbin_watson(engine: Engine, audited: AuditRows, order_by: Sequence[str]) -> Test:
    model = audited.fit.model
    keys = [*map(model.design.key, order_by), *(["row_number"] if engine.numbers_rows else [])]
    order = ", ".join(f"{key} NULLS LAST" for key in keys)
    partition = "PARTITION BY group_id" if model.design.by else ""  # Even one partition doubles DuckDB's time.
    (found,) = engine.query(
        replace(audited.rows(), more_keys=order_by),
        {name: name for name in ("group_id", "in_fit", "scaled_residual", *keys)},
        query("audit", "durbin_watson", partition=partition, order=order),
    )
    statistic = _by_group(model, found, "squared_steps") / model.df
    effect = 1 - statistic / 2
    return Test(
        "durbin_watson", statistic, np.full(len(effect), np.nan), normal_p_value(effect * np.sqrt(model.n_obs)),
        effect, np.abs(effect) > 0.1,
        lambda g: f"Neighbouring residuals have a correlation of {effect[g]:.2f}, so standard errors are wrong. "
        "Use --cluster on a period or a unit, or add a trend or season to the model.",
    )  # fmt: skip
