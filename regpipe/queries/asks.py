"""What a pass can ask of its rows. Each answer is small, and adds up over chunks."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Generic, TypeVar

import polars as pl

from regpipe.linear.arrays import Floats
from regpipe.queries.dialects import Dialect, number
from regpipe.queries.steps import ROWS, query, select_list

T_co = TypeVar("T_co", covariant=True)

ONE = "1"
WIDEST_FOR_SQL = 18  # The cost of SQL sums grows with the square of the columns. Past this many, BLAS sums.


class Ask(Generic[T_co]):
    """A question whose answer has the type T_co."""


@dataclass(frozen=True)
class Totals(Ask[dict[str, Floats]]):
    """Sums of expressions, for each value of a key that counts from 0. NULL adds nothing."""

    values: Mapping[str, str]
    size: int
    key: str = "group_id"
    where: str = "TRUE"

    def sums(self) -> str:
        return select_list({f"total{index}": f"SUM({sql})" for index, sql in enumerate(self.values.values())})

    def sql(self) -> str:
        return query("sums", "totals", key=self.key, sums=self.sums(), condition=self.where)


def count(condition: str) -> str:
    return f"CAST({condition} AS INTEGER)"


def counted(sql: str) -> str | None:
    """The condition, if `count` made the expression."""
    match = re.fullmatch(r"CAST\((.*) AS INTEGER\)", sql)
    return match[1] if match else None


@dataclass(frozen=True)
class Sums:
    products: Floats  # By cell, column and column.
    tallies: dict[str, Floats]  # By group.


@dataclass(frozen=True)
class Moments(Ask[Sums]):
    """Weighted sums of the products of all pairs of columns, by cell, and a few totals over all rows."""

    columns: Sequence[str]
    where: str = "usable"
    root_weight: str | None = None
    tallies: Mapping[str, str] = field(default_factory=dict)
    shift: Floats | None = None  # To take from each column.

    @property
    def is_narrow(self) -> bool:
        return len(self.columns) <= WIDEST_FOR_SQL

    @cached_property
    def pairs(self) -> list[tuple[int, int]]:
        """In the order of numpy's triu_indices."""
        return [(i, j) for i in range(len(self.columns)) for j in range(i, len(self.columns))]

    def factors(self, dialect: Dialect) -> dict[str, str]:
        """The shifted columns times the square root of the weight."""
        shift = [0] * len(self.columns) if self.shift is None else self.shift
        shifted = (f"{sql} - {number(by)}" if by else sql for sql, by in zip(self.columns, shift, strict=True))
        scaled = (f"({sql}) * {self.root_weight}" if self.root_weight else sql for sql in shifted)
        return {f"m{i}": dialect.constant(1) if sql == ONE else dialect.flush(sql) for i, sql in enumerate(scaled)}

    @property
    def products(self) -> dict[str, str]:
        """The sums of the products of `factors`."""
        is_one = self.columns[0] == ONE and not self.root_weight
        return {f"p{i}_{j}": f"SUM(m{j})" if is_one and not i else f"SUM(m{i} * m{j})" for i, j in self.pairs}

    def sums(self, dialect: Dialect) -> Iterator[str]:
        """The same as select lists, each short enough for the engine."""
        entries = [f"{sql} AS {name}" for name, sql in self.products.items()]
        for start in range(0, len(entries), dialect.most_columns):
            yield ", ".join(entries[start : start + dialect.most_columns])


@dataclass(frozen=True)
class Select(Ask[pl.DataFrame]):
    """A query that may run on each chunk, if `merge` then runs on the chunks' results."""

    sql: str
    merge: str
    enough: int | None = None  # The whole pass may stop once the answer has this many rows.
    where: str = "TRUE"  # The query's own condition, if it gives nothing for a chunk with no such rows.


@dataclass(frozen=True)
class Tally(Select):
    keys: Sequence[str] = ()


@dataclass(frozen=True)
class Grouping:
    """Sums by keys that may have nearly as many values as there are rows. Rows are also kept apart by cell."""

    keys: Sequence[str]
    terms: Mapping[str, str]
    where: str

    @property
    def all_keys(self) -> list[str]:
        return [*self.keys, "cell_id"]

    @property
    def sql(self) -> str:
        return self._summing(self.terms, self.where)

    @property
    def merge(self) -> str:
        return self._summing({name: name for name in self.terms}, "TRUE")

    def _summing(self, terms: Mapping[str, str], where: str) -> str:
        sums = select_list({name: f"SUM({sql})" for name, sql in terms.items()})
        return query("sums", "keyed", keys=", ".join(self.all_keys), sums=sums, condition=where)


def top(columns: Sequence[str], where: str, order: str, limit: int) -> Select:
    """The rows that rank first. `order` may use only the columns selected."""
    ending = f"ORDER BY {order} LIMIT {limit}"
    return Select(
        f"SELECT {', '.join(columns)} FROM {ROWS} WHERE {where} {ending}", f"SELECT * FROM {ROWS} {ending}", where=where
    )


def tally(keys: Sequence[str], most: int, where: str = "TRUE") -> Tally:
    """The distinct keys and their row counts. More than `most` rows in the answer mean that it was cut short."""
    names = ", ".join(dict.fromkeys(keys))
    sql, merge = (
        f"SELECT {names}, CAST({total} AS BIGINT) AS n FROM {ROWS} WHERE {condition} GROUP BY {names} LIMIT {most + 1}"
        for total, condition in (("COUNT(*)", where), ("SUM(n)", "TRUE"))
    )
    return Tally(sql, merge, most + 1, where, keys)
