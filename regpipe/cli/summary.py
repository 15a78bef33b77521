"""What `fit`, `score` and `run` print. It stays short however many groups, terms or rows there are."""

import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import polars as pl

from regpipe.api import Result
from regpipe.cli.terminal import heading, line, table
from regpipe.glossary import TABLES
from regpipe.names import shown

if TYPE_CHECKING:
    from regpipe.pipeline.checks import Verdict

_MOST_TERMS = 30
_MOST_GROUPS = 8
_MOST_INPUTS = 4
_FLAGS = {"n_outliers": "outliers", "n_high_leverage": "high leverage", "n_influential": "influential"}


def print_summary(result: Result, step: str | None = None, files: bool = True) -> None:
    run = result.run
    formula = run.get("formula") or run["settings"]["formula"]
    line((f"{step}: " if step else "") + " ".join(formula.split())[:200], "bold")
    left = ", ".join(f"{n:,} {status}" for status, n in run["rows"].items() if n and status not in ("total", "ok"))
    verb = "fitted" if run["command"] == "fit" else "scored"
    line(f"{run['rows']['ok']:,} of {run['rows']['total']:,} rows {verb}" + (f". Left out: {left}." if left else "."))
    (_fit if run["command"] == "fit" else _score)(result)
    if files:
        print_files(result)


def _fit(result: Result) -> None:
    run, models, settings = result.run, result.models, result.run["settings"]
    if run["groups"]:
        _groups(models, result.table("coefficients"), run["groups"])
    else:
        _one_model(models.row(0, named=True), result.coefficients)
    if settings["cluster"] or settings["se"] != "classical":
        line(
            "Standard errors: "
            + (f"clustered by {settings['cluster']}" if settings["cluster"] else settings["se"].upper())
        )
    if run["flagged"] is not None:
        counts = ", ".join(f"{words}: {models[column].sum():,}" for column, words in _FLAGS.items())
        heading(f"Flagged rows: {run['flagged']:,} ({run['flagged'] / run['rows']['ok']:.2%})")
        line(counts)
    if settings["audit"]:
        review = result.review.head(5)
        columns = [name for name in (*run["groups"], "review_rank", "row_number", "reason") if name in review]
        if review.height:
            table(review[columns], widest=110)
    else:
        _notable(result.notable, ["fitted", "residual", "leverage", "student_residual", "cooks_distance"])
    if settings["audit"] or settings["segment"]:
        heading("Findings")
        for finding in run["findings"] or ["None."]:
            line(f"- {finding}")


def _one_model(model: Mapping[str, Any], coefficients: pl.DataFrame) -> None:
    line()
    columns = ["term", "estimate", "std_error", "p_value", "conf_low", "conf_high"]
    columns += ["aliased_with"] if coefficients["aliased_with"].count() else []
    tiny = pl.col("p_value").map_elements(lambda p: "<1e-16" if p < 1e-16 else f"{p:.2g}", pl.String)
    table(coefficients.head(_MOST_TERMS).select(columns).with_columns(tiny))
    if coefficients.height > _MOST_TERMS:
        line(f"... and {coefficients.height - _MOST_TERMS:,} more")
    figures = {
        "R²": "r_squared",
        "adjusted R²": "adj_r_squared",
        "sigma": "sigma",
        "F": "f_statistic",
        "df": "df_residual",
    }
    line()
    line("   ".join(f"{name} {shown(model[key])}" for name, key in figures.items() if model[key] is not None))


def _groups(models: pl.DataFrame, coefficients: pl.LazyFrame, keys: Sequence[str]) -> None:
    fitted = models.filter(status="ok")
    heading(f"{fitted.height:,} of {models.height:,} groups fitted. Their coefficients:")
    estimate = pl.col("estimate")
    spread = coefficients.group_by("term", maintain_order=True).agg(
        groups=estimate.count(), lowest=estimate.min(), median=estimate.median(), highest=estimate.max()
    )
    table(spread.head(_MOST_TERMS).collect())
    is_cut = fitted.height > _MOST_GROUPS
    heading("The groups that fit worst:" if is_cut else "The groups:")
    worst = fitted.bottom_k(_MOST_GROUPS, by="r_squared").sort("r_squared") if is_cut else fitted
    table(worst[[*keys, "n_obs", "r_squared", "sigma", *_FLAGS]], null="NULL")


def _score(result: Result) -> None:
    flags = result.run["flags"]
    line()
    if checked := flags.get("checked"):
        outside, level = flags["is_outside_interval"], result.run["level"]
        line(
            f"{outside:,} of {checked:,} rows with a response ({outside / checked:.1%}) are outside their "
            f"{level * 100:g}% prediction interval, where {1 - level:.1%} are expected. "
            f"Outliers: {flags['is_outlier']:,}."
        )
    line(f"High leverage: {flags['is_high_leverage']:,}.")
    _notable(result.notable, ["fitted", "residual", "leverage", "std_residual"])


def _notable(rows: pl.DataFrame, statistics: Sequence[str]) -> None:
    if rows.height:
        heading("Most notable rows")
        inputs = rows.columns[: rows.columns.index("status")][: _MOST_INPUTS + 1]
        table(rows[[*inputs, *(name for name in statistics if name in rows)]], widest=24)


def print_verdicts(verdicts: Sequence["Verdict"]) -> None:
    if verdicts:
        heading("Checks")
    for verdict in verdicts:
        word = "passed" if verdict.passed else "FAILED" if verdict.check.severity == "error" else "warned"
        line(f"{word}  {verdict.check.name}", "" if verdict.passed else "red")
        if not verdict.passed:
            table(verdict.rows, null="NULL")


def print_files(result: Result) -> None:
    run, folder = result.run, result.run["settings"]["out"]
    names = [name for name in TABLES if f"{name}.parquet" in run["files"]]
    line()
    line(f"Results: {folder}" + (f" ({', '.join(names)})" if names else ""))
    if run["warehouse_tables"]:
        line(f"In {run['engine']}: {', '.join(run['warehouse_tables'].values())}")
    if "report.html" in run["files"]:
        line(f"Report: {folder}{os.sep}report.html", "bold")
