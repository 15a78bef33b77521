"""The engine that runs in this process, one chunk of the source at a time.

Polars runs each chunk's SQL. DuckDB runs the sums by cell, and the queries that need all rows at once, for
which it can spill to disk.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing
from itertools import chain, islice
from pathlib import Path
from threading import Lock
from typing import TYPE_CHECKING, Any, TypeVar

import polars as pl
import pyarrow as pa

from regpipe.engines.answers import SelectAnswer, TotalsAnswer, answer_to, run
from regpipe.engines.base import NOTABLE_ROWS, Engine, RowTable, Written
from regpipe.engines.chunks import ChunkPlan, partial_answer
from regpipe.engines.sink import sink_parquet
from regpipe.limits import Resources
from regpipe.parallel import blas_threads, ordered_map
from regpipe.progress import Journal, log
from regpipe.queries.asks import Ask, top
from regpipe.queries.dialects import POLARS
from regpipe.queries.rows import Rows
from regpipe.queries.steps import ROWS, select_list
from regpipe.sources.base import Source, renamed

if TYPE_CHECKING:
    import duckdb

T = TypeVar("T")

CHUNK_ROWS = 122_880
_CHUNK_VALUES = 2_500_000


class Embedded(Engine):
    name = "duckdb"
    dialect = POLARS
    numbers_rows = True

    def __init__(self, source: Source, scratch: Path, resources: Resources, journal: Journal) -> None:
        super().__init__(resources, journal)
        self.source, self.scratch = source, scratch
        self.columns, self.doubts = source.columns, source.doubts
        self._database: duckdb.DuckDBPyConnection | None = None
        self._opening = Lock()

    def _cursor(self) -> "duckdb.DuckDBPyConnection":
        from regpipe.sources.duck import connect

        with self._opening:
            self._database = self._database or connect(self.resources, self.scratch)
            return self._database.cursor()

    def _keyed_sql(self, sql: str, frame: pl.DataFrame) -> pl.DataFrame:
        with self._cursor() as cursor:
            return cursor.register(ROWS, frame.to_arrow()).sql(sql).pl()

    def _map(self, rows: Rows, work: Callable[[pl.DataFrame], T]) -> Iterator[T]:
        """The result of `work` on each chunk of `rows`, in order."""
        plan = ChunkPlan(rows)
        for sql in filter(None, (plan.design_sql, plan.statistics_sql)):
            log.debug("%s", sql)
        # The size depends on the model alone, so that no setting changes the order of the sums.
        width = (
            len(rows.features)
            + len(rows.keep)
            + (len(rows.projection.forms.outputs) if rows.projection else 0)
        )
        size = rows.head or min(CHUNK_ROWS, max(1024, _CHUNK_VALUES // (1 if rows.keys_only else width)))
        positions = [column.position for column in rows.source_columns]

        def numbered() -> Iterator[tuple[int, pl.DataFrame]]:
            start = 0
            for chunk in islice(self.source.chunks(positions, size), 1 if rows.head else None):
                yield start, chunk
                start += chunk.height
                self.journal.advance(start, self.source.height)

        with blas_threads(1):
            yield from ordered_map(lambda item: work(plan(*item)), numbered(), self.resources.workers)

    def scan(self, rows: Rows, asks: Sequence[Ask[Any]]) -> list[Any]:
        answers = [answer_to(ask, rows) for ask in asks]
        work = self._map(
            rows, lambda frame: [partial_answer(ask, rows, frame, self._keyed_sql) for ask in asks]
        )
        with closing(work):  # type: ignore[type-var]
            for partials in work:
                for answer, partial in zip(answers, partials, strict=True):
                    answer.add(partial)
                if any(answer.is_complete for answer in answers):
                    break
        return [answer.result() for answer in answers]

    def queries(
        self, rows: Rows, columns: Mapping[str, str], queries: Sequence[str]
    ) -> Iterator[Iterator[pl.DataFrame]]:
        sql = f"SELECT {select_list(columns)} FROM {ROWS}"
        chunks = self._map(rows, lambda frame: run(sql, frame).to_arrow())
        with self._cursor() as cursor, closing(chunks):  # type: ignore[type-var]
            first = next(chunks)
            batches = (batch for chunk in chain([first], chunks) for batch in chunk.to_batches())
            stream = pa.RecordBatchReader.from_batches(first.schema, batches)
            if len(queries) == 1:
                cursor.register(ROWS, stream)
            else:
                cursor.register("chunks", stream).execute(f"CREATE TEMP TABLE {ROWS} AS FROM chunks")
            for query in queries:
                log.debug("%s", query)
                reader = cursor.sql(query).to_arrow_reader(CHUNK_ROWS)
                yield map(pl.DataFrame, chain([reader.schema.empty_table()], reader))

    def write(self, table: RowTable) -> Written:
        ranking = top(list(table.columns.values()), table.notable_if, table.notable_order, NOTABLE_ROWS)
        totals, notable = TotalsAnswer(table.totals), SelectAnswer(ranking)

        def work(frame: pl.DataFrame) -> tuple[pl.DataFrame, Any, Any]:
            sums, best = (
                partial_answer(ask, table.rows, frame, self._keyed_sql) for ask in (table.totals, ranking)
            )
            return renamed(frame[list(table.columns.values())], table.columns), sums, best

        def chunks() -> Iterator[pl.DataFrame]:
            for chunk, sums, best in self._map(table.rows, work):
                totals.add(sums)
                notable.add(best)
                yield chunk

        with closing(chunks()) as stream:  # type: ignore[type-var]
            sink_parquet(stream, table.path)
        return Written(totals.result(), renamed(notable.result(), table.columns))

    def close(self) -> None:
        self.source.close()
        if self._database:
            self._database.close()
