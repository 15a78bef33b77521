"""What goes on the page: the findings first, then the rows to look at, then the evidence."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import polars as pl
from jinja2 import Environment, PackageLoader, StrictUndefined

from regpipe.audit.audit import Audit, group_name
from regpipe.design.model import Model
from regpipe.names import printable, shown
from regpipe.report import plots
from regpipe.report.plots import figure
from regpipe.version import VERSION

_MOST_REVIEW, _MOST_TERMS, _MOST_OTHER, _MOST_INPUTS = 100, 60, 15, 5
_LONGEST_CELL = 240


@dataclass(frozen=True)
class Table:
    names: Sequence[str]
    is_number: Sequence[bool]
    rows: Sequence[Sequence[str]]
    omitted: int


def _table(frame: pl.DataFrame, most: int = _MOST_OTHER) -> Table:
    def cell(name: str, value: object) -> str:
        if name == "p_value" and isinstance(value, float):
            return "<1e-16" if value < 1e-16 else f"{value:.2g}"
        return "" if value is None else printable(shown(value))[:_LONGEST_CELL]

    rows = [list(map(cell, frame.columns, row)) for row in frame.head(most).iter_rows()]
    return Table(frame.columns, [dtype.is_numeric() for dtype in frame.dtypes], rows, frame.height - len(rows))


def write_report(
    path: Path,
    audit: Audit,
    model: Model,
    facts: Mapping[str, Any],
    settings: Mapping[str, Any],
    warnings: Sequence[str],
) -> None:
    tables, keys = audit.tables, facts["groups"]
    segments = tables.get("segments")
    with plots.styled():
        page = {
            "version": VERSION,
            "settings": settings,
            "facts": facts,
            "findings": audit.findings,
            "warnings": warnings,
            "figures": _figures(tables["models"], facts),
            "review": _review(tables["review"], model, keys),
            "overview": _overview(audit, model, keys) if keys else None,
            "details": [_detail(audit, model, keys, group) for group in audit.clouds],
            "segments": None
            if segments is None
            else _table(segments.sort(pl.col("finding").is_null(), -pl.col("cooks_distance"), nulls_last=True)),
        }
    environment = Environment(
        loader=PackageLoader("regpipe.report", ""),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
    )
    path.write_text(environment.get_template("report.html").render(page), "utf-8")


def _figures(models: pl.DataFrame, facts: Mapping[str, Any]) -> dict[str, str]:
    rows, middle = facts["rows"], "median " if facts["groups"] else ""
    figures = {"rows fitted": f"{rows['ok']:,}", "left out": f"{rows['total'] - rows['ok']:,}"}
    figures |= {"groups": f"{models.height:,}"} if facts["groups"] else {}
    for name, column in (("R²", "r_squared"), ("sigma", "sigma")):
        figures[middle + name] = "undefined" if (value := models[column].median()) is None else shown(value)
    return figures | {f"flagged ({facts['flagged'] / rows['ok']:.2%})": f"{facts['flagged']:,}"}


def _review(review: pl.DataFrame, model: Model, keys: Sequence[str]) -> Table:
    """The reason first, then the columns that tell which row it is, then the model's own."""
    inputs = review.columns[review.columns.index("driver_term") + 1 : review.columns.index("status")]
    numbered = [name for name in inputs if name == "row_number"]
    others = [name for name in inputs if name not in numbered]
    used = [name for name in others if name in model.design.responses + model.design.predictors]
    used.sort(key=lambda name: name not in model.design.responses)
    chosen = [*[name for name in others if name not in used][:1], *used][:_MOST_INPUTS]
    columns = ["review_rank", *keys, *numbered, "reason", *chosen, "fitted", "leverage", "student_residual"]
    return _table(review[columns], _MOST_REVIEW)


