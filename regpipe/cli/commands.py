"""The commands. Each imports what it needs late, so that --help is quick and --threads can take hold."""

import inspect
import os
from collections.abc import Callable, Iterator
from dataclasses import MISSING, fields
from pathlib import Path
from typing import Annotated, Any, Literal, get_args, get_origin

import typer

from regpipe.cli.logs import configure, progress_bar
from regpipe.errors import InputError
from regpipe.names import printable
from regpipe.options import FitOptions, ScoreOptions, SourceOptions, validate
from regpipe.version import VERSION

app = typer.Typer(add_completion=False, rich_markup_mode=None, context_settings={"help_option_names": ["-h", "--help"]})

Command = Callable[..., None]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Print the plan and the SQL, and write nothing.")]
Folder = Annotated[Path, typer.Argument(metavar="DIR", help="A result folder.")]
_LISTS = ("by", "keep", "stats", "segment", "order_by")
_RESOURCES = ("threads", "memory_limit")


def _logging(
    log_format: Annotated[
        Literal["text", "json"], typer.Option(metavar="text|json", help="Form of the log on standard error.")
    ] = "text",
    quiet: Annotated[bool, typer.Option("--quiet", "-q", help="Print no summary, progress or warnings.")] = False,
    verbose: Annotated[bool, typer.Option("--verbose", "-v", help="Log each query and stage.")] = False,
) -> None:
    configure(log_format, quiet, verbose)


def _parameters(kind: type[SourceOptions], only: tuple[str, ...] = ()) -> Iterator[inspect.Parameter]:
    """A dataclass of options as Typer's parameters. Values stay text, for `validate` to judge."""
    for item in sorted(fields(kind), key=lambda item: (item.default is not MISSING, item.metadata["order"])):
        if only and item.name not in only:
            continue
        choices = [c for t in (item.type, *get_args(item.type)) if get_origin(t) is Literal for c in get_args(t)]
        metavar, text = item.metadata["metavar"] or "|".join(choices), item.metadata["help"]
        annotation: Any = list[str] | None if item.name in _LISTS else bool if item.type is bool else str | None
        default: Any = False if item.type is bool else None
        if item.default is MISSING:
            annotation, default, info = (
                str,
                inspect.Parameter.empty,
                typer.Argument(metavar=metavar, help=text),
            )
        else:
            text += f" Default: {item.default}." if item.default else ""
            info = typer.Option("--" + item.name.replace("_", "-"), metavar=metavar or None, help=text)
            default = inspect.Parameter.empty if item.name == "out" else default
        yield inspect.Parameter(
            item.name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=Annotated[annotation, info]
        )


def command(
    *examples: str, options: type[SourceOptions] | None = None, only: tuple[str, ...] = ()
) -> Callable[[Command], Command]:
    """Register a command with the logging options, and with the dataclass's options as its `given`."""

    def register(function: Command) -> Command:
        own = [p for p in inspect.signature(function).parameters.values() if p.name not in ("given", "quiet")]
        logs = list(inspect.signature(_logging).parameters.values())
        shared = list(_parameters(options, only)) if options else []

        def call(**values: Any) -> None:
            _logging(**{parameter.name: values[parameter.name] for parameter in logs})
            values["given"] = {p.name: values[p.name] for p in shared if values[p.name] is not None}
            function(**{name: values[name] for name in inspect.signature(function).parameters})

        everything = [parameter.replace(kind=parameter.KEYWORD_ONLY) for parameter in (*shared, *own, *logs)]
        call.__signature__ = inspect.Signature(everything)  # type: ignore[attr-defined]
        call.__annotations__ = {parameter.name: parameter.annotation for parameter in everything}
        epilog = "\b\nExamples:\n" + "\n".join(f"  regpipe {function.__name__} {example}" for example in examples)
        app.command(function.__name__, help=function.__doc__, epilog=epilog)(call)
        return function

    return register


def _limit_threads(threads: int | None) -> None:
    """Polars sizes its pool when it is imported."""
    if threads:
        os.environ["POLARS_MAX_THREADS"] = str(threads)


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"regpipe {VERSION}")
        raise typer.Exit


