"""Finding a finished fit's rows again, in its row table if that kept the model's columns, or else in its source."""

import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any

from regpipe.audit.explanation import Explanation, explain, explained_rows, fetch_row
from regpipe.design.design import Design
from regpipe.engines.base import Engine
from regpipe.engines.open import open_engine
from regpipe.errors import InputError
from regpipe.fitting.planning import plan
from regpipe.glossary import input_names
from regpipe.limits import Resources
from regpipe.names import listing
from regpipe.options import SourceOptions
from regpipe.progress import Journal
from regpipe.queries.steps import subquery
from regpipe.results.model_file import load_model
from regpipe.results.tables import query, scan, table_path
from regpipe.sources.base import reading_for_design


@dataclass(frozen=True)
class _Place:
    source: str
    options: SourceOptions
    names: Mapping[str, str]  # The model's columns, as they are called there.
    is_numbered: bool

    @contextmanager
    def open(self, design: Design, resources: Resources, where: str | None = None) -> Iterator[Engine]:
        with tempfile.TemporaryDirectory() as scratch:
            options = replace(self.options, where=where) if where else self.options
            with open_engine(
                self.source, reading_for_design(options, resources, Path(scratch), design), Journal()
            ) as engine:
                yield engine


def explain_row(
    folder: Path, run: Mapping[str, Any], row: int | None, where: str | None, resources: Resources
) -> Explanation:
    if (row is None) == (where is None):
        raise InputError("Choose the row with either --row or --where.")
    if run["command"] != "fit":
        raise InputError(f"{folder} holds predictions. Only the rows of a fit can be explained.")
    model = load_model(folder, resources)
    place = _place(folder, run, model.design)
    if place.is_numbered:
        row = _row_number(folder, run, where or f"row_number = {row}", resources)
    elif where is None:
        raise InputError("A warehouse's rows have no numbers. Choose the row with --where.")
    with place.open(model.design, resources) as engine:
        available = {column.name: column for column in engine.columns}
        if lacking := [name for name in place.names.values() if name not in available]:
            raise InputError(
                f"explain needs {listing(lacking)}, which {place.options.table or place.source} lacks. "
                "Fit again without --keep."
            )
        design = replace(model.design, columns={name: available[there] for name, there in place.names.items()})
        model = replace(model, coding=replace(model.coding, design=design))
        rows = explained_rows(model, plan(engine, model.coding, int(model.n_obs.sum())))
        if place.is_numbered:
            found = fetch_row(engine, rows, f"row_number = {row}")
        else:
            with place.open(design, resources, where) as filtered:
                found = fetch_row(filtered, rows, "TRUE")
        _require_one(found.height, where or f"row_number = {row}")
        if (status := found["status"].item()) != "ok":
            raise InputError(
                f"That row has no leverage or residual to explain. It is outside the fit, with the status {status}."
            )
        return explain(engine, model, rows, found, row)


def _place(folder: Path, run: Mapping[str, Any], design: Design) -> _Place:
    settings, needed = run["settings"], design.numbers + design.keys
    renamed = input_names(design.columns, design.by)
    names = {name: renamed[name] for name in needed}
    if table := run["warehouse_tables"].get("diagnostics"):
        is_catalog = run["engine"] == "spark" and not settings["source"].startswith(("sc://", "spark://"))
        options = SourceOptions(table=table, engine=run["engine"], spark_url=settings["spark_url"])
        return _Place(table if is_catalog else settings["source"], options, names, False)
    path = table_path(folder, run, "diagnostics")
    columns = scan(path).collect_schema().names()
    if set(names.values()) <= set(columns) or not run["source_path"]:
        return _Place(str(path), SourceOptions(), names, "row_number" in columns)
    options = SourceOptions(**{item.name: settings.get(item.name, item.default) for item in fields(SourceOptions)})
    return _Place(run["source_path"], options, {name: name for name in needed}, True)


def _row_number(folder: Path, run: Mapping[str, Any], where: str, resources: Resources) -> int:
    with query(
        folder, run, f"SELECT row_number FROM diagnostics WHERE {subquery(where)} LIMIT 2", resources
    ) as relation:
        found = relation.fetchall()
    _require_one(len(found), where)
    return int(found[0][0])


def _require_one(count: int, where: str) -> None:
    if count != 1:
        raise InputError(f"{'More than one' if count else 'No'} row has {where}. explain needs exactly one.")
