"""Delimited text and JSON Lines."""

import codecs
import csv
import io
import re
import shutil
import tempfile
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path

import polars as pl
import pyarrow as pa

from regpipe.errors import InputError
from regpipe.sources.base import Reading
from regpipe.sources.grid import Grid, find_header, named_columns
from regpipe.sources.spool import Parts

COMPRESSIONS = {
    b"\x1f\x8b": "gzip",
    b"\x28\xb5\x2f\xfd": "zstd",
    **{b"BZh%d1AY" % size: "bz2" for size in range(10)},
}
_DELIMITERS = "\t;|,"  # In a tie the comma loses, since it is also a decimal mark.
_HEAD_ROWS = 60
_BATCH_CELLS = 750_000
_BATCH_BYTES = 1 << 22


def text_grid(path: Path, file: str, signature: bytes, reading: Reading) -> Grid:
    compression = next((name for magic, name in COMPRESSIONS.items() if signature.startswith(magic)), None)
    try:
        path = _as_utf8(path, compression, reading)
        with path.open(encoding="utf-8-sig", newline="") as stream:
            lines = list(islice(stream, _HEAD_ROWS + (reading.options.skip_rows or 0)))
    except LookupError:
        raise InputError(f"There is no encoding {reading.options.encoding!r}.") from None
    except UnicodeError:
        raise _not_text(file, reading) from None
    except pa.ArrowException as error:
        raise InputError(f"{file} cannot be decompressed: {error}") from None
    if any("\0" in line for line in lines):
        raise _not_text(file, reading)
    if "".join(lines).lstrip().startswith(("{", "[{", "[\n", "[\r")):
        return _json_grid(path, file, reading)
    return _csv_grid(path, file, lines, reading)


def _as_utf8(path: Path, compression: str | None, reading: Reading) -> Path:
    encoding = codecs.lookup(reading.options.encoding).name
    if not compression and encoding == "utf-8":
        return path
    with (
        pa.transcoding_input_stream(pa.input_stream(str(path), compression), encoding, "utf-8") as stream,
        tempfile.NamedTemporaryFile(dir=reading.scratch, delete=False) as copy,
    ):
        try:
            shutil.copyfileobj(stream, copy, _BATCH_BYTES)
        except OSError as error:
            if error.errno:
                raise
            raise pa.ArrowInvalid(str(error)) from None
    return Path(copy.name)


def _not_text(file: str, reading: Reading) -> InputError:
    return InputError(
        f"{file} is not {reading.options.encoding} text. Name its encoding, "
        "as in --encoding cp1252 or --encoding utf-16."
    )


def _split(lines: Sequence[str], delimiter: str) -> tuple[list[list[str]], list[int]]:
    """The rows, and how many lines there are up to the end of each."""
    reader = csv.reader(lines, delimiter=delimiter)
    rows, ends = [], []
    try:
        for row in reader:
            rows.append(row)
            ends.append(reader.line_num)
    except csv.Error:  # A huge field ends the look at the head. The full reader has no such limit.
        pass
    return rows, ends


def _delimiter(file: str, lines: Sequence[str], skipped: int) -> str:
    """The one that splits the most rows into the same number of fields."""

    def agreement(delimiter: str) -> int:
        widths = Counter(len(row) for row in _split(lines, delimiter)[0][skipped:] if row)
        width, rows = next(iter(widths.most_common(1)), (1, 0))
        return rows if width > 1 else 0

    best = max(_DELIMITERS, key=agreement)
    if not agreement(best) and (agreement(" ") > 1 or agreement(":") > 1):
        raise InputError(f"{file} is not separated by commas, semicolons, tabs or bars. Name its --delimiter.")
    return best if agreement(best) else ","


def _csv_grid(path: Path, file: str, lines: list[str], reading: Reading) -> Grid:
    options = reading.options
    declared = re.fullmatch(r"sep=(.)\s*", lines[0]) if lines else None  # Excel's own notice.
    if declared:
        lines = ["\n", *lines[1:]]
    delimiter = options.delimiter or (declared[1] if declared else _delimiter(file, lines, options.skip_rows or 0))
    rows, ends = _split(lines, delimiter)
    header, names = find_header(file, rows, options.skip_rows)
    body = rows[header + 1 :]
    if all(len(row) == len(names) + 1 and not row[-1].strip() for row in body if row) and body:
        names.append("")  # The rows end in a separator, and the header does not.
    columns = named_columns(names, body)
    scan = pl.scan_csv(
        path,
        has_header=False,
        separator=delimiter,
        skip_lines=ends[header],
        schema={f"f{index}": pl.String for index in range(len(names))},
        eol_char="\r" if lines[ends[header] - 1].endswith("\r") else "\n",
        glob=False,
        raise_if_empty=False,
        missing_columns="insert",
    )

    def batches() -> Iterator[pl.DataFrame]:
        try:
            for batch in scan.collect_batches(chunk_size=max(256, _BATCH_CELLS // len(names))):
                _refuse_unnamed(file, batch, columns)
                yield batch[:, list(columns)]
        except pl.exceptions.PolarsError as error:
            raise _malformed(path, file, delimiter, len(names), reading, error) from None

    return Grid(file, list(columns.values()), batches, is_layout=True, dot_is_ambiguous=delimiter != ",")


def _refuse_unnamed(file: str, batch: pl.DataFrame, columns: dict[int, str]) -> None:
    for index, cells in enumerate(batch):
        if index not in columns and (cells.str.strip_chars() != "").any():
            raise InputError(f"Column {index + 1} of {file} has values but no name. Give it one.")


def _malformed(path: Path, file: str, delimiter: str, width: int, reading: Reading, error: Exception) -> InputError:
    if "utf-8" in str(error).lower():
        return _not_text(file, reading)
    with path.open(encoding="utf-8", errors="replace", newline="") as stream:
        reader = csv.reader(stream, delimiter=delimiter)
        try:
            row = next((row for row in islice(reader, reading.options.skip_rows, None) if len(row) > width), None)
        except csv.Error:
            row = None
    if row:
        return InputError(
            f"Line {reader.line_num} of {file} has {len(row)} fields, and the header has {width}. Quote values "
            f"that hold {delimiter!r}, or check --delimiter and --skip-rows."
        )
    return InputError(
        f'{file} has a " that is stray or never closed. A value with a " in it must be quoted, and the " doubled. '
        f"({str(error).splitlines()[0][:100]})"
    )


def _json_grid(path: Path, file: str, reading: Reading) -> Grid:
    """JSON has no header, so its keys are known only after all of it has been parsed."""
    parts, kept, names = Parts(reading.scratch), [], dict[str, None]()
    with path.open("rb") as stream:
        while block := stream.read(_BATCH_BYTES) + stream.readline():
            try:
                batch = pl.read_ndjson(io.BytesIO(block.removeprefix(codecs.BOM_UTF8)), infer_schema_length=None)
            except pl.exceptions.PolarsError as error:
                raise InputError(f"{file} is not JSON Lines, with one object a line: {error}") from None
            names |= dict.fromkeys(batch.columns)
            kept.append(parts.keep(batch))

    def batches() -> Iterator[pl.DataFrame]:
        for part in kept:
            batch = part.read(part.schema.names())
            nothing = pl.Series(dtype=pl.Null).extend_constant(None, part.height)
            yield pl.DataFrame([batch[name] if name in batch else nothing.alias(name) for name in names])

    return Grid(file, list(names), batches)
