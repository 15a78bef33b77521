"""The engine for Spark. Narrow models run as SQL, and wide ones through the numpy kernel on the executors."""

import uuid
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, suppress
from itertools import islice

import numpy as np
import polars as pl
import pyarrow as pa
from pyspark import cloudpickle
from pyspark.sql import DataFrame
from pyspark.sql import types as T

from regpipe.design.schema import Column
from regpipe.engines import spark_tasks
from regpipe.engines.answers import MomentsAnswer
from regpipe.engines.base import RowTable, Written
from regpipe.engines.spark_session import kind_of, names_a_table, read, reporting, session_for
from regpipe.engines.warehouse import STREAM_ROWS, Warehouse, later_steps, selecting, with_totals
from regpipe.errors import RegpipeError
from regpipe.linear import kernel
from regpipe.progress import Journal, log
from regpipe.queries.asks import ONE, Moments, Sums
from regpipe.queries.dialects import SPARK
from regpipe.queries.rows import Rows
from regpipe.queries.steps import ROWS, Step, chain, select_list
from regpipe.sources.base import Reading

for _module in (kernel, spark_tasks):
    cloudpickle.register_pickle_by_value(_module)  # type: ignore[no-untyped-call]

_LARGEST_SQL_PROJECTION = 400  # Numbers. Past some such size, Spark silently stops generating code.
_SETTINGS = {
    "spark.sql.variable.substitute": "false",  # Or ${name} in a column's name would be replaced.
    "spark.sql.constraintPropagation.enabled": "false",  # Its cost explodes with the number of aliases.
    "spark.sql.codegen.hugeMethodLimit": "8000",  # Java never compiles a longer method, and interprets it instead.
}


