"""Tables whose types nobody declared: text files, spreadsheets and SQLite. They are typed and spooled."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

import polars as pl

from regpipe.errors import InputError
from regpipe.names import fold
from regpipe.parallel import ordered_map
from regpipe.sources.base import Doubt, Header, Reading, renamed, slot
from regpipe.sources.spool import Part, Parts, Spool, types_of
from regpipe.sources.totals import Edges, refuse_totals
from regpipe.sources.values import Conventions, cleaned, typed

_MAYBE_THOUSANDS = r"^\s*[-+]?([1-9]\d{0,2}\.\d{3}|\d{1,3})\s*$"


@dataclass(frozen=True)
class Grid:
    """One file's cells under its header."""

    file: str
    names: Sequence[str]
    batches: Callable[[], Iterable[pl.DataFrame]]
    is_layout: bool = False  # Made for people to read, and so may have blank rows or totals.
    has_plain_numbers: bool = False
    dot_is_ambiguous: bool = False  # Those who separate fields with semicolons write a thousand as 1.000.


@dataclass(frozen=True)
class _Typed:
    part: Part
    edges: Edges
    dotted: dict[str, str | None]  # By column of decimals: a value like 1.500, or None if the dot is no separator.


def read_grids(grids: Sequence[Grid], reading: Reading) -> Spool:
    header = Header()
    slots = [[slot(position) for position in header.add(grid.file, grid.names)] for grid in grids]
    folded = {slot(position): fold(name) for position, name in enumerate(header.names)}
    as_text = {name for name in folded if folded[name] in reading.as_text}
    as_numbers = {name for name in folded if folded[name] in reading.as_numbers}
    while True:
        parts = Parts(reading.scratch)
        files = [list(_typed(*each, as_text, as_numbers, parts, reading)) for each in zip(grids, slots, strict=True)]
        kept = [batch.part for batches in files for batch in batches]
        # A column that proves late to be text is read again, since 1.50 as a number has lost its last digit.
        mixed = {slot(index) for index in range(len(folded)) if _is_mixed(types_of(kept, index))} - as_text
        if not mixed:
            break
        as_text |= mixed
    source = Spool(header.names, kept)
    source.doubts = header.finish()
    for grid, batches in zip(grids, files, strict=True):
        if grid.is_layout and reading.options.skip_footer is None:
            refuse_totals(grid.file, [batch.edges for batch in batches])
        source.doubts |= dict(_dot_doubts(grid, batches, header.names))
    return source


def _is_mixed(dtypes: Sequence[pl.DataType]) -> bool:
    if pl.String in dtypes:
        return any(dtype != pl.String for dtype in dtypes)
    families = {"n" if dtype.is_numeric() else "t" if dtype.is_temporal() else dtype for dtype in dtypes}
    return len(families - {pl.Null()}) > 1


def _typed(
    grid: Grid, slots: Sequence[str], as_text: set[str], as_numbers: set[str], parts: Parts, reading: Reading
) -> Iterator[_Typed]:
    options = reading.options
    conventions = Conventions(options.decimal, options.thousands, options.date_format, grid.has_plain_numbers)
    watch_dots = grid.dot_is_ambiguous and not options.decimal and not options.thousands

    def column(cells: pl.Series) -> pl.Series:
        if cells.name in as_text and not cells.dtype.is_nested():
            return cleaned(cells)
        return typed(cells, conventions, cells.name in as_numbers) if cells.dtype == pl.String else cells

    def work(batch: pl.DataFrame) -> _Typed:
        frame = pl.DataFrame([column(cells) for cells in batch])
        decimals = [cells.name for cells in frame if watch_dots and cells.dtype.is_float()]
        return _Typed(parts.keep(frame), Edges.of(frame), {name: _dotted(batch[name]) for name in decimals})

    batches: Iterable[pl.DataFrame] = (renamed(batch, slots) for batch in grid.batches())
    if grid.is_layout:
        batches = _without_ends(map(_without_blanks, batches), options.skip_after_header, options.skip_footer or 0)
    return ordered_map(work, (batch for batch in batches if batch.height), reading.resources.workers)


def _without_blanks(batch: pl.DataFrame) -> pl.DataFrame:
    blank = pl.repeat(True, batch.height, eager=True)
    for cells in batch:
        blank &= (cells.str.strip_chars() == "").fill_null(True)
        if not blank.any():
            return batch
    return batch.filter(~blank)


def _without_ends(batches: Iterable[pl.DataFrame], first: int, last: int) -> Iterator[pl.DataFrame]:
    held: list[pl.DataFrame] = []
    for batch in batches:
        rows = pl.concat([*held, batch.slice(first)])
        first = max(0, first - batch.height)
        held = [rows.tail(last)] if last else []
        yield rows.head(max(0, rows.height - last))


def _dotted(text: pl.Series) -> str | None:
    for values in (text.head(64), text):
        values = values.filter(values.str.contains(r"\d"))
        if not values.str.contains(_MAYBE_THOUSANDS).all():
            return None
    return next(iter(values.filter(values.str.contains(".", literal=True))), "")


def _dot_doubts(grid: Grid, batches: Sequence[_Typed], names: Sequence[str]) -> Iterator[tuple[str, Doubt]]:
    if any(value is None for batch in batches for value in batch.dotted.values()):
        return  # Somewhere in the file a dot is surely a decimal mark.
    for position, name in enumerate(names):
        if value := next(filter(None, (batch.dotted.get(slot(position)) for batch in batches)), None):
            message = (
                f"In {grid.file}, {value!r} in column {name!r} could have a decimal point or a thousands "
                "separator. Say which, with --decimal . or --thousands ."
            )
            yield name, Doubt(message, only_as_number=True)


def find_header(file: str, rows: Sequence[Sequence[str | None]], skip_rows: int | None) -> tuple[int, list[str]]:
    """Which of a file's first rows is its header, and the names in it. A blank name is given as ""."""
    filled = [sum(bool(cell and cell.strip()) for cell in row) for row in rows]
    start = next((index for index in range(skip_rows or 0, len(rows)) if filled[index]), None)
    if start is None:
        raise InputError(f"{file} is empty" + (" after --skip-rows." if skip_rows else "."))
    widest = max(filled[start:])
    is_ragged = len(rows[start]) < widest
    if skip_rows is None and (is_ragged or 2 * filled[start] < widest or filled[start] == 1 < widest):
        header = filled.index(widest, start)
        if not is_ragged or 2 * filled[start] <= widest:
            title = next(cell for cell in rows[start] if cell and cell.strip())
            raise InputError(
                f"{file} seems to have a title above its header: {title[:60]!r}. If the header is row "
                f"{header + 1}, pass --skip-rows {header}. If it is the first row, pass --skip-rows 0."
            )
    names = cleaned(pl.Series(rows[start], dtype=pl.String))
    return start, [name or "" for name in names]


def named_columns(names: Sequence[str], rows: Sequence[Sequence[str | None]]) -> dict[int, str]:
    """The columns by position. One with no name gets one, unless it only comes of a separator at an edge."""
    return {
        index: name or f"column_{index + 1}"
        for index, name in enumerate(names)
        if name or any((row[index] or "").strip() for row in rows if index < len(row))
    }
