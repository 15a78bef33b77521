"""Whole runs: open the source, do the work in a staging folder, and publish it."""

import platform
import uuid
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, fields
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from regpipe.design.design import Design, bind
from regpipe.engines.base import Engine
from regpipe.engines.open import engine_name, open_engine, resources_for
from regpipe.engines.sink import write_parquet
from regpipe.errors import InputError
from regpipe.fitting.fit import Fit, fit
from regpipe.fitting.row_table import kept_columns
from regpipe.fitting.score import STATUSES, score
from regpipe.fitting.tables import coefficients_table, models_table
from regpipe.fitting.text_columns import check_order, refuse_doubtful
from regpipe.formula.parser import Formula, parse
from regpipe.formula.syntax import Call, column_names, walk
from regpipe.glossary import describe
from regpipe.names import fold, redact
from regpipe.options import FitOptions, ScoreOptions
from regpipe.parallel import import_meanwhile
from regpipe.progress import Journal
from regpipe.results.folder import FORMAT_VERSION, RUN_FILE, Staging, staging, write_run
from regpipe.results.model_file import MODEL_FILE, load_model, model_path, save_model
from regpipe.results.tables import add_history
from regpipe.sources.base import Reading, reading_for_design
from regpipe.sources.locate import is_url, local_files
from regpipe.version import VERSION


@dataclass(frozen=True)
class Outcome:
    run: dict[str, Any]
    notable: pl.DataFrame


def run_fit(options: FitOptions, out: Path) -> Outcome:
    formula, journal = parse(options.formula), Journal()
    row_table = None if options.no_rows else "diagnostics"
    files = [f"{name}.parquet" for name in ("coefficients", "models", not options.out_table and row_table) if name]
    with (
        _staging(options, out, [MODEL_FILE, *files]) as stage,
        open_engine(
            options.source, reading_for_fit(options, formula, stage.scratch), journal, options.out_table
        ) as engine,
    ):
        design, keep = checked_design(engine, formula, options), kept_columns(engine.columns, options.keep)
        if options.audit:
            import_meanwhile("duckdb", "regpipe.report.page")
        fitted = fit(engine, design, keep, options, stage.folder)
        tables = {
            "coefficients": coefficients_table(fitted.model),
            "models": models_table(fitted.model, fitted.solution, fitted.first_pass, fitted.row_pass),
        }
        facts = _facts(fitted, tables["models"])
        if options.audit or options.segment:
            from regpipe.audit.audit import audit

            audited = audit(engine, fitted, tables, keep, options)
            tables, facts["findings"] = audited.tables, audited.findings
        if options.audit:
            from regpipe.report.page import write_report

            with journal.stage("report"):
                write_report(
                    stage.folder / "report.html", audited, fitted.model, facts, _settings(options), journal.warnings
                )
        save_model(fitted.model, stage.folder)
        return Outcome(_publish("fit", engine, stage, options, row_table, tables, facts), fitted.notable)


def _facts(fitted: Fit, models: pl.DataFrame) -> dict[str, Any]:
    return {
        "rows": {"total": sum(fitted.counts.values()), **fitted.counts},
        "flagged": int(fitted.row_pass["n_flagged"].sum()) if fitted.row_pass else None,
        "groups": models.columns[: len(fitted.model.design.by)],
        "refining_passes": fitted.refining_passes,
        "verification": fitted.verification,
        "findings": [],
    }


def run_score(options: ScoreOptions, out: Path) -> Outcome:
    journal, path = Journal(), model_path(options.model)
    model = load_model(path, resources_for(options))
    if path.parent.resolve() == out.resolve():
        raise InputError(f"{out} holds the model. Give the predictions a folder of their own with --out.")
    with _staging(options, out, [] if options.out_table else ["predictions.parquet"]) as stage:
        if stage.previous.get("command") == "fit":
            raise InputError(f"{out} holds a fitted model. Give the predictions a folder of their own with --out.")
        with open_engine(
            options.source,
            reading_for_design(options, resources_for(options), stage.scratch, model.design),
            journal,
            options.out_table,
        ) as engine:
            written = score(engine, model, options.keep, stage.folder)
            totals = {name: int(values[0]) for name, values in written.totals.items()}
            rows = {status: totals[status] for status in STATUSES}
            facts = {
                "formula": model.design.formula,
                "level": model.level,
                "rows": {"total": sum(rows.values()), **rows},
                "flags": {name: total for name, total in totals.items() if name.startswith("is_") or name == "checked"},
            }
            return Outcome(_publish("score", engine, stage, options, "predictions", {}, facts), written.notable)


