"""The Python interface. The command line and pipelines are thin layers over it."""

import inspect
import shutil
import tempfile
import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, ParamSpec, TypeVar

import polars as pl

from regpipe.engines.open import resources_for
from regpipe.errors import InputError
from regpipe.fitting.score import as_sql
from regpipe.glossary import TABLES
from regpipe.jobs import Outcome, run_fit, run_score
from regpipe.names import resolve
from regpipe.options import FitOptions, ScoreOptions, SourceOptions, arguments, validate
from regpipe.queries.dialects import DIALECTS, DUCKDB
from regpipe.results import tables
from regpipe.results.folder import RUN_FILE, read_run
from regpipe.results.model_file import MODEL_FILE, load_model
from regpipe.sources.locate import is_url

if TYPE_CHECKING:
    from regpipe.audit.explanation import Explanation

P = ParamSpec("P")
Options = TypeVar("Options", FitOptions, ScoreOptions)
DialectName = Literal["duckdb", "postgres", "spark"]


@dataclass(frozen=True, eq=False)
class Result:
    """A result folder. Its tables are read when they are asked for."""

    path: Path
    run: dict[str, Any] = field(repr=False)  # The contents of run.json.
    notable: pl.DataFrame = field(default_factory=pl.DataFrame, repr=False)  # For the summary of a new run.
    _url: str | None = field(default=None, repr=False)  # With the password that run.json does not have.

    def table(self, name: str) -> pl.LazyFrame:
        """Any table of the result, by name."""
        if name not in TABLES:
            return self.query(f"FROM {DUCKDB.quote(name)}").lazy()
        return tables.scan(tables.table_path(self.path, self.run, name))

    def _read(self, name: str) -> pl.DataFrame:
        return self.table(name).collect()

    @property
    def diagnostics(self) -> pl.LazyFrame:
        return self.table("diagnostics")

    @property
    def predictions(self) -> pl.LazyFrame:
        return self.table("predictions")

    @property
    def coefficients(self) -> pl.DataFrame:
        return self._read("coefficients")

    @property
    def models(self) -> pl.DataFrame:
        return self._read("models")

    @property
    def terms(self) -> pl.DataFrame:
        return self._read("terms")

    @property
    def assumptions(self) -> pl.DataFrame:
        return self._read("assumptions")

    @property
    def calibration(self) -> pl.DataFrame:
        return self._read("calibration")

    @property
    def review(self) -> pl.DataFrame:
        return self._read("review")

    @property
    def segments(self) -> pl.DataFrame:
        return self._read("segments")

    def query(self, sql: str) -> pl.DataFrame:
        """A SELECT in DuckDB's SQL over the result's tables, by their bare names."""
        with tables.query(self.path, self.run, sql, resources_for(SourceOptions())) as relation:
            return pl.DataFrame(relation.pl())

    def score(self, source: object, out: str | Path | None = None, **options: Any) -> "Result":
        """Predictions for new rows. The options are those of `regpipe.score`."""
        return score(self.path, source, out, **options)

    def sql(
        self,
        table: str,
        dialect: DialectName = "duckdb",
        *,
        keep: Sequence[str] | None = None,
        no_response: bool = False,
    ) -> str:
        """One SELECT that scores `table`, and needs no regpipe where it runs."""
        return to_sql(self.path, table, dialect, keep=keep, no_response=no_response)

    def explain(self, row: int | None = None, *, where: str | None = None) -> "Explanation":
        """Why one row stands out: the one with this `row_number`, or the one that passes `where`."""
        from regpipe.audit.reopen import explain_row

        run = self.run | {"settings": self.run["settings"] | ({"source": self._url} if self._url else {})}
        return explain_row(self.path, run, row, where, resources_for(SourceOptions()))


def _takes(kind: Callable[P, Options]) -> Callable[[Callable[[Options], Result]], Callable[P, Result]]:
    """Give a function the options' own signature, so that they are defined once and still type-checked."""
    positional = [*arguments(kind), "out"]

    def decorate(function: Callable[[Options], Result]) -> Callable[P, Result]:
        @wraps(function)
        def call(*args: P.args, **kwargs: P.kwargs) -> Result:
            given = dict(zip(positional, args, strict=False))
            if len(args) > len(positional) or given.keys() & kwargs.keys():
                raise TypeError(f"{function.__name__}() takes {', '.join(positional)}, once each, then options by name")
            return function(validate(kind, given | kwargs))

        call.__signature__ = inspect.signature(kind).replace(return_annotation=Result)  # type: ignore[attr-defined]
        return call

    return decorate


def _run(job: Callable[[Options, Path], Outcome], options: Options) -> Result:
    if options.out is None:
        # The folder must outlive the result, since a LazyFrame may. It goes when the interpreter exits.
        out = Path(tempfile.mkdtemp(prefix="regpipe-"))
        weakref.finalize(Result, shutil.rmtree, out, ignore_errors=True)
    else:
        out = Path(options.out).expanduser()
    outcome = job(options, out)
    return Result(out.absolute(), outcome.run, outcome.notable, options.source if is_url(options.source) else None)


@_takes(FitOptions)
def fit(options: FitOptions) -> Result:
    """Fit `formula` to `source`, and write the result to `out` or to a temporary folder."""
    return _run(run_fit, options)


@_takes(ScoreOptions)
def score(options: ScoreOptions) -> Result:
    """Score `source` with `model`: a result, its folder or its model.json."""
    return _run(run_score, replace(options, model=_location(options.model)))


def _location(model: object) -> str | Path:
    if isinstance(model, Result):
        return model.path
    if not isinstance(model, str | Path):
        raise InputError(f"A model is a result, its folder or its {MODEL_FILE}, and not {type(model).__name__}.")
    return model


def load(path: str | Path) -> Result:
    """Reopen a result folder."""
    folder = Path(path).expanduser().absolute()
    folder = folder.parent if folder.name in (MODEL_FILE, RUN_FILE) else folder
    return Result(folder, read_run(folder))


def to_sql(
    model: Result | str | Path,
    table: str,
    dialect: DialectName = "duckdb",
    *,
    keep: Sequence[str] | None = None,
    no_response: bool = False,
) -> str:
    """One SELECT that scores `table` with the model in this folder or file."""
    fitted = load_model(_location(model), resources_for(SourceOptions()))
    columns = [keep] if isinstance(keep, str) else keep
    return as_sql(fitted, table, DIALECTS[resolve(dialect, DIALECTS, "dialect")], columns, not no_response)