def _overview(audit: Audit, model: Model, keys: Sequence[str]) -> dict[str, Any]:
    models, coefficients = audit.tables["models"], audit.tables["coefficients"]
    worst = audit.ranking[:_MOST_OTHER]
    counts = pl.Series("findings", [sum(group in kind for kind in audit.by_kind) for group in worst])
    columns = ["n_obs", "r_squared", "sigma", "n_outliers", "n_high_leverage", "n_influential"]
    spreads = {"R²": models["r_squared"], "sigma": models["sigma"]}
    spreads |= {
        f"Coefficient of {term}": coefficients.filter(term=term)["estimate"]
        for term in model.coding.labels[int(model.design.intercept) :][:4]
    }
    is_many = len(audit.ranking) > _MOST_OTHER
    return {
        "count": len(audit.ranking),
        "worst": _table(models[worst][[*keys, *columns]].insert_column(len(keys), counts.alias("n_findings"))),
        "plots": [
            figure(title, "", ("", "groups"), partial(plots.histogram, values=values))
            for title, values in spreads.items()
            if is_many
        ],
    }


def _detail(audit: Audit, model: Model, keys: Sequence[str], group: int) -> dict[str, Any]:
    def mine(name: str) -> pl.DataFrame:
        frame, own = audit.tables[name], audit.tables["models"][group]
        for key in keys:
            frame = frame.filter(frame[key].eq_missing(own[key]))
        return frame[:, len(keys) :]

    clouds, calibration, coefficients = audit.clouds[group], mine("calibration"), mine("coefficients")
    tenth = "tenth of the fitted values"
    return {
        "name": group_name(model, group),
        "findings": [kind[group] for kind in audit.by_kind if group in kind],
        "sample": clouds.sample,
        "plots": [
            figure(
                "Residuals against fitted",
                "A curve means a missing term, and a fan unequal variance.",
                ("fitted", "residual"),
                partial(plots.cloud, points=clouds.residuals, slope=0),
            ),
            figure(
                "Normal Q-Q",
                "Normal errors follow the line. Ends that bend away are heavy tails.",
                ("normal quantile", "std_residual"),
                partial(plots.quantiles, points=clouds.quantiles),
            ),
            figure(
                "Scale and location",
                "A level band means constant variance.",
                ("fitted", "√|std_residual|"),
                partial(plots.cloud, points=clouds.scale),
            ),
            figure(
                "Residuals against leverage",
                "Cook's distance is 0.5 on the dashed curves and 1 on the dotted ones.",
                ("leverage", "std_residual"),
                partial(plots.influence, points=clouds.leverage, rank=int(model.rank[group])),
            ),
            figure(
                "Calibration: coverage",
                "The share of rows inside their prediction interval. The line is the promise.",
                (tenth, "covered"),
                partial(plots.coverage, calibration=calibration, level=model.level),
            ),
            figure(
                "Calibration: bias and spread",
                "The mean residual, and one standard deviation to each side.",
                (tenth, "residual"),
                partial(plots.bias, calibration=calibration),
            ),
        ],
        "added": [
            figure(
                model.coding.labels[column],
                "",
                ("this column, given the others", "response, given the others"),
                partial(plots.cloud, points=points, slope=model.estimate[group, column]),
            )
            for column, points in clouds.added.items()
        ],
        "coefficients": _table(
            coefficients[
                [
                    "term",
                    "estimate",
                    "conf_low",
                    "conf_high",
                    "p_value",
                    "estimate_without_flagged",
                    *(["aliased_with"] if coefficients["aliased_with"].count() else []),
                ]
            ],
            _MOST_TERMS,
        ),
        "intervals": list(_intervals(coefficients.head(_MOST_TERMS))),
        "terms": _table(mine("terms"), _MOST_TERMS),
        "assumptions": _table(mine("assumptions").drop("finding")),
    }


def _intervals(coefficients: pl.DataFrame) -> Iterator[dict[str, float] | None]:
    """Positions from 0 to 100, with zero at 50. Terms have their own units, so each has its own scale."""
    names = ("conf_low", "estimate", "conf_high", "estimate_without_flagged")
    for row in coefficients[list(names)].iter_rows(named=True):
        known = {name: value for name, value in row.items() if value is not None}
        reach = max(map(abs, known.values()), default=0)
        yield (
            {name: round(50 + 46 * value / reach, 2) for name, value in known.items()}
            if reach and "conf_low" in known
            else None
        )
