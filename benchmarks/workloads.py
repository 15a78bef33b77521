"""Seeded inputs, each with the job to run on it, as regpipe and as the peers are told it."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import polars as pl
import pyarrow.parquet as pq

BLOCK_ROWS = 1_000_000
ROW_GROUP = 122_880


@dataclass(frozen=True)
class Workload:
    rows: int
    predictors: int
    levels: dict[str, int] = field(default_factory=dict)  # Factors, and the group "g".
    change: Callable[[pl.DataFrame], pl.DataFrame] = lambda frame: frame
    terms: dict[str, str] = field(default_factory=dict)  # Further terms, and the same in SQL.
    options: dict[str, object] = field(default_factory=dict)
    suffix: str = ".parquet"
    files: int = 1

    @property
    def numbers(self):
        return [f"x{index}" for index in range(self.predictors)]

    @property
    def factors(self):
        return [name for name in self.levels if name != "g"]

    @property
    def formula(self):
        return "y ~ " + " + ".join([*self.numbers, *self.terms, *self.factors])

    @property
    def spec(self):
        groups = {"by": "g"} if "g" in self.levels else {}
        return {
            "numbers": [*self.numbers, *self.terms.values()],
            "factors": self.factors,
            "keep": ["id"],
            **groups,
            **self.options,
        }

    @property
    def arguments(self):
        given = {name: self.spec[name] for name in ("keep", "by", "weights") if name in self.spec}
        return [
            part
            for name, value in given.items()
            for part in (f"--{name}", value if isinstance(value, str) else ",".join(value))
        ]

    def block(self, start, rows):
        random = np.random.default_rng(start)
        x = random.normal(size=(self.predictors, rows)) + np.arange(self.predictors)[:, None] % 3
        index = np.arange(start, start + rows)
        columns = {
            "id": index,
            **dict(zip(self.numbers, x, strict=True)),
            "y": x.sum(axis=0) + random.normal(size=rows),
        }
        for name, count in self.levels.items():
            level = pl.Series(random.permutation(index % count))
            columns[name] = level if name == "g" else "level " + level.cast(pl.String)
        return self.change(pl.DataFrame(columns))

    def write(self, folder):
        """The source's path. The rows are made a block at a time, so that any number fits in memory."""
        path = folder / f"data{self.suffix}"
        if self.suffix == ".csv":
            self.block(0, self.rows).write_csv(path)
        elif self.files > 1:
            path.mkdir()
            for index, part in enumerate(self.block(0, self.rows).iter_slices(self.rows // self.files)):
                part.write_parquet(path / f"{index:05}.parquet", compression="snappy")
        else:
            tables = (
                self.block(start, min(BLOCK_ROWS, self.rows - start)).to_arrow(compat_level=pl.CompatLevel.oldest())
                for start in range(0, self.rows, BLOCK_ROWS)
            )
            first = next(tables)
            with pq.ParquetWriter(path, first.schema, use_dictionary=list(self.levels), compression="snappy") as writer:
                writer.write_table(first, ROW_GROUP)
                for table in tables:
                    writer.write_table(table, ROW_GROUP)
        return path


def _with(*columns, **named):
    return lambda frame: frame.with_columns(*columns, **named)


_X, _ID = pl.col("^x.*$"), pl.col("id")
MILLION = 1_000_000
MAIN = {
    "tall": Workload(10 * MILLION, 10),
    "wide": Workload(MILLION, 100),
    "groups": Workload(5 * MILLION, 5, {"g": 10_000}),
    "factor": Workload(2 * MILLION, 5, {"f": 200}),
    "small": Workload(100, 3, suffix=".csv"),
}
SHAPES = {
    "integers and decimals": Workload(
        5 * MILLION,
        8,
        change=_with((pl.col("^x[0-3]$") * 99).cast(pl.Int32), pl.col("^x[4-7]$").cast(pl.Decimal(12, 3))),
    ),
    "5% missing": Workload(5 * MILLION, 8, change=_with(x3=pl.when(_ID.hash() % 20 > 0).then("x3"))),
    "kept text": Workload(
        5 * MILLION,
        8,
        change=_with(name=pl.format("customer number {}", _ID), city=pl.format("city {}", _ID % 300)),
        options={"keep": ["id", "name", "city"]},
    ),
    "transforms, interactions": Workload(
        5 * MILLION,
        6,
        terms={
            "log(abs(x0))": "LN(ABS(x0))",
            "I(x1^2)": "x1 * x1",
            "x2:x3": "x2 * x3",
            "sqrt(abs(x4)):x5": "SQRT(ABS(x4)) * x5",
        },
    ),
    "weights": Workload(5 * MILLION, 8, change=_with(w=1 + _ID % 7 / 3), options={"weights": "w"}),
    "30 predictors": Workload(3 * MILLION, 30),
    "500 predictors": Workload(200_000, 500),
    "five crossed factors": Workload(2 * MILLION, 3, {"a": 40, "b": 25, "c": 12, "d": 7, "e": 4}),
    "2,000 levels": Workload(200_000, 3, {"f": 2000}),
    "500,000 groups": Workload(5 * MILLION, 2, {"g": 500_000}),
    "groups with factors": Workload(3 * MILLION, 3, {"g": 2000, "f": 6, "k": 3}),
    "needs refining": Workload(
        5 * MILLION, 8, change=_with(x1=pl.col("x0") + 1e-5 * pl.col("x1")), options={"qr": True}
    ),
    "an aliased column": Workload(5 * MILLION, 8, change=_with(x7=pl.col("x0") + pl.col("x1")), options={"qr": True}),
    "1,000 small files": Workload(2 * MILLION, 8, files=1000),
    "CSV": Workload(3 * MILLION, 8, suffix=".csv"),
    "50,000 rows": Workload(50_000, 8, {"f": 5}),
}
