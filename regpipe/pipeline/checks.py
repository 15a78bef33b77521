"""Running a step's checks, in the warehouse if they read rows that are there."""

import json
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import polars as pl

from regpipe.api import Result
from regpipe.engines.open import open_engine, resources_for
from regpipe.errors import InputError
from regpipe.pipeline.file import Check, Step, reads_rows
from regpipe.progress import Journal
from regpipe.results.tables import query
from regpipe.sources.base import Reading

_ROWS_SHOWN = 5


@dataclass(frozen=True)
class Verdict:
    check: Check
    rows: pl.DataFrame  # The first that offend.

    @property
    def passed(self) -> bool:
        return self.rows.is_empty()

    def record(self) -> dict[str, Any]:
        rows = json.loads(json.dumps(self.rows.rows(named=True), default=str), parse_constant=str)
        return {**vars(self.check), "passed": self.passed, "first_rows": rows}


def _is_remote(step: Step, check: Check) -> bool:
    return step.options.out_table is not None and reads_rows(check.sql)


@contextmanager
def _blaming(step: Step, check: Check) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"Step {step.name!r}, check {check.name!r}: {error}") from None


def check_syntax(step: Step) -> None:
    from regpipe.sources.duck import require_select, users_sql

    for check in step.checks:
        if not _is_remote(step, check):
            with _blaming(step, check), users_sql("Its SQL is not valid"):
                require_select(check.sql)


def run_check(step: Step, check: Check, result: Result) -> Verdict:
    resources = resources_for(step.options)
    with _blaming(step, check):
        if not _is_remote(step, check):
            with query(result.path, result.run, check.sql, resources) as relation:
                return Verdict(check, relation.limit(_ROWS_SHOWN).pl())
        with tempfile.TemporaryDirectory() as scratch:
            reading = Reading(step.options, resources, Path(scratch))
            with open_engine(step.options.source, reading, Journal()) as engine:
                return Verdict(check, engine.check(check.sql, result.run["warehouse_tables"], _ROWS_SHOWN))
