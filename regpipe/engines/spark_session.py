"""Finding or starting a Spark session, reading a source with it, and reporting its errors."""

import os
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from pyspark.errors import AnalysisException, PySparkException
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import types as T

from regpipe.design.schema import Kind, decimal_kind
from regpipe.errors import InputError, RegpipeError
from regpipe.names import redact
from regpipe.options import SourceOptions
from regpipe.queries.dialects import SPARK
from regpipe.queries.steps import subquery

_KINDS: dict[str, Kind] = {
    **dict.fromkeys(("byte", "short", "integer", "long"), "integer"),
    **dict.fromkeys(("string", "char", "varchar"), "text"),
    "double": "number",
    "void": "empty",
    "float": "single",
    "boolean": "boolean",
    "date": "date",
    "timestamp_ntz": "timestamp",
    "timestamp": "instant",
}


def kind_of(dtype: T.DataType) -> Kind:
    if isinstance(dtype, T.DecimalType):
        return decimal_kind(dtype.precision, dtype.scale)
    return _KINDS.get(dtype.typeName(), "other")


@contextmanager
def reporting() -> Iterator[None]:
    """Spark's errors, without their plans and Java stack traces."""
    try:
        yield
    except Exception as error:
        if not isinstance(error, PySparkException) and not type(error).__module__.startswith("py4j"):
            raise
        text = redact(re.split(r"\n\s*(?:at |JVM stacktrace|==|'?[A-Z]\w+ \[)|; line \d", str(error))[0].strip())
        raise (InputError if isinstance(error, AnalysisException) else RegpipeError)(f"Spark: {text[:1500]}") from None


def names_a_table(source: object, options: SourceOptions) -> bool:
    is_name = isinstance(source, str) and not re.search(r"[/\\*]|\.parquet$", source) and not Path(source).exists()
    return bool(options.table or options.query or is_name)


def session_for(source: object, url: str | None, options: SourceOptions, needs_catalog: bool) -> SparkSession:
    """The frame's or the program's own session if there is one. One that starts here lasts until exit."""
    if isinstance(source, DataFrame):
        return source.sparkSession
    if url and url.startswith("sc://"):
        from pyspark.sql.connect.session import SparkSession as ConnectSession

        return ConnectSession.builder.remote(url).create()  # type: ignore[return-value]
    if active := SparkSession.getActiveSession():
        if url and url != (running := active.conf.get("spark.master", None)):
            raise InputError(f"This process already has a Spark session on {running}, and cannot start one on {url}.")
        return active
    builder = SparkSession.builder.appName("regpipe").config("spark.log.level", "ERROR")
    builder = builder.config("spark.ui.showConsoleProgress", "false")
    url = url or (f"local[{options.threads}]" if options.threads else None)
    if url is None or url.startswith("local"):
        os.environ.setdefault("PYSPARK_PYTHON", sys.executable)
        os.environ.setdefault("SPARK_LOCAL_IP", "127.0.0.1")
        builder = builder.config("spark.ui.enabled", "false")
    if options.memory_limit:
        builder = builder.config("spark.driver.memory", f"{max(512, int(options.memory_limit) >> 21)}m")
    builder = builder.master(url) if url else builder
    return (builder.enableHiveSupport() if needs_catalog else builder).getOrCreate()


def read(session: SparkSession, source: object, options: SourceOptions) -> DataFrame:
    if options.table and options.query:
        raise InputError("Give --table or --query, and not both.")
    if isinstance(source, DataFrame):
        frame = source
    elif not isinstance(source, str | Path):
        raise InputError("The spark engine's source is a Parquet path, a catalog table or a Spark DataFrame.")
    elif options.query:
        frame = session.sql(f"SELECT * FROM {subquery(options.query)}")
    elif names_a_table(source, options):
        frame = session.table(SPARK.table(options.table or str(source)))
    else:
        path = str(source) if "://" in str(source) else str(Path(source).expanduser().absolute())
        if Path(path).is_file():  # A local file, whatever the cluster's default file system, and not a pattern.
            with Path(path).open("rb") as file:
                if file.read(4) != b"PAR1":
                    raise InputError(f"The spark engine reads Parquet files, and {source} is not one.")
            path = "file://" + re.sub(r"([*?\[\]{}])", r"\\\1", path)
        frame = session.read.option("mergeSchema", not path.startswith("file:")).parquet(path)
    return frame.where(options.where) if options.where else frame
