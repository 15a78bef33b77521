"""From a chunk of the source to a chunk of a pass's rows: the SQL steps in Polars, and the projection in numpy."""

from collections.abc import Iterable, Mapping
from functools import lru_cache, partial

import numpy as np
import polars as pl

from regpipe.design.lookup import Lookup
from regpipe.engines.chunk import Chunk
from regpipe.engines.program import Program, program
from regpipe.limits import LARGEST_VALUE
from regpipe.progress import log
from regpipe.queries.dialects import POLARS
from regpipe.queries.rows import Rows, computed_features, input_columns, screening_steps
from regpipe.queries.steps import select_list


class ChunkPlan:
    """Gives the `wanted` expressions for chunks that have this schema."""

    def __init__(self, rows: Rows, schema: pl.Schema, wanted: Iterable[str]) -> None:
        self.rows, layout = rows, rows.layout
        self.wanted = tuple(dict.fromkeys([*wanted, *filter(None, [rows.only])]))
        doubles = {f"CAST({name} AS DOUBLE)": name for name, dtype in schema.items() if dtype == pl.Float64}
        inputs = {name: doubles.get(sql, sql) for name, sql in input_columns(rows, POLARS).items()}
        self.features = {} if rows.keys_only else computed_features(rows, POLARS)
        self.tested = [] if rows.keys_only else [*rows.feature_names, "given_response"]
        self.prepare = program((*inputs.items(), *self.features.items()), ("row_number", *inputs, *self.tested))
        self.finish, self.doubtful = lru_cache(4)(self._finishing), frozenset[str]()
        groups, cells = (layout.group_keys, layout.cell_keys) if layout else (None, None)
        self.groups = None if groups is None else Lookup(groups)
        self.cells = None if cells is None else Lookup(cells if self.groups else cells.drop("group_id"))
        scalars = rows.projection.scalars if rows.projection else {}
        columns = [pl.Series(name, values, pl.Float64, nan_to_null=True) for name, values in scalars.items()]
        self.varying = pl.DataFrame([column for column in columns if len(column) > 1])
        shared = {column.name: pl.lit(column[0], pl.Float64) for column in columns if len(column) == 1}
        if layout and not self.groups:
            shared |= dict.fromkeys(["group_id"] if self.cells else ["group_id", "cell_id"], pl.lit(0, pl.Int64))
        self.constants = lru_cache(2)(partial(_constants, shared))
        for layer in filter(None, (inputs, self.features, *(step.added for step in rows.statistics))):
            log.debug("SELECT %s", select_list(layer))

    def __call__(self, source: pl.DataFrame) -> Chunk:
        chunk = Chunk({column.name: column for column in source.rechunk()}, source.height).computing(self.prepare)
        doubtful = self.doubtful = self.doubtful | self._doubtful(chunk)  # It only grows, so that plans are few.
        self._locate(chunk)
        self._project(chunk)
        chunk = chunk.computing(self.finish(doubtful), self.constants(chunk.height))
        return chunk.where(self.rows.only, self.wanted) if self.rows.only else chunk

    def _finishing(self, doubtful: frozenset[str]) -> Program:
        steps = [] if self.rows.keys_only else [*screening_steps(self.rows, POLARS, doubtful), *self.rows.statistics]
        rest = [item for item in self.features.items() if item[0] not in self.prepare.outputs]
        return program((*rest, *(item for step in steps for item in step.added.items())), self.wanted)

    def _doubtful(self, chunk: Chunk) -> frozenset[str]:
        """The columns that need a test in each row. A sum of squares clears a whole column far quicker."""
        nulls = {name for name, column in chunk.columns.items() if column.has_nulls()}
        with np.errstate(all="ignore"):
            values = ((name, chunk.numbers(name)) for name in self.tested if name not in nulls)
            return frozenset(nulls | {name for name, column in values if not column @ column < LARGEST_VALUE**2 / 2})

    def _locate(self, chunk: Chunk) -> None:
        for lookup, names in ((self.groups, ("group_id", "cell_id")), (self.cells, ("cell_id",))):
            if lookup:
                chunk.columns.update(dict.fromkeys(names, lookup.find(chunk.frame(lookup.names))))

    def _project(self, chunk: Chunk) -> None:
        if not self.rows.projection:
            return
        forms = self.rows.projection.forms
        cell = chunk["cell_id"].fill_null(0).to_numpy() if len(forms.matrices) > 1 else None
        values = forms.evaluate(list(map(chunk.numbers, self.rows.feature_names)), cell, chunk.height)
        chunk.columns.update({output.name: pl.Series(row) for output, row in zip(forms.outputs, values, strict=True)})
        if self.varying.width:
            chunk.columns.update(self.varying.gather(chunk["group_id"]).to_dict())


def _constants(values: Mapping[str, pl.Expr], height: int) -> pl.DataFrame:
    return pl.LazyFrame(height=height).with_columns(**values).collect(engine="in-memory")
