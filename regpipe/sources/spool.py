"""Batches that were read once, kept in memory while they are small and in scratch files after that."""

import tempfile
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import polars as pl

from regpipe.limits import MEGABYTE
from regpipe.sources.base import Source, common_type, renamed, slot

_KEPT_IN_MEMORY = 32 * MEGABYTE


@dataclass(frozen=True)
class Part:
    data: pl.DataFrame | Path
    schema: pl.Schema
    height: int

    def read(self, names: list[str]) -> pl.DataFrame:
        return pl.read_ipc(self.data, columns=names) if isinstance(self.data, Path) else self.data[names]


class Parts:
    def __init__(self, scratch: Path) -> None:
        self.scratch, self.size = scratch, 0

    def keep(self, batch: pl.DataFrame) -> Part:
        self.size += int(batch.estimated_size())
        if self.size < _KEPT_IN_MEMORY:
            return Part(batch, batch.schema, batch.height)
        with tempfile.NamedTemporaryFile(dir=self.scratch, suffix=".arrow", delete=False) as file:
            batch.write_ipc(file.file)  # Given a path, Polars truncates, and ext4 then sends the file to disk at once.
        return Part(Path(file.name), batch.schema, batch.height)


def types_of(parts: Sequence[Part], position: int) -> list[pl.DataType]:
    return [part.schema.get(slot(position), pl.Null()) for part in parts]


class Spool(Source):
    def __init__(self, names: Sequence[str], parts: Sequence[Part]) -> None:
        dtypes = [common_type(name, types_of(parts, position) or [pl.Null()]) for position, name in enumerate(names)]
        super().__init__(names, dtypes, sum(part.height for part in parts))
        self.parts = parts

    def batches(self, positions: Sequence[int], rows: int) -> Iterator[pl.DataFrame]:
        for part in self.parts:
            names = [name for name in map(slot, positions) if name in part.schema]
            yield self.conform(part.read(names), part.height, positions)


def in_memory(frame: pl.DataFrame) -> Spool:
    data = renamed(frame, map(slot, range(frame.width)))
    source = Spool(frame.columns, [Part(data, data.schema, data.height)])
    for column, values in zip(source.columns, frame, strict=True):
        if column.kind == "text" and 0 < values.null_count() == len(values):  # Its type was a library's guess.
            source.columns[column.position] = replace(column, kind="empty")
    return source


def spooled(empty: pl.DataFrame, batches: Iterable[pl.DataFrame], scratch: Path) -> Spool:
    """A stream that cannot be read twice, or might not give the same rows if it were."""
    parts, slots = Parts(scratch), [slot(position) for position in range(empty.width)]
    kept = [parts.keep(renamed(batch, slots)) for batch in batches]
    return Spool(empty.columns, kept) if kept else in_memory(empty)