class Spark(Warehouse):
    name = "spark"
    dialect = SPARK
    partition = "spark_partition_id()"

    def __init__(
        self, source: object, url: str | None, reading: Reading, journal: Journal, out_table: str | None
    ) -> None:
        super().__init__(reading.resources, journal, out_table)
        options = reading.options
        self.cleanup, self.staged = ExitStack(), dict[str, str]()
        try:
            with reporting():
                self.session = session_for(source, url, options, bool(out_table) or names_a_table(source, options))
                if url and url.startswith("sc://") and not isinstance(source, DataFrame):
                    self.cleanup.callback(self.session.stop)
                for name, value in _SETTINGS.items():
                    self.cleanup.callback(self.session.conf.set, name, self.session.conf.get(name))  # type: ignore[arg-type]
                    self.session.conf.set(name, value)
                frame = read(self.session, source, options)
                self.columns = [Column(f.name, kind_of(f.dataType), index) for index, f in enumerate(frame.schema)]
                self.origin = self._view(frame)
                if self.out_table:
                    self._claim(frame)
        except BaseException:
            self.close()
            raise

    def _claim(self, source: DataFrame) -> None:
        catalog = self.session.catalog
        for parts in self.all_targets:
            if catalog.tableExists(table := self.quoted(parts)):
                is_source = not set(source.inputFiles()).isdisjoint(self.session.table(table).inputFiles())
                if is_source or catalog.getTable(table).description != self.mark:
                    raise self.not_ours(parts, is_source)

    def _view(self, frame: DataFrame) -> str:
        name = f"regpipe_{uuid.uuid4().hex}"
        frame.createTempView(name)
        self.cleanup.callback(self.session.catalog.dropTempView, name)
        return name

    def _sql(self, sql: str) -> DataFrame:
        log.debug("%s", sql)
        return self.session.sql(sql)

    def fetch(self, sql: str) -> pl.DataFrame:
        with reporting():
            return pl.DataFrame(self._sql(sql).toArrow())

    def stream(self, sql: str) -> Iterator[pl.DataFrame]:
        with reporting():
            result = self._sql(sql)
            empty = pl.DataFrame(result.limit(0).toArrow())
            yield empty
            rows = result.toLocalIterator()
            while batch := list(islice(rows, STREAM_ROWS)):
                yield pl.DataFrame(list(map(tuple, batch)), empty.schema, orient="row")

    def _distributed(self, frame: pl.DataFrame) -> DataFrame:
        table = frame.to_arrow(compat_level=pl.CompatLevel.oldest())
        plain = {pa.large_string(): pa.string(), pa.large_binary(): pa.binary()}
        types = [
            pa.list_(pa.float64()) if pa.types.is_fixed_size_list(t) else plain.get(t, t) for t in table.schema.types
        ]
        return self.session.createDataFrame(table.cast(pa.schema(zip(frame.columns, types, strict=True))))

    def inline(self, frame: pl.DataFrame) -> str:
        with reporting():
            return f"{self._view(self._distributed(frame).hint('broadcast'))} AS lookup"

    def statement(self, rows: Rows, final: str, more: Sequence[Step] = ()) -> str:
        if not rows.projection or rows.projection.forms.matrices.size <= _LARGEST_SQL_PROJECTION:
            return super().statement(rows, final, more)
        forms = rows.projection.forms
        with reporting():
            placed = self._sql(chain(self.origin, self.placed(rows, with_forms=False), f"SELECT * FROM {ROWS}"))
            placed = placed.drop(*map(rows.design.number, rows.numbers))
            schema = T.StructType([*placed.schema, *(T.StructField(o.name, T.DoubleType()) for o in forms.outputs)])
            projected = placed.mapInArrow(spark_tasks.projecting(forms, rows.feature_names), schema)
            return chain(self._view(projected), [*later_steps(rows), *more], final)

    def moments(self, rows: Rows, ask: Moments) -> Sums:
        if ask.is_narrow:
            return super().moments(rows, ask)
        assert rows.layout
        # The columns go as they are, since numpy shifts and weights them far quicker than Spark does a wide row.
        # Spark hands over one array in half the time that it takes for as many columns.
        columns = {"entries": f"array({', '.join(sql for sql in ask.columns if sql != ONE)})"}
        columns |= {"root": ask.root_weight} if ask.root_weight else {}
        tallies = {f"t{index}": sql for index, sql in enumerate(ask.tallies.values())}
        own = {"chunk": self.partition, "group_id": "group_id", "cell_id": "cell_id"}
        own["counts"] = f"COALESCE(({ask.where}) AND cell_id IS NOT NULL, FALSE)"
        sql = f"SELECT {select_list(own | columns | tallies)} FROM {ROWS} WHERE group_id IS NOT NULL"
        task = spark_tasks.summing(
            [sql == ONE for sql in ask.columns], ask.shift, rows.layout.n_cells, list(tallies), rows.layout.n_groups
        )
        answer = MomentsAnswer(ask, rows)
        with reporting():
            sums = self._sql(self.statement(rows, sql)).mapInArrow(task, "chunk int, products binary, totals binary")
            for part in sorted(sums.collect()):
                answer.packed += np.frombuffer(part.products).reshape(answer.packed.shape)
                answer.tallies.sums += np.frombuffer(part.totals).reshape(answer.tallies.sums.shape)
        return answer.result()

    def queries(
        self, rows: Rows, columns: Mapping[str, str], queries: Sequence[str]
    ) -> Iterator[Iterator[pl.DataFrame]]:
        if len(queries) == 1:
            return super().queries(rows, columns, queries)
        view = self._view(self._kept(rows, selecting(columns)))
        return (self.stream(chain(view, [], sql)) for sql in queries)

    def _kept(self, rows: Rows, last: Step) -> DataFrame:
        """The rows, worked out once and kept on the executors."""
        with reporting():
            return self._sql(self.statement(rows, f"SELECT * FROM {ROWS}", [last])).localCheckpoint()

    def write(self, table: RowTable) -> Written:
        step, totals = with_totals(table)
        with reporting():
            rows = self._kept(table.rows, step)  # So the rows which are verified are the rows which are written.
            view = self._view(rows)
            sums = self.totals(totals, self.fetch(chain(view, [], totals.sql())))
            output = self._sql(f"SELECT {self.output_list(table)} FROM {view}")
            if self.out_table:
                self._stage(table.path.stem, output, table.comments)
            else:
                output.write.option("compression", "snappy").parquet(f"file://{table.path.absolute()}")
                _refuse_lost_files(table, rows.count())
            return Written(sums, self.fetch(self.notable_sql(table, self._view(output))))

    def _spare_name(self, parts: Sequence[str]) -> str:
        name = self.quoted([*parts[:-1], f"{parts[-1]}_regpipe_{uuid.uuid4().hex[:8]}"])
        self.cleanup.callback(self._sql, f"DROP TABLE IF EXISTS {name}")
        return name

    def _stage(self, table: str, frame: DataFrame, comments: Mapping[str, str]) -> None:
        name = self.staged[self.quoted(self.target(table))] = self._spare_name(self.target(table))
        columns = (
            frame[SPARK.quote(c)].alias(c, metadata={"comment": comments[c]} if c in comments else {})
            for c in frame.columns
        )
        view = self._view(frame.select(*columns))
        provider = self.session.conf.get("spark.sql.sources.default")
        self._sql(f"CREATE TABLE {name} USING {provider} COMMENT {SPARK.string(self.mark)} AS SELECT * FROM {view}")

    def publish(self, tables: Mapping[str, pl.DataFrame], comments: Mapping[str, Mapping[str, str]]) -> None:
        """A catalog has no transactions. All tables are written under other names, and then only renamed."""
        if not self.out_table:
            return
        with reporting():
            for name, frame in tables.items():
                self._stage(name, self._distributed(frame), comments[name])
            with ExitStack() as undo:
                for parts in self.all_targets:
                    target = self.quoted(parts)
                    moves = [(target, self._spare_name(parts))] if self.session.catalog.tableExists(target) else []
                    for old, new in moves + ([(self.staged[target], target)] if target in self.staged else []):
                        self._sql(f"ALTER TABLE {old} RENAME TO {new}")
                        undo.callback(self._sql, f"ALTER TABLE {new} RENAME TO {old}")
                undo.pop_all()

    def close(self) -> None:
        with (
            suppress(RegpipeError),
            reporting(),
        ):  # If the cluster is gone, the first error is the one to report.
            self.cleanup.close()


def _refuse_lost_files(table: RowTable, expected: int) -> None:
    files = sorted(table.path.glob("*.parquet"))
    if not files or pl.scan_parquet(files, glob=False).select(pl.len()).collect().item() != expected:
        raise RegpipeError(
            "The executors' files did not arrive in --out. Put it on a shared file system, or use --out-table."
        )