@app.callback(epilog='\b\nExample:\n  regpipe fit sales.csv "log(amount) ~ log(qty) + region" --out out/sales --audit')
def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Audit tables of any size with linear regression.

    Exit codes: 0 done, 1 a check failed, 2 wrong usage or input, 3 any other failure.
    """


def _job(options: FitOptions | ScoreOptions, dry_run: bool, quiet: bool) -> None:
    _limit_threads(options.threads)
    if dry_run:
        from regpipe.plan import plan_fit, plan_score

        print(printable(plan_fit(options)[0] if isinstance(options, FitOptions) else plan_score(options), keep="\n"))
        return
    from regpipe import api

    with progress_bar():
        result = (api.fit if isinstance(options, FitOptions) else api.score)(**vars(options))
    if not quiet:
        from regpipe.cli.summary import print_summary

        print_summary(result)


@command(
    'diamonds.parquet "log(price) ~ log(carat) + cut" --out out/price --audit',
    'sales.csv "amount ~ qty * channel" --by region --se hc3 --out out/sales',
    'postgresql://host/db "y ~ x" --table sales.orders --out out/o --out-table audit.orders',
    options=FitOptions,
)
def fit(given: dict[str, Any], quiet: bool, dry_run: DryRun = False) -> None:
    """Fit a model, and give every row its leverage, residuals, intervals and flags."""
    _job(validate(FitOptions, given), dry_run, quiet)


@command("out/price new_stones.csv --out out/new", options=ScoreOptions)
def score(given: dict[str, Any], quiet: bool, dry_run: DryRun = False) -> None:
    """Predict new rows, and check those that have a response."""
    _job(validate(ScoreOptions, given), dry_run, quiet)


@command("out/price --row 24068", "out/price --where \"id = 'A-17'\" --json")
def explain(
    folder: Folder,
    row: Annotated[int | None, typer.Option(metavar="N", help="The row's row_number.")] = None,
    where: Annotated[
        str | None, typer.Option(metavar="SQL", help="A condition that one row of diagnostics meets.")
    ] = None,
    json: Annotated[bool, typer.Option("--json", help="Print JSON, for programs.")] = False,
) -> None:
    """Say why one row stands out."""
    from regpipe.api import load
    from regpipe.cli.explanation import print_explanation

    with progress_bar():
        explanation = load(folder).explain(row, where=where)
    print_explanation(explanation, json)


@command(
    'out/price "SELECT * FROM diagnostics WHERE is_outlier LIMIT 10"',
    'out/price "FROM coefficients" --format csv',
    options=SourceOptions,
    only=_RESOURCES,
)
def query(
    given: dict[str, Any],
    folder: Folder,
    sql: Annotated[str, typer.Argument(metavar="SQL", help="A SELECT in DuckDB's SQL. Tables go by their bare names.")],
    format: Annotated[
        Literal["table", "csv", "json"], typer.Option(metavar="table|csv|json", help="Form of the output.")
    ] = "table",
) -> None:
    """Run SQL over a result's tables."""
    from regpipe.cli.formats import FORMATS
    from regpipe.engines.open import resources_for
    from regpipe.results import tables
    from regpipe.results.folder import read_run

    with tables.query(folder, read_run(folder), sql, resources_for(validate(SourceOptions, given))) as relation:
        FORMATS[format](relation)


@command(
    "out/price --table shop.stones --dialect postgres",
    "out/price --table \"{{ ref('stones') }}\" --no-response",
)
def sql(
    model: Annotated[Path, typer.Argument(metavar="MODEL", help="A result folder, or its model.json.")],
    table: Annotated[str, typer.Option(metavar="NAME", help="The table to score.")],
    dialect: Annotated[
        Literal["duckdb", "postgres", "spark"],
        typer.Option(metavar="duckdb|postgres|spark", help="Whose SQL to write."),
    ] = "duckdb",
    keep: Annotated[list[str] | None, typer.Option(metavar="COL", help="Input columns to carry. Default: all.")] = None,
    no_response: Annotated[bool, typer.Option("--no-response", help="The table has no response to check.")] = False,
) -> None:
    """Print one SELECT that scores a table, for a view or a dbt model."""
    from regpipe.api import to_sql
    from regpipe.cli.formats import emit

    emit(to_sql(model, table, dialect, keep=keep, no_response=no_response) + "\n")


@command(
    "pipelines/diamonds.toml",
    "nightly.toml --set MONTH=2026-12 --step score",
    options=SourceOptions,
    only=_RESOURCES,
)
def run(
    given: dict[str, Any],
    quiet: bool,
    pipeline: Annotated[Path, typer.Argument(metavar="PIPELINE", help="A TOML file of steps and checks.")],
    set: Annotated[list[str] | None, typer.Option(metavar="NAME=VALUE", help="A value for ${NAME}.")] = None,
    step: Annotated[list[str] | None, typer.Option(metavar="NAME", help="Run only these steps.")] = None,
    dry_run: DryRun = False,
) -> None:
    """Run a pipeline's steps and their checks."""
    from regpipe.pipeline.file import read_pipeline

    if not all("=" in setting for setting in set or []):
        raise InputError("--set takes NAME=VALUE.")
    variables = {name: value for name, _, value in (setting.partition("=") for setting in set or [])}
    steps = read_pipeline(pipeline, variables, [name for names in step or [] for name in names.split(",")], given)
    _limit_threads(
        max(each.options.threads or 0 for each in steps) if all(each.options.threads for each in steps) else None
    )

    from regpipe.cli.summary import print_files, print_summary, print_verdicts
    from regpipe.pipeline.run import plan_steps, run_steps

    if dry_run:
        print(printable("\n".join(plan_steps(steps)), keep="\n"))
        return
    remaining = run_steps(steps)
    while True:
        with progress_bar():
            finished = next(remaining, None)
        if finished is None:
            return
        if not quiet:
            print_summary(finished.result, finished.step.name, files=False)
        print_verdicts([verdict for verdict in finished.verdicts if not quiet or not verdict.passed])
        if not quiet:
            print_files(finished.result)
