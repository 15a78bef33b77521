"""The sequence of an audit, and its findings in a few sentences."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import polars as pl

from regpipe.audit import assumptions, calibration, review, unflagged
from regpipe.audit.clouds import Clouds, clouds
from regpipe.audit.points import points_of
from regpipe.audit.rows import audit_rows
from regpipe.audit.segments import segments_table
from regpipe.audit.terms import terms_table
from regpipe.design.lookup import locate
from regpipe.design.model import Model
from regpipe.design.schema import Column
from regpipe.engines.base import Engine
from regpipe.fitting.extras import extra_statistics
from regpipe.fitting.fit import Fit
from regpipe.fitting.row_table import output_columns
from regpipe.fitting.statistics import Additions
from regpipe.glossary import TABLES
from regpipe.linear.arrays import Ints
from regpipe.names import shown
from regpipe.options import FitOptions

_GROUPS_IN_DETAIL = 3

Findings = Mapping[int, str]  # Of one kind, by group.


@dataclass
class Audit:
    tables: dict[str, pl.DataFrame]
    findings: list[str] = field(default_factory=list)
    by_kind: Sequence[Findings] = ()
    ranking: Ints = field(default_factory=lambda: np.zeros(0, np.intp))  # The fitted groups, worst first.
    clouds: Mapping[int, Clouds] = field(default_factory=dict)  # Of the worst few.


def audit(
    engine: Engine, fit: Fit, tables: Mapping[str, pl.DataFrame], keep: Sequence[Column], options: FitOptions
) -> Audit:
    result, model = Audit(dict(tables)), fit.model
    if options.audit:
        with engine.journal.stage("audit"):
            result = _audit(engine, fit, tables, keep, options)
    if options.segment:
        with engine.journal.stage("segments"):
            parts = [segments_table(engine, model, name) for name in model.design.usable(options.segment)]
        result.tables["segments"] = pl.concat(parts)
        result.findings += [finding for part in parts for finding in _segment_findings(part)]
    return result


def _audit(
    engine: Engine, fit: Fit, tables: Mapping[str, pl.DataFrame], keep: Sequence[Column], options: FitOptions
) -> Audit:
    model, audited = fit.model, audit_rows(fit)
    extras, extra_columns = extra_statistics(options.stats, model, fit.layout, engine.dialect)
    more = calibration.binning(engine, audited) + Additions(steps=assumptions.probe_steps()) + extras
    rows = replace(audited.rows(more, whitened=True), keep=keep)
    own = {name: name for name in TABLES["diagnostics"]} | extra_columns
    output = output_columns(model.design, engine.columns, keep, own, engine.numbers_rows)
    asks = {
        **assumptions.asks(audited),
        **review.asks(rows, output, options.review_rows),
        "calibration": calibration.ask(audited),
        "flagged": unflagged.ask(audited),
    }
    answers: dict[str, Any] = dict(zip(asks, engine.scan(rows, list(asks.values())), strict=True))

    points, refitted = (
        points_of(model, rows, answers["review"]),
        unflagged.refit(engine, audited, answers["flagged"]),
    )
    without = unflagged.estimates(refitted)[model.coding.present & model.is_fitted[:, None]]
    tested = assumptions.assumptions_table(engine, audited, answers, model.design.usable(options.order_by))
    added = {
        "coefficients": tables["coefficients"].with_columns(
            estimate_without_flagged=pl.Series(without, nan_to_null=True)
        ),
        "terms": terms_table(fit),
        "assumptions": tested,
        "calibration": calibration.calibration_table(audited, answers["calibration"]),
        "review": review.review_table(model, answers["review"], points, answers, output, options.review_rows),
    }
    by_kind = [
        *_assumption_findings(tested, tables["models"], len(model.design.by)),
        calibration.findings(answers["calibration"], model.level, model.sigma),
        unflagged.findings(model, refitted),
    ]
    ranking = _worst_first(fit, by_kind)
    plots = clouds(engine, audited, ranking[:_GROUPS_IN_DETAIL], answers["review"], points)
    return Audit(
        {**tables, **added},
        [_sentence(model, kind, ranking) for kind in by_kind if kind],
        by_kind,
        ranking,
        plots,
    )


def _assumption_findings(tested: pl.DataFrame, models: pl.DataFrame, n_keys: int) -> list[Findings]:
    parts = tested.drop_nulls("finding").partition_by("test")
    groups = (locate(part, models[:, :n_keys]) if n_keys else [0] for part in parts)
    return [dict(zip(group, part["finding"], strict=True)) for group, part in zip(groups, parts, strict=True)]


def _worst_first(fit: Fit, by_kind: Sequence[Findings]) -> Ints:
    """By number of findings, and then of outliers and of flagged rows."""
    assert fit.row_pass
    counts, findings = (
        Counter(group for kind in by_kind for group in kind),
        np.zeros(fit.model.coding.n_groups),
    )
    findings[list(counts)] = list(counts.values())
    order = np.lexsort((-fit.row_pass["n_flagged"], -fit.row_pass["n_outliers"], -findings))
    return np.asarray(order[fit.model.is_fitted[order]])


def group_name(model: Model, group: int) -> str:
    keys = model.coding.shown_groups().row(group, named=True) if model.design.by else {}
    return ", ".join(f"{name} = {'NULL' if value is None else shown(value, 15)}" for name, value in keys.items())


def _sentence(model: Model, kind: Findings, ranking: Ints) -> str:
    if not model.design.by:
        return kind[0]
    worst = int(ranking[np.isin(ranking, list(kind))][0])
    others = f" and {len(kind) - 1:,} more of the {len(ranking):,} groups" if len(kind) > 1 else ""
    return f"In {group_name(model, worst)}{others}: {kind[worst]}"


def _segment_findings(segments: pl.DataFrame) -> list[str]:
    def named(rows: pl.DataFrame) -> str:
        row = rows.row(0, named=True)
        keys = [f"{name} = {row[name]}" for name in rows.columns[: rows.columns.index("segment_column")]]
        others = f" (and {rows.height - 1:,} more segments)" if rows.height > 1 else ""
        return (
            ", ".join([*keys, f"{row['segment_column']} = {row['segment'] or 'NULL'}"]) + f"{others}: {row['finding']}"
        )

    found = segments.drop_nulls("finding").sort(pl.col("mean_residual").abs() * pl.col("n_obs").sqrt(), descending=True)
    return [named(rows) for rows in found.partition_by("status")]
