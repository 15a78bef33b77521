"""Bias, spread and real interval coverage in each tenth of the fitted values."""

from collections.abc import Mapping

import numpy as np
import polars as pl

from regpipe.audit.rows import AuditRows
from regpipe.engines.base import Engine
from regpipe.fitting.statistics import Additions
from regpipe.fitting.tables import table
from regpipe.linear.arrays import Floats, ratio
from regpipe.queries.asks import Totals, count
from regpipe.queries.steps import adding, query

BINS = 10


def binning(engine: Engine, audited: AuditRows) -> Additions:
    """Gives each row its tenth. Rows with one fitted value stay together, so a tenth may be empty."""
    model = audited.fit.model
    columns = {name: name for name in ("group_id", "scaled_fit", "in_fit")}
    (found,) = engine.query(audited.sampled(np.flatnonzero(model.is_fitted)), columns, query("audit", "tenths"))
    edges = np.full((model.coding.n_groups, BINS), 1e300)
    edges[found["group_id"].to_numpy(), found["tenth"].to_numpy() - 1] = found["top"].to_numpy() + 1e-10
    scalars = {f"edge{index}": edges[:, index] for index in range(BINS - 1)}
    tenth = " + ".join(count(f"scaled_fit > {edge}") for edge in scalars)
    return Additions((), scalars, [adding("binned", {"bin_id": f"group_id * {BINS} + {tenth}"})])


def ask(audited: AuditRows) -> Totals:
    values = {
        "n": "1",
        "fitted": "fitted",
        "residual": "residual",
        "square": "residual * residual",
        "inside": count("ABS(residual) <= t_new * se_prediction OR sigma = 0"),
    }
    return Totals(values, audited.fit.model.coding.n_groups * BINS, "bin_id", "in_fit")


def calibration_table(audited: AuditRows, sums: Mapping[str, Floats]) -> pl.DataFrame:
    used = np.flatnonzero(sums["n"])
    n, fitted, residual, square, inside = (sums[name][used] for name in ("n", "fitted", "residual", "square", "inside"))
    columns = {
        "bin": used % BINS + 1,
        "n_obs": n,
        "mean_fitted": fitted / n,
        "mean_residual": residual / n,
        "sd_residual": np.sqrt(ratio(np.maximum(square - residual**2 / n, 0), n - 1)),
        "pi_coverage": inside / n,
    }
    return table(audited.fit.model.coding, used // BINS, columns)


def findings(sums: Mapping[str, Floats], level: float, sigma: Floats) -> dict[int, str]:
    """By group, where some tenth's coverage is off by three points and by more than chance."""
    n, inside = sums["n"].reshape(-1, BINS), sums["inside"].reshape(-1, BINS)
    coverage = ratio(inside, n)
    from scipy.special import bdtr

    tail = np.minimum(bdtr(inside, n.astype(int), level), bdtr(n - inside, n.astype(int), 1 - level))
    is_off = (np.abs(coverage - level) > 0.03) & (tail < min(1e-4, 0.01 / n.size)) & (sigma > 0)[:, None]
    return {
        int(group): f"The {level * 100:g}% prediction intervals really cover from {np.nanmin(coverage[group]):.0%} to "
        f"{np.nanmax(coverage[group]):.0%} across the tenths of the fitted values."
        for group in np.flatnonzero(is_off.any(axis=1))
    }
