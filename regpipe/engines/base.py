"""The operations that the fit's sequence calls."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import polars as pl

from regpipe.design.schema import Column
from regpipe.errors import InputError
from regpipe.limits import Resources
from regpipe.linear.arrays import Floats
from regpipe.progress import Journal
from regpipe.queries.asks import Ask, Grouping, Totals
from regpipe.queries.dialects import Dialect
from regpipe.queries.rows import Rows
from regpipe.sources.base import Doubt

T = TypeVar("T")
NOTABLE_ROWS = 5


@dataclass(frozen=True)
class RowTable:
    """A table with a row for each of the source's, and what to find out while writing it."""

    rows: Rows
    columns: Mapping[str, str]  # By the name that users see: the name in `rows`.
    comments: Mapping[str, str]
    path: Path
    totals: Totals
    notable_if: str  # These two use only columns that have the same name in the table as in `rows`.
    notable_order: str


@dataclass(frozen=True)
class Written:
    totals: dict[str, Floats]
    notable: pl.DataFrame


class Engine(ABC):
    name: str
    dialect: Dialect
    columns: Sequence[Column]
    numbers_rows = False  # Whether the source has an order, and the rows a row_number.

    def __init__(self, resources: Resources, journal: Journal) -> None:
        self.resources, self.journal = resources, journal
        self.doubts: Mapping[str, Doubt] = {}

    @abstractmethod
    def scan(self, rows: Rows, asks: Sequence[Ask[Any]]) -> list[Any]:
        """Answer all the asks, in one pass if that is cheaper."""

    def ask(self, rows: Rows, ask: Ask[T]) -> T:
        answer: T = self.scan(rows, [ask])[0]
        return answer

    @abstractmethod
    def queries(
        self, rows: Rows, columns: Mapping[str, str], queries: Sequence[str]
    ) -> Iterator[Iterator[pl.DataFrame]]:
        """The results, in batches, of queries that must see all of the rows at once. They may use `columns`."""

    def query(self, rows: Rows, columns: Mapping[str, str], *queries: str) -> list[pl.DataFrame]:
        return [pl.concat(batches, how="vertical_relaxed") for batches in self.queries(rows, columns, queries)]

    @abstractmethod
    def query_sums(self, rows: Rows, grouping: Grouping, query: str) -> Iterator[Iterator[pl.DataFrame]]:
        """A query's result, in batches, on each part of the grouping's sums. No two parts share a key."""

    @abstractmethod
    def write(self, table: RowTable) -> Written:
        """Write the row table where no reader sees it yet."""

    def table_names(self, row_table: str | None, others: Iterable[str]) -> dict[str, str]:
        """Where in the warehouse each table of the result is."""
        return {}

    def publish(self, tables: Mapping[str, pl.DataFrame], comments: Mapping[str, Mapping[str, str]]) -> None:  # noqa: B027
        """Make what went to the warehouse visible, with these tables beside it."""

    def check(self, sql: str, tables: Mapping[str, str], limit: int) -> pl.DataFrame:
        """The first rows of a user's query, in which bare names stand for these tables of the warehouse."""
        raise InputError("This result has no tables in a warehouse.")

    @abstractmethod
    def close(self) -> None:
        """Let go of the connection, and undo whatever was not published."""