def reading_for_fit(options: FitOptions, formula: Formula, scratch: Path) -> Reading:
    computed = (node for node in walk(formula.predictors) if isinstance(node, Call) and node.function.isalnum())
    quantities = [*column_names(formula.response, *computed), options.weights or ""]
    return Reading(options, resources_for(options), scratch, as_numbers=set(map(fold, quantities)))


def checked_design(engine: Engine, formula: Formula, options: FitOptions) -> Design:
    design = bind(formula, engine.columns, options.by, options.weights, options.cluster)
    refuse_doubtful(engine, design, design.usable([*options.segment, *options.order_by]))
    for name in design.usable(options.order_by):
        check_order(engine, design, name)
    return design


@contextmanager
def _staging(options: FitOptions | ScoreOptions, out: Path, files: Iterable[str]) -> Iterator[Staging]:
    source, inputs = options.source, list[str]()
    if _is_local(source) and (engine_name(source, options) == "duckdb" or Path(source).exists()):
        if Path(source).is_dir() and out.resolve().is_relative_to(Path(source).resolve()):
            raise InputError(
                f"{out} is inside the source, so the next run would read it as data. Choose another --out."
            )
        inputs = local_files(source)[0]
    with staging(out) as stage:
        stage.protect([RUN_FILE, *files], inputs)
        yield stage


def _is_local(source: object) -> bool:
    return isinstance(source, str | Path) and source != "-" and not is_url(source)


def _settings(options: FitOptions | ScoreOptions) -> dict[str, Any]:
    settings = {item.name: getattr(options, item.name) for item in fields(options)}
    source = settings["source"]
    if not isinstance(source, str | Path):
        settings["source"] = f"<{type(source).__name__}>"
    return {
        name: redact(str(v)) if isinstance(v, str | Path) and name in _PLACES else v for name, v in settings.items()
    }


_PLACES = ("source", "model", "out", "spark_url")


def _publish(
    command: str,
    engine: Engine,
    stage: Staging,
    options: FitOptions | ScoreOptions,
    row_table: str | None,
    tables: Mapping[str, pl.DataFrame],
    facts: Mapping[str, Any],
) -> dict[str, Any]:
    """The folder is made ready first, so that once the warehouse has committed, only renames remain."""
    for name, table in tables.items():
        write_parquet(table, stage.folder / f"{name}.parquet")
    is_file = _is_local(options.source) and engine.name == "duckdb"
    run = {
        "program": "regpipe",
        "format_version": FORMAT_VERSION,
        "command": command,
        "run_id": uuid.uuid4().hex[:16],
        "run_at": datetime.now(UTC).isoformat(timespec="seconds"),
        "versions": {
            "regpipe": VERSION,
            "python": platform.python_version(),
            "polars": pl.__version__,
            "numpy": np.__version__,
        },
        "engine": engine.name,
        "settings": _settings(options),
        "source_path": str(Path(options.source).expanduser().absolute()) if is_file else None,
        **facts,
        "warnings": engine.journal.warnings,
        "timings": engine.journal.timings,
        "checks": [],
        "files": sorted([RUN_FILE, *(path.name for path in stage.folder.iterdir())]),
        "warehouse_tables": engine.table_names(row_table, tables),
    }
    if command == "fit" and options.out is not None:
        add_history(stage.folder, stage.out, run)
    write_run(stage.folder, run)
    stage.prepare()
    engine.publish(
        tables,
        {name: {c: text for c in table.columns if (text := describe(name, c))} for name, table in tables.items()},
    )
    stage.publish()
    return run
