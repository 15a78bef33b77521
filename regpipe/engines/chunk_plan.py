"""From a chunk of the source to a chunk of a pass's rows: the SQL steps in Polars, and the projection in numpy."""

from collections.abc import Iterable, Mapping
from functools import lru_cache, partial

import numpy as np
import polars as pl

from regpipe.design.lookup import Lookup
from regpipe.engines.chunk import Chunk, Program
from regpipe.limits import LARGEST_VALUE
from regpipe.progress import log
from regpipe.queries.dialects import POLARS
from regpipe.queries.rows import Rows, computed_features, input_columns, screening_steps
from regpipe.queries.steps import names_in, select_list


class ChunkPlan:
    def __init__(self, rows: Rows, wanted: Iterable[str]) -> None:
        self.rows, layout = rows, rows.layout
        self.inputs = input_columns(rows, POLARS)
        self.features = {} if rows.keys_only else computed_features(rows, POLARS)
        self.wanted = {"row_number", *wanted, *names_in(rows.only or "")}
        self.statistics = Program([step.added for step in rows.statistics], self.wanted)
        self.screening = lru_cache(32)(self._screening)
        self.groups, self.cells = (
            None if keys is None else Lookup(keys)
            for keys in ((layout.group_keys, layout.cell_keys) if layout else (None, None))
        )
        scalars = rows.projection.scalars if rows.projection else {}
        columns = [pl.Series(name, values, pl.Float64, nan_to_null=True) for name, values in scalars.items()]
        self.varying = pl.DataFrame([column for column in columns if len(column) > 1])
        shared = {column.name: pl.lit(column[0], pl.Float64) for column in columns if len(column) == 1}
        self.constants = lru_cache(2)(partial(_constants, shared))
        self.tested = [] if rows.keys_only else [*rows.feature_names, "given_response"]
        for layer in filter(None, (self.inputs, self.features, *(step.added for step in rows.statistics))):
            log.debug("SELECT %s", select_list(layer))

    def __call__(self, source: pl.DataFrame) -> Chunk:
        rows, chunk = self.rows, Chunk(source.rechunk())
        chunk.extend(self.inputs)
        if rows.keys_only:
            return chunk
        chunk.extend(self.features)
        chunk.run(self.screening(self._doubtful(chunk)))
        if rows.layout:
            self._locate(chunk)
        if rows.projection:
            self._project(chunk)
        chunk.keep_only(self.statistics.needs)
        chunk.run(self.statistics)
        chunk.keep_only(self.wanted)
        return chunk.where(rows.only, self.wanted) if rows.only else chunk

    def _screening(self, doubtful: frozenset[str]) -> Program:
        return Program([step.added for step in screening_steps(self.rows, POLARS, doubtful)], self.statistics.needs)

    def _doubtful(self, chunk: Chunk) -> frozenset[str]:
        """The columns that need a test in each row. A sum of squares clears a whole column far quicker."""
        nulls = {name for name in (*self.inputs, *self.tested) if chunk[name].has_nulls()}
        with np.errstate(all="ignore"):
            values = ((name, chunk.numbers(name)) for name in self.tested if name not in nulls)
            return frozenset(nulls | {name for name, column in values if not column @ column < LARGEST_VALUE**2 / 2})

    def _locate(self, chunk: Chunk) -> None:
        for name, lookup, otherwise in (
            ("group_id", self.groups, "CAST(0 AS BIGINT)"),
            ("cell_id", self.cells, "group_id"),
        ):
            if lookup:
                chunk.add(lookup.find(chunk.frame(lookup.names)).to_frame(name))
            else:
                chunk.extend({name: otherwise})

    def _project(self, chunk: Chunk) -> None:
        assert self.rows.projection
        forms = self.rows.projection.forms
        cell = chunk["cell_id"].fill_null(0).to_numpy() if len(forms.matrices) > 1 else None
        values = forms.evaluate(list(map(chunk.numbers, self.rows.feature_names)), cell, chunk.height)
        chunk.add(pl.DataFrame({output.name: column for output, column in zip(forms.outputs, values, strict=True)}))
        chunk.add(self.constants(chunk.height))
        if self.varying.width:
            chunk.add(self.varying.gather(chunk["group_id"]))


def _constants(values: Mapping[str, pl.Expr], height: int) -> pl.DataFrame:
    return pl.LazyFrame(height=height).with_columns(**values).collect(engine="in-memory")
