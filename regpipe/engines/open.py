"""Choosing the engine for a source."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from importlib.util import find_spec

import polars as pl

from regpipe.engines.base import Engine
from regpipe.errors import InputError
from regpipe.limits import Resources, available_memory
from regpipe.options import EngineName, SourceOptions
from regpipe.parallel import single_threaded_blas
from regpipe.progress import Journal
from regpipe.sources.base import Reading

_DRIVERS = {"postgres": "psycopg", "spark": "pyspark"}


def resources_for(options: SourceOptions) -> Resources:
    """Polars' thread count, unlike the machine's, follows a container's quota."""
    return Resources(options.threads or pl.thread_pool_size(), int(options.memory_limit or available_memory()))


def spark_url(source: object, options: SourceOptions) -> str | None:
    return source if isinstance(source, str) and source.startswith(("sc://", "spark://")) else options.spark_url


def engine_name(source: object, options: SourceOptions) -> EngineName:
    is_postgres = isinstance(source, str) and source.startswith(("postgresql://", "postgres://"))
    is_spark = type(source).__module__.startswith("pyspark.") or bool(spark_url(source, options))
    implied: EngineName | None = "postgres" if is_postgres else "spark" if is_spark else None
    if implied and options.engine not in (None, implied):
        raise InputError(f"This source runs on the {implied} engine, and not on {options.engine}.")
    return options.engine or implied or "duckdb"


@contextmanager
def open_engine(source: object, reading: Reading, journal: Journal, out_table: str | None = None) -> Iterator[Engine]:
    name = engine_name(source, reading.options)
    if name in _DRIVERS and not find_spec(_DRIVERS[name]):
        raise InputError(
            f"The {name} engine needs {_DRIVERS[name]}. Install regpipe with its {name} extra: "
            f'pip install ".[{name}]" in a clone.'
        )
    if name == "duckdb" and out_table:
        raise InputError("--out-table is for PostgreSQL and Spark. With this source, the rows go to --out.")
    with journal.stage("open"):
        engine = _engine(name, source, reading, journal, out_table)
    with closing(engine), single_threaded_blas():
        yield engine


def _engine(name: EngineName, source: object, reading: Reading, journal: Journal, out_table: str | None) -> Engine:
    if name == "postgres":
        from regpipe.engines.postgres import Postgres

        return Postgres(source, reading, journal, out_table)
    if name == "spark":
        from regpipe.engines.spark import Spark

        return Spark(source, spark_url(source, reading.options), reading, journal, out_table)
    from regpipe.engines.embedded import Embedded
    from regpipe.sources.open import open_source

    return Embedded(open_source(source, reading), reading.scratch, reading.resources, journal)
