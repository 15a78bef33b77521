"""--dry-run: what a run would do, found from the source's columns and with nothing written."""

import tempfile
from dataclasses import replace
from pathlib import Path

from regpipe.design.design import Design
from regpipe.engines.base import Engine
from regpipe.engines.open import open_engine, resources_for
from regpipe.fitting.row_table import kept_columns
from regpipe.fitting.score import on_source
from regpipe.fitting.solving import root_weight
from regpipe.fitting.statistics import PLAIN_PREDICTIONS, fit_steps
from regpipe.formula.parser import parse
from regpipe.formula.syntax import label
from regpipe.jobs import checked_design, reading_for_fit
from regpipe.names import listing, redact
from regpipe.options import FitOptions, ScoreOptions
from regpipe.progress import Journal
from regpipe.queries.asks import ONE, Moments
from regpipe.queries.rows import Rows, design_steps
from regpipe.queries.steps import PREVIOUS, ROWS, Step, chain, query, select_list, steps
from regpipe.results.model_file import load_model
from regpipe.sources.base import reading_for_design


def plan_fit(options: FitOptions) -> tuple[str, Design]:
    formula = parse(options.formula)
    with tempfile.TemporaryDirectory() as scratch:
        reading = reading_for_fit(options, formula, Path(scratch))
        with open_engine(options.source, reading, Journal(), options.out_table) as engine:
            design = checked_design(engine, formula, options)
            rows, dialect = Rows(design), engine.dialect
            moments = Moments([ONE, *rows.feature_names, "response"], root_weight=root_weight(design))
            factors = Step(
                "factors",
                f"SELECT\n    {select_list(moments.factors(dialect))}\nFROM {PREVIOUS}\nWHERE usable",
            )
            keys = ", ".join(design.key(name) for name in design.keys if name != design.cluster)
            sums = query(
                "sums", "chunk_moments", keys=keys and f"{keys},", grouping=keys and f"GROUP BY {keys}",
                sums=next(moments.sums(dialect)) if moments.is_narrow else "... (all products of pairs)",
            )  # fmt: skip
            text = [
                *_facts(engine, design, options),
                "\n-- First pass: sums of products. The run also shifts each column by a value from its first rows.",
                chain("source", [*design_steps(rows, dialect), factors], sums).strip(),
                *([] if options.no_rows else _row_pass(fit_steps())),
            ]
    return "\n".join(text), design


def plan_score(options: ScoreOptions, design: Design | None = None) -> str:
    """`design` is that of a model which an earlier step has yet to fit."""
    design = design or load_model(options.model, resources_for(options)).design
    with tempfile.TemporaryDirectory() as scratch:
        reading = reading_for_design(options, resources_for(options), Path(scratch), design)
        with open_engine(options.source, reading, Journal(), options.out_table) as engine:
            design = on_source(engine, design)
            inputs = design_steps(replace(Rows(design), scoring=True), engine.dialect)
            sql = chain("source", inputs, f"SELECT * FROM {ROWS}")
            return "\n".join([*_facts(engine, design, options), "", sql, *_row_pass(steps("score_rows"))])


def _row_pass(own: list[Step]) -> list[str]:
    links = [*steps("predictions", "", **PLAIN_PREDICTIONS), *own]
    return [
        "\n-- Row pass, once the model has been applied to each row.",
        chain("projected", links, f"SELECT * FROM {ROWS}"),
    ]


def _facts(engine: Engine, design: Design, options: FitOptions | ScoreOptions) -> list[str]:
    used = (design.columns[name] for name in dict.fromkeys(design.numbers + design.keys))
    facts = {
        "source": redact(str(options.source)),
        **{name: getattr(options, name) for name in ("table", "query", "where")},
        "engine": engine.name,
        "response": design.response and label(design.response),
        "terms": ", ".join(term.label for term in design.terms),
        "columns": ", ".join(f"{column.name} ({column.kind}) is {engine.dialect.reference(column)}" for column in used),
        "groups": listing(design.by),
        "kept": listing((column.name for column in kept_columns(engine.columns, options.keep)), most=20),
        "results": options.out,
        "row table": options.out_table,
    }
    return [f"{name + ':':<11}{value}" for name, value in facts.items() if value]
