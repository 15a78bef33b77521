"""Parquet files, local or on S3.

pyarrow reads a few pages at a time, however large a row group is, and is the quicker for plain numbers. Polars is
three times as quick for text, decimals and small files, but holds whole row groups. So each gets what suits it.
"""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from itertools import groupby
from typing import Any
from urllib.parse import unquote

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from regpipe.errors import InputError, VerificationError
from regpipe.limits import MEGABYTE
from regpipe.sources.arrow import empty_frame, from_arrow
from regpipe.sources.base import Header, Source, common_type, renamed, slot
from regpipe.sources.values import Conventions, typed

_NULL_PARTITIONS = ("__HIVE_DEFAULT_PARTITION__", "NULL")
_READ_BUFFER = 1 << 16
_LARGEST_WHOLE_GROUP = 30 * MEGABYTE
_SMALL_FILE_ROWS = 20_000
_ORDINARY_TYPES = (
    pa.types.is_primitive,
    pa.types.is_string,
    pa.types.is_large_string,
    pa.types.is_string_view,
    pa.types.is_dictionary,
    pa.types.is_decimal128,
)


@dataclass(frozen=True)
class _Shape:
    """What files that can be read together have in common."""

    positions: tuple[int, ...]  # Of the file's columns, in the whole source.
    names: tuple[str, ...]
    dtypes: tuple[pl.DataType, ...]
    needs_pages: bool
    is_small: bool


@dataclass(frozen=True)
class _Span:
    file: int
    start: int
    height: int


