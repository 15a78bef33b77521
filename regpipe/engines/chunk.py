"""A chunk of rows in memory, and SQL on it in Polars."""

import re
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from itertools import groupby

import polars as pl

from regpipe.linear.arrays import Floats
from regpipe.queries.steps import ROWS, names_in

Layer = Mapping[str, str]  # SQL expressions by name.

_AS_DOUBLE = re.compile(r"CAST\((s\d+) AS DOUBLE\)")
_AS_WRITTEN = pl.QueryOptFlags.none()


@lru_cache(20_000)
def _parsed(name: str, sql: str) -> pl.Expr:
    return pl.sql_expr(sql).alias(name)


def _collect(query: pl.LazyFrame) -> pl.DataFrame:
    """Polars' in-memory engine adds in a fixed order, and its streaming engine does not."""
    return query.collect(engine="in-memory", optimizations=_AS_WRITTEN)


class Program:
    """Layers that each use the ones before, less what is not needed for the wanted columns.

    A column is dropped after its last use, so that the next can have its memory while that is still in the cache.
    """

    def __init__(self, layers: Sequence[Layer], wanted: Iterable[str]) -> None:
        needed, made = set(wanted), {name for layer in layers for name in layer}
        self.layers: list[tuple[list[pl.Expr], list[str]]] = []
        self.inputs: set[str] = set()
        for layer in reversed(layers):
            if used := {name: sql for name, sql in layer.items() if name in needed}:
                names = {name for sql in used.values() for name in names_in(sql)}
                self.layers.insert(0, ([_parsed(*item) for item in used.items()], sorted(names & made - needed)))
                needed |= names
                self.inputs |= names - made
        self.needs = needed - made


class Chunk:
    """Columns by name. A query gets only those that it names, since Polars' cost per column is not small.

    They stay in the frames that made them, where a column with one value for all rows takes no room or time.
    Expressions run in the calling thread, because the chunks are what is spread over the cores.
    """

    def __init__(self, frame: pl.DataFrame) -> None:
        self.height = frame.height
        self._places: dict[str, tuple[pl.DataFrame, str]] = {}
        self.add(frame)

    def add(self, frame: pl.DataFrame) -> None:
        self._places |= {name: (frame, name) for name in frame.columns}

    def __getitem__(self, name: str) -> pl.Series:
        frame, there = self._places[name]
        return frame.get_column(there)

    def numbers(self, name: str) -> Floats:
        return self[name].to_numpy()

    def frame(self, names: Iterable[str]) -> pl.DataFrame:
        """Those of the names that are columns, in that order."""
        parts = []
        known = (name for name in dict.fromkeys(names) if name in self._places)
        for _, members in groupby(known, lambda name: id(self._places[name][0])):
            run = list(members)
            frame, there = self._places[run[0]][0], [self._places[name][1] for name in run]
            if len(set(there)) < len(there):
                parts += [self.frame([name]) for name in run]
            else:
                parts.append(frame[:, there])
                parts[-1].columns = run
        return pl.concat(parts, how="horizontal") if parts else pl.DataFrame(height=self.height)

    def extend(self, layer: Layer) -> None:
        """Add these columns. One that only renames another is free."""
        plain = {name: self._places[source] for name, sql in layer.items() if (source := self._as_it_is(sql))}
        self._places |= plain
        if rest := {name: sql for name, sql in layer.items() if name not in plain}:
            query = self.frame(name for sql in rest.values() for name in names_in(sql)).lazy()
            self.add(_collect(query.with_columns_seq([_parsed(*item) for item in rest.items()]))[:, list(rest)])

    def run(self, program: "Program") -> None:
        if program.layers:
            query = self.frame(program.inputs).lazy()
            for expressions, finished in program.layers:
                query = query.with_columns_seq(expressions).drop(finished)
            self.add(_collect(query))

    def keep_only(self, names: Iterable[str]) -> None:
        self._places = {name: self._places[name] for name in names if name in self._places}

    def evaluate(self, expressions: Iterable[str]) -> list[pl.Series]:
        layer = {f"value{index}": sql for index, sql in enumerate(expressions)}
        self.extend(layer)
        return [self[name] for name in layer]

    def aggregate(self, factors: Layer, sums: Layer) -> Sequence[float]:
        self.extend(factors)
        query = self.frame(factors).lazy().select_seq([_parsed(*item) for item in sums.items()])
        return _collect(query).row(0)

    def query(self, sql: str) -> pl.DataFrame:
        return pl.SQLContext({ROWS: self.frame(names_in(sql))}).execute(sql).collect(engine="in-memory")

    def _as_it_is(self, sql: str) -> str | None:
        cast = _AS_DOUBLE.fullmatch(sql)
        return sql if sql in self._places else cast[1] if cast and self[cast[1]].dtype == pl.Float64 else None

    def where(self, condition: str, names: Iterable[str]) -> "Chunk":
        """At least the named columns, in the rows that meet the condition."""
        (passes,) = self.evaluate([condition])
        if not passes.has_nulls() and passes.all():
            return self
        return Chunk(self.frame(["row_number", *names]).filter(passes))
