"""What every source offers the embedded engine."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import polars as pl

from regpipe.design.design import Design
from regpipe.design.schema import Column, kind_of
from regpipe.errors import InputError
from regpipe.limits import Resources
from regpipe.names import fold, listing
from regpipe.options import SourceOptions


@dataclass(frozen=True)
class Reading:
    """The circumstances in which a source is opened."""

    options: SourceOptions
    resources: Resources
    scratch: Path
    as_text: Collection[str] = ()  # Folded names of the columns that are known to be levels,
    as_numbers: Collection[str] = ()  # and of those that are known to be quantities.


def reading_for_design(options: SourceOptions, resources: Resources, scratch: Path, design: Design) -> Reading:
    """For a fitted model. In a month when a column of codes happens to be all digits, it is still read as text."""
    levels = {fold(name) for name in design.keys if design.columns[name].kind == "text"}
    return Reading(options, resources, scratch, levels, {fold(name) for name in design.keys + design.numbers} - levels)


@dataclass(frozen=True)
class Doubt:
    """Why a column cannot be trusted. It stops only a run that uses the column."""

    message: str
    only_as_number: bool = False


def slot(position: int) -> str:
    """A column's name within batches. Polars would read some users' names as patterns."""
    return f"s{position}"


def renamed(frame: pl.DataFrame, names: Iterable[str]) -> pl.DataFrame:
    result = frame.clone()
    result.columns = list(names)
    return result


@dataclass
class Header:
    """The columns of several files, matched by name."""

    names: list[str] = field(default_factory=list)
    doubts: dict[str, Doubt] = field(default_factory=dict)
    _files: dict[str, set[int]] = field(default_factory=dict)

    def add(self, file: str, names: Sequence[str]) -> list[int]:
        """The position of each of this file's columns."""
        exact = {name: position for position, name in enumerate(self.names)}
        similar = {fold(name): position for name, position in exact.items() if name not in names}
        positions = self._files.setdefault(file, set())
        result: list[int] = []
        for name in names:
            position = exact.get(name, similar.get(fold(name)))
            if position in result:
                self.doubts[name] = Doubt(f"{file} has more than one column named {name!r}. Rename one.")
                name, position = f"{name}_{len(self.names) + 1}", None
            if position is None:
                position = exact[name] = len(self.names)
                self.names.append(name)
            result.append(position)
        positions.update(result)
        return result

    def finish(self) -> dict[str, Doubt]:
        for position, name in enumerate(self.names):
            if lacking := [file for file, positions in self._files.items() if position not in positions]:
                self.doubts[name] = Doubt(f"Column {name!r} is missing from {listing(lacking, most=3)}.")
        return self.doubts


class Source(ABC):
    def __init__(self, names: Sequence[str], dtypes: Sequence[pl.DataType], height: int | None) -> None:
        self.names, self.dtypes, self.height = list(names), list(dtypes), height
        self.doubts: dict[str, Doubt] = {}

    @cached_property
    def columns(self) -> list[Column]:
        return [Column(name, kind_of(self.dtypes[index]), index) for index, name in enumerate(self.names)]

    @abstractmethod
    def batches(self, positions: Sequence[int], rows: int) -> Iterator[pl.DataFrame]:
        """Those columns, named by `slot`, in batches of about that many rows or fewer."""

    def close(self) -> None:  # noqa: B027
        """Let go of any connection."""

    def schema(self, positions: Sequence[int]) -> pl.Schema:
        return pl.Schema({slot(position): self.dtypes[position] for position in positions})

    def conform(self, batch: pl.DataFrame, height: int, positions: Sequence[int]) -> pl.DataFrame:
        """A batch of one file, with the columns and types of the whole source."""
        if batch.dtypes == [self.dtypes[p] for p in positions] and batch.columns == list(map(slot, positions)):
            return batch
        return pl.DataFrame(
            batch[name].cast(dtype) if name in batch else pl.Series(name, dtype=dtype).extend_constant(None, height)
            for name, dtype in self.schema(positions).items()
        )

    def chunks(self, positions: Sequence[int], rows: int) -> Iterator[pl.DataFrame]:
        """Exactly so many rows at a time but for the last, so that sums do not depend on how files are split.

        There is always at least one chunk.
        """
        pending, held, is_first = [], 0, True
        for batch in self.batches(positions, rows):
            pending.append(batch)
            held += batch.height
            if held >= rows:
                whole = pl.concat(pending) if len(pending) > 1 else batch
                yield from (whole.slice(start, rows) for start in range(0, held - rows + 1, rows))
                held, is_first = held % rows, False
                pending = [whole.tail(held)] if held else []
        if held or is_first:
            yield pl.concat(pending) if pending else pl.DataFrame(schema=self.schema(positions))


def common_type(name: str, dtypes: Collection[pl.DataType]) -> pl.DataType:
    distinct = list(dict.fromkeys(dtypes))
    if len(distinct) == 1:
        return distinct[0]
    try:
        return pl.concat([pl.DataFrame(schema={"a": dtype}) for dtype in distinct], how="vertical_relaxed")["a"].dtype
    except pl.exceptions.PolarsError:
        raise InputError(f"Column {name!r} has types that do not go together: {listing(distinct)}.") from None