class ParquetFiles(Source):
    def __init__(self, paths: Sequence[str], root: str, filesystem: Any = None) -> None:
        self.paths, self.filesystem = paths, filesystem
        self.shapes, self.row_groups = list[_Shape](), list[list[int]]()
        header, found = Header(), dict[int, set[pl.DataType]]()
        partitions: dict[int, list[str | None]] = {}
        last = None
        for index, path in enumerate(paths):
            with self._open(path) as file:
                schema, groups = file.schema_arrow, list(map(file.metadata.row_group, range(file.num_row_groups)))
            if last is None or not last.equals(schema, check_metadata=True):
                last, names, suits_polars = schema, tuple(schema.names), _suits_polars(schema)
                dtypes = tuple(empty_frame(pa.schema(item.with_name(slot(n)) for n, item in enumerate(schema))).dtypes)
            keys = {name: value for name, value in _partition(path.removeprefix(root)) if name not in names}
            positions = header.add(path, [*names, *keys])
            for position, value in zip(positions[len(names) :], keys.values(), strict=True):
                partitions.setdefault(position, [None] * len(paths))[index] = value
            self.row_groups.append([group.num_rows for group in groups])
            size = max((max(group.total_byte_size, 8 * group.num_rows * len(names)) for group in groups), default=0)
            needs_pages = bool(filesystem) or size > _LARGEST_WHOLE_GROUP or not suits_polars
            is_small = sum(self.row_groups[-1]) < _SMALL_FILE_ROWS
            self.shapes.append(_Shape(tuple(positions[: len(names)]), names, dtypes, needs_pages, is_small))
        self.partitions = {
            position: typed(pl.Series(slot(position), values, pl.String), Conventions())
            for position, values in partitions.items()
        }
        stored = (pair for shape in set(self.shapes) for pair in zip(shape.positions, shape.dtypes, strict=True))
        for position, dtype in (*stored, *((position, keys.dtype) for position, keys in self.partitions.items())):
            found.setdefault(position, set()).add(dtype)
        common = [common_type(name, sorted(found[index], key=str)) for index, name in enumerate(header.names)]
        super().__init__(header.names, common, sum(map(sum, self.row_groups)))
        self.doubts = header.finish()

    def _open(self, path: str) -> Any:
        try:
            source = self.filesystem.open_input_file(path) if self.filesystem else pa.OSFile(path)
            return pq.ParquetFile(source, pre_buffer=False, buffer_size=_READ_BUFFER)
        except (pa.ArrowException, OSError) as error:
            raise InputError(f"{path} cannot be read as Parquet: {error}") from None

    def batches(self, positions: Sequence[int], rows: int) -> Iterator[pl.DataFrame]:
        for shape, files in groupby(range(len(self.paths)), self.shapes.__getitem__):
            stored = {slot(p): shape.positions.index(p) for p in positions if p in shape.positions}
            keys = [self.partitions[p] for p in positions if p in self.partitions and slot(p) not in stored]
            is_plain = all(shape.dtypes[c].is_float() or shape.dtypes[c].is_integer() for c in stored.values())
            read = self._by_pages if shape.needs_pages or (is_plain and not shape.is_small) else self._by_row_groups
            for batch, spans in read(files, shape, list(stored.values()), rows):
                frame = renamed(batch, stored)
                if keys:
                    file = np.repeat([span.file for span in spans], [span.height for span in spans])
                    frame = pl.DataFrame([*frame, *(key.gather(file) for key in keys)])
                yield self.conform(frame, sum(span.height for span in spans), positions)

    def _by_pages(
        self, files: Iterable[int], shape: _Shape, columns: list[int], rows: int
    ) -> Iterator[tuple[pl.DataFrame, list[_Span]]]:
        names = [shape.names[column] for column in columns]
        for index in files:
            with _reading(self.paths[index]), self._open(self.paths[index]) as file:
                for batch in file.iter_batches(rows, columns=names, use_threads=False):
                    # A name such as "a.b" also selects part of a struct.
                    yield from_arrow(batch.select(names)), [_Span(index, 0, batch.num_rows)]

    def _by_row_groups(
        self, files: Iterable[int], shape: _Shape, columns: list[int], rows: int
    ) -> Iterator[tuple[pl.DataFrame, list[_Span]]]:
        @lru_cache(1)  # A scan keeps the footer that it has parsed.
        def scan(*paths: str) -> pl.LazyFrame:
            frame = pl.scan_parquet(list(paths), glob=False, hive_partitioning=False).select(pl.nth(columns))
            frame.collect_schema()
            return frame

        for spans in self._runs(files, rows):
            paths, height = dict.fromkeys(self.paths[span.file] for span in spans), sum(s.height for s in spans)
            is_last = spans[-1].start + spans[-1].height == sum(self.row_groups[spans[-1].file])
            where = min(paths) if len(paths) == 1 else f"One of the files from {min(paths)} to {max(paths)}"
            with _reading(where):
                batch = scan(*paths).slice(spans[0].start, None if is_last else height).collect()
            if columns and batch.height != height:
                raise VerificationError(f"{where} changed during the run: two reads saw different numbers of rows.")
            yield batch, spans

    def _runs(self, files: Iterable[int], rows: int) -> Iterator[list[_Span]]:
        """Whole row groups, as many at a time as fit in so many rows."""
        run, total = list[_Span](), 0
        for file in files:
            start = 0
            for height in filter(None, self.row_groups[file]):
                if run and total + height > rows:
                    yield run
                    run, total = [], 0
                run.append(_Span(file, start, height))
                start, total = start + height, total + height
        if run:
            yield run


@contextmanager
def _reading(path: str) -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OSError, KeyError, pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
        raise InputError(f"{path} is damaged, or changed while it was read: {error}") from None


def _suits_polars(schema: Any) -> bool:
    """It cannot open a file that has a name twice, or a column of certain rarer types, such as an interval."""
    is_ordinary = (any(test(kind) for test in _ORDINARY_TYPES) for kind in schema.types)
    return len(set(schema.names)) == len(schema) and all(is_ordinary)


def _partition(path: str) -> Iterator[tuple[str, str | None]]:
    """The name=value folders of a hive-partitioned path."""
    for folder in path.replace("\\", "/").split("/")[:-1]:
        name, equals, value = folder.partition("=")
        if equals:
            yield unquote(name), None if value in _NULL_PARTITIONS else unquote(value)
