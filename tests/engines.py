"""One way to put data on each engine, run regpipe there, and get the rows back in order."""

import itertools
import uuid
from dataclasses import dataclass
from pathlib import Path

import duckdb
import polars as pl

import regpipe
from tests.support import read_table

ORDER = "test_order"
QUOTE = '"'


@dataclass
class Run:
    result: regpipe.Result
    rows: pl.DataFrame | None

    def __getattr__(self, name):
        return getattr(self.result, name)


class Harness:
    def __init__(self, folder):
        self.folder, self.counter = folder, itertools.count()

    def name(self):
        return f"t{next(self.counter)}"

    def fit(self, data, formula, **options):
        return self._run(lambda **given: regpipe.fit(formula=formula, **given), "diagnostics", data, options)

    def score(self, model, data, **options):
        return self._run(lambda **given: regpipe.score(model.path, **given), "predictions", data, options)

    def _run(self, job, table, data, options):
        result = job(**{"out": self.folder / self.name(), **self.source(data), **options})
        return Run(result, None if options.get("no_rows") else in_order(self.rows(result, table)))

    def rows(self, result, table):
        return result.table(table).collect()


def ordered(data):
    return (read_table(data) if isinstance(data, Path) else data).with_row_index(ORDER).cast({ORDER: pl.Int64})


def in_order(rows):
    key = next((name for name in (ORDER, "row_number") if name in rows), None)
    return (rows.sort(key) if key else rows).drop(ORDER, strict=False)


class EmbeddedHarness(Harness):
    dialect = "duckdb"

    def source(self, data):
        return {"source": data}

    def exported(self, model, data, **options):
        with duckdb.connect() as connection:
            connection.register("new rows", ordered(data).to_arrow())
            return in_order(connection.sql(model.sql("new rows", "duckdb", **options)).pl())


class PostgresHarness(Harness):
    """Rows go to a table of the database, so that PostgreSQL itself computes them."""

    dialect = "postgres"

    def __init__(self, url, folder):
        import psycopg

        super().__init__(folder)
        self.url, self.schema = url, f"s{uuid.uuid4().hex[:8]}"
        self.connection = psycopg.connect(url, autocommit=True)
        self.connection.execute(f"CREATE SCHEMA {self.schema}")

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.connection.close()

    def name(self):
        return f"{self.schema}.{super().name()}"

    def execute(self, sql):
        return self.connection.execute(sql.encode())

    def read(self, sql):
        cursor = self.execute(sql)
        return pl.DataFrame(
            cursor.fetchall(), [c.name for c in cursor.description], orient="row", infer_schema_length=None
        )

    def load(self, data):
        frame, table = ordered(data), self.name()
        types = {
            pl.Float64: "float8",
            pl.Float32: "real",
            pl.Int64: "bigint",
            pl.Int32: "integer",
            pl.Boolean: "boolean",
            pl.Date: "date",
        }
        types |= {pl.Datetime("us"): "timestamp", pl.Datetime("us", "UTC"): "timestamptz"}
        columns = (
            f'"{name.replace(QUOTE, QUOTE * 2)}" {types.get(dtype, "text")}' for name, dtype in frame.schema.items()
        )
        self.execute(f"CREATE TABLE {table} ({', '.join(columns)})")
        with self.connection.cursor().copy(f"COPY {table} FROM STDIN (FORMAT csv)") as copy:
            copy.write(frame.write_csv(include_header=False))
        return table

    def source(self, data):
        return {
            "source": self.url,
            "table": data if isinstance(data, str) else self.load(data),
            "out_table": self.name(),
        }

    def rows(self, result, table):
        where = result.run["warehouse_tables"].get(table)
        return self.read(f"SELECT * FROM {where}") if where else super().rows(result, table)

    def exported(self, model, data, **options):
        return in_order(self.read(model.sql(self.load(data), "postgres", **options)))


class SparkHarness(Harness):
    dialect = "spark"

    def __init__(self, session, folder):
        super().__init__(folder)
        self.session = session

    def load(self, data):
        path = self.folder / f"{self.name()}.parquet"
        ordered(data).write_parquet(path)
        return path

    def source(self, data):
        return {"source": self.load(data), "engine": "spark"}

    def rows(self, result, table):
        where = result.run["warehouse_tables"].get(table)
        return pl.DataFrame(self.session.table(where).toArrow()) if where else super().rows(result, table)

    def exported(self, model, data, **options):
        self.session.read.parquet(str(self.load(data))).createOrReplaceTempView("new_rows")
        return in_order(pl.DataFrame(self.session.sql(model.sql("new_rows", "spark", **options)).toArrow()))
