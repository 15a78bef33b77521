"""A result's tables as files, its history, and SQL over them."""

import re
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import polars as pl

from regpipe.errors import InputError
from regpipe.glossary import ROW_TABLES, TABLES
from regpipe.limits import Resources
from regpipe.queries.dialects import DUCKDB
from regpipe.results.folder import HISTORY

if TYPE_CHECKING:
    import duckdb

HISTORY_TABLES = ("models", "coefficients")
_RUN_FOLDER = re.compile(r"(\d{6,})-(\d{8}T\d{6})Z-([0-9a-f]+)")


def past_runs(folder: Path) -> list[Path]:
    """In the order of the runs, which their number gives even if the clock was set back."""
    found = (path for path in (folder / HISTORY).glob("*") if _RUN_FOLDER.fullmatch(path.name))
    return sorted(found, key=lambda path: int(path.name.split("-")[0]))


def add_history(staged: Path, out: Path, run: Mapping[str, Any]) -> None:
    number = 1 + max((int(path.name.split("-")[0]) for path in past_runs(out)), default=0)
    entry = staged / HISTORY / f"{number:06}-{re.sub('[-:]', '', run['run_at'][:19])}Z-{run['run_id']}"
    entry.mkdir(parents=True)
    for name in HISTORY_TABLES:
        shutil.copyfile(staged / f"{name}.parquet", entry / f"{name}.parquet")


def table_path(folder: Path, run: Mapping[str, Any], name: str) -> Path:
    if f"{name}.parquet" in run["files"]:
        return folder / f"{name}.parquet"
    if name in ROW_TABLES and name in run["warehouse_tables"]:
        raise InputError(
            f"The rows are in the {run['engine']} table {run['warehouse_tables'][name]}. Query them there."
        )
    hints = {"diagnostics": "a fit without --no-rows", "predictions": "score", "segments": "--segment"}
    hint = hints.get(name, "a fit" if name in HISTORY_TABLES else "--audit")
    raise InputError(f"The result in {folder} has no table {name!r}. It comes from {hint}.")


def parquet_files(path: Path) -> list[Path]:
    """Spark writes a table as a folder of files."""
    return sorted(path.glob("*.parquet")) if path.is_dir() else [path]


def scan(path: Path) -> pl.LazyFrame:
    return pl.scan_parquet(parquet_files(path), glob=False, hive_partitioning=False)


def _read(files: list[Path], options: str = "") -> str:
    patterns = (DUCKDB.string(re.sub(r"([*?[])", r"[\1]", str(path))) for path in files)
    return f"read_parquet([{', '.join(patterns)}], hive_partitioning = false{options})"


def _history(runs: list[Path], name: str) -> str:
    source = _read([run / f"{name}.parquet" for run in runs], ", union_by_name = true, filename = 'regpipe_file'")
    stamp = f"strptime({_folder_part(2)}, '%Y%m%dT%H%M%S')"
    return f"SELECT {_folder_part(3)} AS run_id, {stamp} AS run_at, * EXCLUDE (regpipe_file) FROM {source}"


def _folder_part(index: int) -> str:
    return f"regexp_extract(parse_path(regpipe_file)[-2], '{_RUN_FOLDER.pattern}', {index})"


def _views(folder: Path, run: Mapping[str, Any]) -> dict[str, str]:
    present = (name for name in TABLES if f"{name}.parquet" in run["files"])
    views = {name: f"SELECT * FROM {_read(parquet_files(folder / f'{name}.parquet'))}" for name in present}
    if runs := past_runs(folder):
        earlier = [path for path in runs if not path.name.endswith(run["run_id"])]
        for name in HISTORY_TABLES:
            views[f"history_{name}"] = _history(runs, name)
            views[f"previous_{name}"] = _history(earlier[-1:] or runs, name) + ("" if earlier else " LIMIT 0")
    return views


def mentions(sql: str, name: str) -> bool:
    return bool(re.search(rf"\b{name}\b", sql, re.IGNORECASE))


@contextmanager
def query(folder: Path, run: Mapping[str, Any], sql: str, resources: Resources) -> Iterator["duckdb.DuckDBPyRelation"]:
    """A user's SELECT over the result's tables, by their bare names."""
    import duckdb

    from regpipe.sources.duck import connect, portable, require_select, users_sql

    views = _views(folder, run)
    with (
        tempfile.TemporaryDirectory() as scratch,
        connect(resources, Path(scratch)) as connection,
        users_sql("The query failed"),
    ):
        connection.execute(f"SET threads = {resources.threads}; SET TimeZone = 'UTC'")
        require_select(sql)
        for name, view in views.items():
            if mentions(sql, name) or re.search(r"\b(show|information_schema)\b", sql, re.IGNORECASE):
                connection.execute(f"CREATE VIEW {name} AS {view}")
        try:
            relation = connection.sql(sql)
        except duckdb.CatalogException as error:
            if missing := re.search(r'Table with name "?([^\s"]+)', str(error)):
                if missing[1].lower() in TABLES:
                    table_path(folder, run, missing[1].lower())
                raise InputError(f"There is no table {missing[1]!r}. This result has: {', '.join(views)}.") from None
            raise
        yield portable(relation)
