"""The engine that runs in this process, one chunk of the source at a time.

Polars runs each chunk's SQL. DuckDB runs the sums by thousands of cells, and the queries that need all rows at
once, for which it can spill to disk.
"""

from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from itertools import chain, islice
from pathlib import Path
from threading import Lock
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np
import polars as pl
import pyarrow as pa

from regpipe.engines.answers import SelectAnswer, TotalsAnswer, answer_to
from regpipe.engines.base import NOTABLE_ROWS, Engine, RowTable, Written
from regpipe.engines.buckets import added_up
from regpipe.engines.chunk import Chunk, run
from regpipe.engines.chunk_plan import ChunkPlan
from regpipe.engines.partials import answerer
from regpipe.engines.sink import sink_parquet
from regpipe.limits import Resources
from regpipe.parallel import ordered_map
from regpipe.progress import Journal, log
from regpipe.queries.asks import Ask, Grouping, top
from regpipe.queries.dialects import POLARS
from regpipe.queries.rows import Rows
from regpipe.queries.steps import ROWS, names_in
from regpipe.sources.arrow import empty_frame
from regpipe.sources.base import Source, renamed

if TYPE_CHECKING:
    import duckdb

T = TypeVar("T")

# Each chunk costs two milliseconds whatever its size, so they are as large as flat memory allows.
CHUNK_ROWS = 245_760
_CHUNK_VALUES = 3_200_000
_STATISTICS_WIDTH = 8
_GOLDEN_RATIO = (5**0.5 - 1) / 2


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
        self._samples: dict[object, pl.DataFrame] = {}

    def _cursor(self) -> "duckdb.DuckDBPyConnection":
        from regpipe.sources.duck import connect

        with self._opening:
            self._database = self._database or connect(self.resources, self.scratch)
            return self._database.cursor()

    def _keyed_sql(self, sql: str, frame: pl.DataFrame) -> pl.DataFrame:
        with self._cursor() as cursor:
            return pl.DataFrame(cursor.register(ROWS, frame.to_arrow()).sql(sql).to_arrow_table())

    def _map(self, rows: Rows, needs: Iterable[str], work: Callable[[Chunk], T]) -> Generator[T]:
        """The result of `work` on each chunk of `rows`, in order. `needs` are the expressions that it uses."""
        plan = ChunkPlan(rows, self.source.schema([column.position for column in rows.source_columns]), needs)
        chunks = self._sample(rows) if rows.sample < 1 else self._numbered(rows)
        yield from ordered_map(lambda chunk: work(plan(chunk)), chunks, self.resources.workers)

    def _numbered(self, rows: Rows) -> Iterator[pl.DataFrame]:
        chunks, done = self.source.chunks([column.position for column in rows.source_columns], _chunk_rows(rows)), 0
        for chunk in islice(chunks, 1 if rows.head else None):
            yield chunk.hstack([pl.Series("row_number", np.arange(done + 1, done + 1 + chunk.height))])
            done += chunk.height
            self.journal.advance(done, self.source.height)

    def _sample(self, rows: Rows) -> Iterator[pl.DataFrame]:
        """Rows that are evenly spread, and in step with no period that the data may have. A small one is kept."""
        key, parts, size = (rows.sample, *rows.source_columns), list[pl.DataFrame](), 0
        if key not in self._samples:
            for chunk in self._numbered(rows):
                lot = chunk["row_number"].to_numpy() * _GOLDEN_RATIO
                parts.append(chunk[np.flatnonzero(lot - np.floor(lot) < rows.sample)])
                size += parts[-1].height * chunk.width
                if size > 2 * _CHUNK_VALUES:
                    yield from parts
                    parts = []
            if size > 2 * _CHUNK_VALUES:
                return
            self._samples[key] = pl.concat(parts)
        yield from self._samples[key].iter_slices(_chunk_rows(rows))

    def scan(self, rows: Rows, asks: Sequence[Ask[Any]]) -> list[Any]:
        answers = [answer_to(ask, rows) for ask in asks]
        answerers = [answerer(ask, rows, self._keyed_sql) for ask in asks]
        needs = (sql for each in answerers for sql in each.needs)
        work = self._map(rows, needs, lambda chunk: [each.answer(chunk) for each in answerers])
        with closing(work):
            for partials in work:
                for answer, partial in zip(answers, partials, strict=True):
                    answer.add(partial)
                if any(answer.is_complete for answer in answers):
                    break
        return [answer.result() for answer in answers]

    def queries(
        self, rows: Rows, columns: Mapping[str, str], queries: Sequence[str]
    ) -> Iterator[Iterator[pl.DataFrame]]:
        chunks = self._map(rows, columns.values(), lambda chunk: chunk.named(columns).to_arrow())
        with self._cursor() as cursor, closing(chunks):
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
                yield chain([empty_frame(reader.schema)], map(pl.DataFrame, reader))

    def query_sums(self, rows: Rows, grouping: Grouping, query: str) -> Iterator[Iterator[pl.DataFrame]]:
        log.debug("%s\n%s", grouping.sql, query)
        partials = self._map(rows, names_in(grouping.sql), lambda chunk: chunk.query(grouping.sql))
        with closing(partials):
            for part in added_up(grouping, partials, self.scratch, self.resources.workers):
                yield iter([run(query, part)])

    def write(self, table: RowTable) -> Written:
        ranking = top(list(table.columns.values()), table.notable_if, table.notable_order, NOTABLE_ROWS)
        totals, notable = TotalsAnswer(table.totals), SelectAnswer(ranking)
        summing, ranked = (answerer(ask, table.rows, self._keyed_sql) for ask in (table.totals, ranking))

        def work(chunk: Chunk) -> tuple[pl.DataFrame, Any, Any]:
            return chunk.named(table.columns), summing.answer(chunk), ranked.answer(chunk)

        def chunks() -> Generator[pl.DataFrame]:
            for chunk, sums, best in self._map(table.rows, [*summing.needs, *ranked.needs], work):
                totals.add(sums)
                notable.add(best)
                yield chunk

        with closing(chunks()) as stream:
            sink_parquet(stream, table.path)
        return Written(totals.result(), renamed(notable.result(), table.columns))

    def close(self) -> None:
        self.source.close()
        if self._database:
            self._database.close()


def _chunk_rows(rows: Rows) -> int:
    """This depends on the model alone, so that no setting changes the order of the sums."""
    width = len(rows.keep) + len(rows.keys) + (0 if rows.keys_only else len(rows.features))
    if rows.projection:
        forms, scalars = rows.projection.forms, rows.projection.scalars.values()
        width += (
            _STATISTICS_WIDTH + len(forms.outputs) + sum(len(values) > 1 for values in scalars) + 4 * len(rows.keys)
        )
    most = max(1024, _CHUNK_VALUES // width)
    return rows.head or CHUNK_ROWS // -(-CHUNK_ROWS // most)  # A whole part of it, to line up with row groups.
