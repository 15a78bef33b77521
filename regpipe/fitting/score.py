"""Scoring new rows: the second half of a fit, run here or written out as one SELECT."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from regpipe.design.design import Design, rebind
from regpipe.design.model import Model
from regpipe.engines.base import Engine, Written
from regpipe.errors import InputError
from regpipe.fitting.exclusions import refuse_negative_weights
from regpipe.fitting.planning import plan, plan_for_any_rows
from regpipe.fitting.row_table import kept_columns, output_columns, row_table
from regpipe.fitting.statistics import score_rows
from regpipe.fitting.text_columns import not_numbers, refuse_doubtful
from regpipe.glossary import PREDICTION_CHECKS, TABLES
from regpipe.names import listing, matches, refuse_lookalikes
from regpipe.queries.asks import Totals, count
from regpipe.queries.dialects import DUCKDB, SPARK, Dialect
from regpipe.queries.projection import lookup_steps, values
from regpipe.queries.rows import design_steps
from regpipe.queries.steps import ROWS, chain, select_list

STATUSES = (
    *("ok", "missing", "not_finite", "zero_weight"),
    *("unseen_group", "group_not_fitted", "unseen_level", "not_estimable"),
)


def _own_columns(design: Design) -> dict[str, str]:
    return {name: name for name in TABLES["predictions"] if design.response or name not in PREDICTION_CHECKS}


def _with_design(model: Model, design: Design) -> Model:
    return replace(model, coding=replace(model.coding, design=design))


def on_source(engine: Engine, design: Design) -> Design:
    """A fitted design, reading its columns from the engine's source."""
    available = {column.name: column for column in engine.columns}
    for name in design.numbers:
        found = [available[match] for match in matches(name, available)]
        if len(found) == 1 and found[0].kind == "text":
            probe = replace(
                design, terms=(), response=None, by=(), weights=None, cluster=None, columns={name: found[0]}
            )
            problem = f"held {design.columns[name].family} when the model was fitted, and now holds text"
            raise not_numbers(engine, probe, name, problem)
    design = rebind(design, engine.columns)
    refuse_doubtful(engine, design)
    return design


def score(engine: Engine, model: Model, keep: Sequence[str] | None, folder: Path) -> Written:
    model, columns = _with_design(model, on_source(engine, model.design)), kept_columns(engine.columns, keep)
    own = _own_columns(model.design)
    sums = {status: count(f"status = '{status}'") for status in STATUSES} | {"negative": count("weight < 0")}
    sums |= {name: count(name) for name in own if name.startswith("is_")}
    sums |= {"checked": count("is_outside_interval IS NOT NULL")} if model.design.response else {}
    with engine.journal.stage("rows"):
        rows = score_rows(model, plan(engine, model.coding, int(model.n_obs.sum())))
        rank_by = "ABS(std_residual)" if model.design.response else "leverage"
        table = row_table(engine, folder / "predictions.parquet", rows, columns, own, Totals(sums, 1, "0"), rank_by)
        written = engine.write(table)
    refuse_negative_weights(engine, rows, written.totals)
    if not written.totals["ok"][0]:
        engine.journal.warn("No row was scored: the source is empty, or all of its rows have another status than ok.")
    return written


def as_sql(model: Model, table: str, dialect: Dialect, keep: Sequence[str] | None, has_response: bool) -> str:
    """A SELECT that gives the columns of `score` for a table that is like the fitted one."""
    schema = list(model.design.columns.values())
    absent = () if has_response else set(model.design.responses) - set(model.design.predictors)
    schema = [column for column in schema if column.name not in absent]
    model = _with_design(model, rebind(model.design, schema))
    own, columns = _own_columns(model.design), kept_columns(schema, keep)
    output = output_columns(model.design, schema, columns, own, numbers_rows=dialect is DUCKDB)
    passed = ["row_number() OVER () AS row_number"] if dialect is DUCKDB else []
    entries = [select_list({dialect.quote(name): sql}) for name, sql in output.items()]
    # With no name to change, the row is carried whole, so that the table need not have the fitted one's columns.
    if keep is None and all(column.name in output and column.name not in own for column in columns):
        entries[len(passed) : len(passed) + len(columns)] = [dialect.fields("input_row")]
        passed, columns = [*passed, f"{dialect.whole_row(own)} AS input_row"], []
    if not dialect.folds_names:
        refuse_lookalikes([column.name for column in schema], "the exported SQL")
    if dialect is SPARK and (unsafe := [column.name for column in schema if "${" in column.name]):
        raise InputError(f"Spark would take part of the name {listing(unsafe)} for a variable. Rename the column.")
    rows = replace(score_rows(model, plan_for_any_rows(model.coding)), keep=columns)
    links = [
        *design_steps(rows, dialect, passed),
        *lookup_steps(rows, dialect, lambda frame: values(frame, dialect)),
        *rows.statistics,
    ]
    # A dbt reference such as {{ ref('orders') }} is left for dbt to fill in.
    is_reference = table.startswith("{{") and table.endswith("}}")
    origin = table if is_reference else dialect.table(table)
    return chain(origin, links, "SELECT\n    " + ",\n    ".join(entries) + f"\nFROM {ROWS}", dialect.fence)
