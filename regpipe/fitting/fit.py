"""The sequence of a fit."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl

from regpipe.design.coding import Coding
from regpipe.design.design import Design
from regpipe.design.layout import Layout
from regpipe.design.model import Model
from regpipe.design.schema import Column
from regpipe.engines.base import Engine, Written
from regpipe.errors import InputError
from regpipe.fitting.exclusions import by_reason
from regpipe.fitting.extras import extra_statistics
from regpipe.fitting.planning import plan
from regpipe.fitting.robust import with_robust_covariance
from regpipe.fitting.row_table import row_table
from regpipe.fitting.solving import first_solution, settle
from regpipe.fitting.statistics import fit_rows
from regpipe.fitting.survey import pilot, survey
from regpipe.fitting.verify import Verification
from regpipe.glossary import TABLES
from regpipe.linear.arrays import Floats, ratio
from regpipe.linear.solve import DOUBLE_PRECISION, Solution
from regpipe.linear.thresholds import RULES
from regpipe.names import listing
from regpipe.options import FitOptions
from regpipe.parallel import import_meanwhile


@dataclass(frozen=True)
class Fit:
    model: Model
    solution: Solution
    layout: Layout
    refining_passes: int
    first_pass: Mapping[str, Floats]
    row_pass: Mapping[str, Floats] | None
    notable: pl.DataFrame
    verification: Mapping[str, Mapping[str, object]]

    @property
    def counts(self) -> dict[str, int]:
        """The number of rows with each status."""
        n, fitted = self.model.n_obs, self.model.is_fitted
        return {
            "ok": int(n[fitted].sum()),
            **by_reason(self.first_pass),
            "group_not_fitted": int(n[~fitted].sum()),
        }


def fit(engine: Engine, design: Design, keep: Sequence[Column], options: FitOptions, folder: Path) -> Fit:
    stage = engine.journal.stage
    with stage("pilot"):
        coding, n_rows = survey(engine, design)
        layout = plan(engine, coding, n_rows)
        shift = pilot(engine, coding)
    with stage("moments"):
        import_meanwhile("scipy.special")
        solution, first_pass = first_solution(engine, layout, shift)
    with stage("refine"):
        passes = settle(engine, layout, solution)
        model = _model(coding, solution, options)
        _report_losses(engine, model)
    if options.se != "classical" or design.cluster:
        with stage("covariance"):
            model = with_robust_covariance(engine, layout, model, options.se)
    if options.no_rows and not options.audit:
        return Fit(model, solution, layout, passes, first_pass, None, pl.DataFrame(), {})
    verification = Verification(model, solution, first_pass)
    with stage("rows"):
        written = _row_pass(engine, verification, layout, keep, options, folder)
    return Fit(
        model,
        solution,
        layout,
        passes,
        first_pass,
        written.totals,
        written.notable,
        verification.check(written.totals),
    )


def _row_pass(
    engine: Engine,
    verification: Verification,
    layout: Layout,
    keep: Sequence[Column],
    options: FitOptions,
    folder: Path,
) -> Written:
    model, totals = verification.model, verification.totals()
    if options.no_rows:
        return Written(engine.ask(fit_rows(model, layout), totals), pl.DataFrame())
    more, extras = extra_statistics(options.stats, model, layout, engine.dialect)
    own = {name: name for name in TABLES["diagnostics"]} | extras
    rows, path = fit_rows(model, layout, more), folder / "diagnostics.parquet"
    return engine.write(row_table(engine, path, rows, keep, own, totals, "cooks_distance"))


def _model(coding: Coding, solution: Solution, options: FitOptions) -> Model:
    fitted = solution.n_obs > solution.rank
    n = np.where(fitted, solution.n_obs, np.nan)
    df: Floats = n - solution.rank.astype(float)
    thresholds = RULES[options.flags](n, solution.rank.astype(float))
    thresholds |= {name: n * 0 + value for name in thresholds if (value := getattr(options, name))}
    # A new row obeys a dependency if it does so to within a generous multiple of the fitted rows' rounding.
    slack = np.where(coding.precision[:-1] > DOUBLE_PRECISION, 10, 1000)
    allowed = slack * ratio(solution.rounding[:, :-1], np.sqrt(solution.total_weight)[:, None])
    scale = np.where(solution.independent, 1, 1 / np.fmax(allowed, 1e-30)) * (coding.present & fitted[:, None])
    return Model(
        coding=coding,
        level=options.level,
        n_obs=solution.n_obs,
        total_weight=solution.total_weight,
        sigma=np.sqrt(solution.residual_sum_of_squares / df),
        inference_df=df,
        thresholds=thresholds,
        shift=solution.shift,
        estimate=solution.estimate * fitted[:, None],
        independent=solution.independent & fitted[:, None],
        transform=solution.transform[:, :-1, :-1] * scale[:, None, :],
        robust_root=None,
    )


def _report_losses(engine: Engine, model: Model) -> None:
    """Say which groups and columns could not be estimated, and stop if that is all of them."""
    coding, warn = model.coding, engine.journal.warn
    if not model.is_fitted.any():
        where = (
            f"No group of {listing(model.design.by)} has enough rows. The largest has"
            if model.design.by
            else "There are"
        )
        raise InputError(
            f"{where} only {model.n_obs.max():,} usable rows for {coding.size:,} coefficients. A fit needs more "
            "rows than coefficients, so use fewer terms. (A text column gets a coefficient for each of its values.)"
        )
    if unfitted := int((~model.is_fitted).sum()):
        warn(f"{unfitted:,} of {coding.n_groups:,} groups have too few rows to be fitted.")
    if aliased := [coding.labels[column] for column in np.flatnonzero(model.aliased.any(axis=0))]:
        where = f" in {model.aliased.any(axis=1).sum():,} of the groups" if model.design.by else ""
        warn(f"No estimate for {listing(aliased)}{where}: aliased with earlier columns.")
    if exact := int((model.sigma == 0).sum()):
        where = f" in {exact:,} of the groups" if model.design.by else ""
        warn(f"The fit is exact{where}, so scaled residuals and tests are NULL.")
