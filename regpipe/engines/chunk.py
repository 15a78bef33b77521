"""A chunk of rows in memory."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import polars as pl

from regpipe.engines.program import Program
from regpipe.linear.arrays import Floats
from regpipe.queries.steps import ROWS, names_in


@dataclass(frozen=True)
class Chunk:
    """Columns, by the SQL that they are the values of. Polars gets only those it needs, since each costs time."""

    columns: dict[str, pl.Series]
    height: int

    def __getitem__(self, sql: str) -> pl.Series:
        return self.columns[sql]

    def numbers(self, sql: str) -> Floats:
        return self[sql].to_numpy()

    def frame(self, names: Iterable[str]) -> pl.DataFrame:
        """Those of the names that are columns, in that order."""
        return self.named({name: name for name in names if name in self.columns})

    def named(self, columns: Mapping[str, str]) -> pl.DataFrame:
        return pl.DataFrame([self[sql].alias(name) for name, sql in columns.items()])

    def computing(self, program: Program, constants: pl.DataFrame | None = None) -> "Chunk":
        """The program's results, but for names that nothing defines.

        The constants stay in a frame, where one value for all rows takes no room or time.
        """
        frame = pl.DataFrame(height=self.height) if constants is None else constants
        if program.layers:
            frame = program.run(frame.hstack(self.frame(program.inputs).get_columns()))
        found = self.columns | {name: frame[name] for name in {*program.outputs.values()}.intersection(frame.columns)}
        return Chunk({sql: found[name] for sql, name in program.outputs.items() if name in found}, self.height)

    def where(self, condition: str, names: Iterable[str]) -> "Chunk":
        """At least the named columns, in the rows that meet the condition."""
        passes = self[condition]
        if not passes.has_nulls() and passes.all():
            return self
        return Chunk({name: self[name].filter(passes) for name in names if name in self.columns}, int(passes.sum()))

    def query(self, sql: str) -> pl.DataFrame:
        return run(sql, self.frame(names_in(sql)))


def run(sql: str, frame: pl.DataFrame) -> pl.DataFrame:
    return pl.SQLContext({ROWS: frame}).execute(sql).collect(engine="in-memory")
