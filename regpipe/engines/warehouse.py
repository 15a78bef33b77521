"""What PostgreSQL and Spark share: each ask becomes one statement over the whole table."""

from abc import abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import polars as pl

from regpipe.engines.answers import MomentsAnswer, TotalsAnswer, numbers
from regpipe.engines.base import NOTABLE_ROWS, Engine, RowTable
from regpipe.errors import InputError
from regpipe.glossary import ROW_TABLES, TABLES
from regpipe.limits import Resources
from regpipe.linear.arrays import Floats
from regpipe.names import table_name
from regpipe.progress import Journal
from regpipe.queries.asks import Ask, Grouping, Moments, Select, Sums, Totals
from regpipe.queries.dialects import number
from regpipe.queries.projection import lookup_steps
from regpipe.queries.rows import Rows, design_steps
from regpipe.queries.steps import PREVIOUS, ROWS, Step, chain, pruned, query, select_list, subquery

STREAM_ROWS = 50_000


class Warehouse(Engine):
    origin: str  # The source, as an entry of FROM.
    partition = "0"  # Splits the rows into parts that are each summed in a fixed order.

    def __init__(self, resources: Resources, journal: Journal, out_table: str | None) -> None:
        super().__init__(resources, journal)
        self.out_table = table_name(out_table, self.dialect.folds_names) if out_table else None

    @abstractmethod
    def fetch(self, sql: str) -> pl.DataFrame: ...

    @abstractmethod
    def stream(self, sql: str) -> Iterator[pl.DataFrame]:
        """At least one batch."""

    @abstractmethod
    def inline(self, frame: pl.DataFrame) -> str:
        """A small frame as an entry of FROM, aliased "lookup"."""

    def placed(self, rows: Rows, with_forms: bool = True) -> list[Step]:
        """The steps up to the statistics."""
        sample = f" WHERE {self.dialect.uniform} < {number(rows.sample)}" if rows.sample < 1 else ""
        limit = f" LIMIT {rows.head}" if rows.head else ""
        chosen = [Step("chosen", f"SELECT * FROM {PREVIOUS} AS source{sample}{limit}")] if sample or limit else []
        return [
            *chosen,
            *design_steps(rows, self.dialect),
            *lookup_steps(rows, self.dialect, self.inline, with_forms),
        ]

    def statement(self, rows: Rows, final: str, more: Sequence[Step] = ()) -> str:
        links, fence = [*self.placed(rows), *later_steps(rows), *more], self.dialect.fence
        return chain(self.origin, pruned(links, final), final, fence)

    def scan(self, rows: Rows, asks: Sequence[Ask[Any]]) -> list[Any]:
        return [self._answer(rows, ask) for ask in asks]

    def _answer(self, rows: Rows, ask: Ask[Any]) -> Any:
        if isinstance(ask, Moments):
            return self.moments(rows, ask)
        if isinstance(ask, Totals):
            return self.totals(ask, self.fetch(self.statement(rows, ask.sql())))
        assert isinstance(ask, Select)
        return self.fetch(self.statement(rows, ask.sql))

    @staticmethod
    def totals(ask: Totals, frame: pl.DataFrame) -> dict[str, Floats]:
        answer = TotalsAnswer(ask)
        answer.add((frame["slot"].cast(pl.Int64).to_numpy(), numbers(frame.drop("slot"))))
        return answer.result()

    def moments(self, rows: Rows, ask: Moments) -> Sums:
        assert rows.layout
        factors = {  # Spark sums more quickly what it knows cannot be NULL.
            name: f"COALESCE(CASE WHEN {ask.where} THEN {sql} END, 0)"
            for name, sql in ask.factors(self.dialect).items()
        }
        tallies = {f"t{index}": sql for index, sql in enumerate(ask.tallies.values())}
        chunk = self.partition if rows.layout.n_cells == 1 else "0"
        parts: list[pl.DataFrame] = []
        for sums in ask.sums(self.dialect):
            extra = "" if parts else "".join(f"SUM({name}) AS {name}, " for name in tallies)
            sql = query(
                "sums",
                "moments",
                chunk=chunk,
                sums=extra + sums,
                factors=select_list(factors | tallies),
                fence=self.dialect.fence,
            )
            parts.append(self.fetch(self.statement(rows, sql)).sort("chunk", "group_id", "cell_id"))
        frame = pl.DataFrame([*parts[0], *(column for part in parts[1:] for column in part[:, 3:])])
        answer, placed = MomentsAnswer(ask, rows), frame.drop_nulls("cell_id")
        np.add.at(answer.packed, placed["cell_id"].to_numpy(), numbers(placed[:, 3 + len(tallies) :]))
        if tallies:
            np.add.at(answer.tallies.sums, frame["group_id"].to_numpy(), numbers(frame[list(tallies)]))
        return answer.result()

    def queries(
        self, rows: Rows, columns: Mapping[str, str], queries: Sequence[str]
    ) -> Iterator[Iterator[pl.DataFrame]]:
        return (self.stream(self.statement(rows, sql, [selecting(columns)])) for sql in queries)

    def query_sums(self, rows: Rows, grouping: Grouping, query: str) -> Iterator[Iterator[pl.DataFrame]]:
        yield self.stream(self.statement(rows, query, [Step("summed", grouping.sql.replace(ROWS, PREVIOUS))]))

    def target(self, table: str) -> list[str]:
        """The name of a table of the result, in parts."""
        assert self.out_table
        *schema, name = self.out_table
        return [*schema, name if table in ROW_TABLES else f"{name}_{table}"]

    def quoted(self, parts: Sequence[str]) -> str:
        return ".".join(map(self.dialect.quote, parts))

    @property
    def all_targets(self) -> list[list[str]]:
        return [self.target(table) for table in TABLES if table != "predictions"]

    @property
    def mark(self) -> str:
        """The comment by which regpipe knows a table for its own."""
        assert self.out_table
        return f"Written by regpipe for --out-table {self.out_table[-1]}. Each run replaces the rows."

    def not_ours(self, parts: Sequence[str], is_source: bool) -> InputError:
        reason = "is read by this run" if is_source else "was not created by regpipe for this --out-table"
        return InputError(f"{'.'.join(parts)} {reason}, so it will not be replaced. Choose another --out-table.")

    def table_names(self, row_table: str | None, others: Iterable[str]) -> dict[str, str]:
        names = [*filter(None, [row_table]), *others] if self.out_table else []
        return {name: ".".join(map(self._as_typed, self.target(name))) for name in names}

    def _as_typed(self, part: str) -> str:
        return part if part.isidentifier() and part == part.lower() else self.dialect.quote(part)

    def notable_sql(self, table: RowTable, origin: str) -> str:
        return f"SELECT * FROM {origin} WHERE {table.notable_if} ORDER BY {table.notable_order} LIMIT {NOTABLE_ROWS}"

    def output_list(self, table: RowTable) -> str:
        return select_list({self.dialect.quote(name): column for name, column in table.columns.items()})

    def check(self, sql: str, tables: Mapping[str, str], limit: int) -> pl.DataFrame:
        names = ", ".join(f"{name} AS (SELECT * FROM {self.dialect.table(table)})" for name, table in tables.items())
        return self.fetch(f"WITH {names} SELECT * FROM {subquery(sql)} AS offending LIMIT {limit}")


def later_steps(rows: Rows) -> list[Step]:
    return [
        *rows.statistics,
        *([Step("only_some", f"SELECT * FROM {PREVIOUS} WHERE {rows.only}")] if rows.only else []),
    ]


def selecting(columns: Mapping[str, str]) -> Step:
    return Step("selected", f"SELECT {select_list(columns)} FROM {PREVIOUS}")


def with_totals(table: RowTable) -> tuple[Step, Totals]:
    """A step with only the row table's columns and the terms of its totals, and those totals in its terms."""
    terms = {f"term{index}": sql for index, sql in enumerate(table.totals.values.values())}
    step = selecting({name: name for name in table.columns.values()} | terms | {"total_key": table.totals.key})
    return step, Totals(dict(zip(table.totals.values, terms, strict=True)), table.totals.size, "total_key")


def filtered(origin: str, where: str | None) -> str:
    return f"(SELECT * FROM {origin} AS source WHERE {subquery(where)})" if where else origin
