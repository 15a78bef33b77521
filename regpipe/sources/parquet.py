"""Parquet files, local or on S3, read a few pages at a time however large their row groups are."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any
from urllib.parse import unquote

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from regpipe.errors import InputError
from regpipe.sources.base import Header, Source, common_type, renamed, slot
from regpipe.sources.values import Conventions, typed

_NULL_PARTITIONS = ("__HIVE_DEFAULT_PARTITION__", "NULL")
_READ_BUFFER = 1 << 16


@dataclass(frozen=True)
class _File:
    path: str
    names: Mapping[int, str]  # By position in the whole source.


class ParquetFiles(Source):
    def __init__(self, paths: Sequence[str], root: str, filesystem: Any = None) -> None:
        self.filesystem, self.files = filesystem, []
        header, height = Header(), 0
        found: dict[int, set[pl.DataType]] = {}
        partitions: dict[int, list[str | None]] = {}
        known: list[tuple[Any, list[pl.DataType]]] = []
        for index, path in enumerate(paths):
            with self._open(path) as file:
                schema, height = file.schema_arrow, height + file.metadata.num_rows
            if not known or not known[-1][0].equals(schema):
                known.append((schema, [pl.Schema(pa.schema([item.with_name("a")]))["a"] for item in schema]))
            keys = {name: value for name, value in _partition(path.removeprefix(root)) if name not in schema.names}
            positions = header.add(path, [*schema.names, *keys])
            for position, dtype in zip(positions, known[-1][1], strict=False):
                found.setdefault(position, set()).add(dtype)
            for position, value in zip(positions[len(schema) :], keys.values(), strict=True):
                partitions.setdefault(position, [None] * len(paths))[index] = value
            self.files.append(_File(path, dict(zip(positions, schema.names, strict=False))))
        self.partitions = {
            position: typed(pl.Series(slot(position), values, pl.String), Conventions())
            for position, values in partitions.items()
        }
        for position, values in self.partitions.items():
            found.setdefault(position, set()).add(values.dtype)
        dtypes = [common_type(name, sorted(found[index], key=str)) for index, name in enumerate(header.names)]
        super().__init__(header.names, dtypes, height)
        self.doubts = header.finish()

    def _open(self, path: str) -> Any:
        try:
            source = self.filesystem.open_input_file(path) if self.filesystem else pa.OSFile(path)
            return pq.ParquetFile(source, pre_buffer=False, buffer_size=_READ_BUFFER)
        except (pa.ArrowException, OSError) as error:
            raise InputError(f"{path} cannot be read as Parquet: {error}") from None

    def batches(self, positions: Sequence[int], rows: int) -> Iterator[pl.DataFrame]:
        for index, file in enumerate(self.files):
            stored = {slot(position): file.names[position] for position in positions if position in file.names}
            keys = [self.partitions[p] for p in positions if p in self.partitions and p not in file.names]
            for batch in self._read(file.path, list(stored.values()), rows):
                frame = renamed(pl.DataFrame(batch), stored)
                if keys:
                    frame = pl.DataFrame([*frame, *(key.new_from_index(index, batch.num_rows) for key in keys)])
                yield self.conform(frame, batch.num_rows, positions)

    def _read(self, path: str, names: list[str], rows: int) -> Iterator[Any]:
        try:
            with self._open(path) as file:
                for batch in file.iter_batches(rows, columns=names, use_threads=False):
                    yield batch.select(names)  # A name such as "a.b" also selects part of a struct.
        except (pa.ArrowException, OSError, KeyError) as error:
            raise InputError(f"{path} is damaged, or changed while it was read: {error}") from None


def _partition(path: str) -> Iterator[tuple[str, str | None]]:
    """The name=value folders of a hive-partitioned path."""
    for folder in path.replace("\\", "/").split("/")[:-1]:
        name, equals, value = folder.partition("=")
        if equals:
            yield unquote(name), None if value in _NULL_PARTITIONS else unquote(value)
