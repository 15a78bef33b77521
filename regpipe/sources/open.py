"""Choosing the reader for a source. Files are told by their first bytes, and not by their names."""

import shutil
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa

from regpipe.errors import InputError
from regpipe.names import redact
from regpipe.sources.arrow import from_arrow
from regpipe.sources.base import Header, Reading, Source, renamed, slot
from regpipe.sources.frames import from_frame
from regpipe.sources.locate import is_url, local_files, s3_files
from regpipe.sources.parquet import ParquetFiles
from regpipe.sources.spool import Parts, Spool

_SIGNATURES = {
    b"PAR1": "parquet",
    b"ARROW1": "arrow",
    b"\xff\xff\xff\xff": "arrow",
    b"SQLite format 3": "sqlite",
    b"PK\x03\x04": "workbook",
    b"\xd0\xcf\x11\xe0": "workbook",
}


def open_source(source: object, reading: Reading) -> Source:
    options = reading.options
    if options.table and options.query:
        raise InputError("Give --table or --query, and not both.")
    if not isinstance(source, str | Path):
        _refuse_database_options(reading, "a frame")
        opened = from_frame(source, reading)
    elif is_url(source):
        if not str(source).startswith("s3://"):
            raise InputError(f"regpipe reads s3:// and postgresql:// URLs, and not {redact(str(source))}.")
        _refuse_database_options(reading, "Parquet")
        opened = ParquetFiles(*s3_files(str(source)))
    else:
        paths, labels, root = _local(source, reading)
        kind = _kind(paths[0])
        if kind == "duckdb" and len(paths) == 1:
            from regpipe.sources.duck import from_database

            return from_database(paths[0], reading)
        opened = _files(kind, paths, labels, root, reading)
    if not opened.names:
        raise InputError("The source has no columns.")
    if options.where:
        from regpipe.sources.duck import Filtered

        return Filtered(opened, options.where, reading)
    return opened


def _refuse_database_options(reading: Reading, kind: str) -> None:
    if reading.options.table or reading.options.query:
        raise InputError(f"--table and --query are for databases, and this source is {kind}. Use --where or --sheet.")


def _local(source: str | Path, reading: Reading) -> tuple[list[Path], list[str], str]:
    if source == "-" or Path(source).is_fifo():
        copy = reading.scratch / "piped"
        with (
            copy.open("wb") as target,
            sys.stdin.buffer if source == "-" else Path(source).open("rb") as stream,
        ):
            shutil.copyfileobj(stream, target)
        return [copy], ["standard input" if source == "-" else str(source)], str(copy)
    names, root = local_files(source)
    return list(map(Path, names)), names, root


def _signature(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            return file.read(16)
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}.") from None


def _kind(path: Path) -> str:
    signature = _signature(path)
    if signature[8:12] == b"DUCK":
        return "duckdb"
    named = "parquet" if path.suffix == ".parquet" else "text"
    return next((kind for magic, kind in _SIGNATURES.items() if signature.startswith(magic)), named)


def _files(kind: str, paths: Sequence[Path], labels: Sequence[str], root: str, reading: Reading) -> Source:
    if kind == "duckdb":
        raise InputError("Name one DuckDB database, and not several files.")
    if kind != "sqlite":
        _refuse_database_options(reading, f"a {kind} file")
    if kind == "parquet":
        return ParquetFiles(list(map(str, paths)), root)
    if kind == "arrow":
        return _arrow(paths, labels, reading)
    from regpipe.sources.grid import read_grids

    files = list(zip(paths, labels, strict=True))
    if kind == "sqlite":
        from regpipe.sources.sqlite import sqlite_grid

        return read_grids([sqlite_grid(path, reading) for path in paths], reading)
    if kind == "workbook":
        from regpipe.sources.workbook import sheet_grid

        return read_grids([sheet_grid(path, label, reading) for path, label in files], reading)
    from regpipe.sources.text import text_grid

    return read_grids([text_grid(path, label, _signature(path), reading) for path, label in files], reading)


def _arrow(paths: Sequence[Path], labels: Sequence[str], reading: Reading) -> Source:
    header, parts, kept = Header(), Parts(reading.scratch), []
    for path, label in zip(paths, labels, strict=True):
        try:
            with pa.OSFile(str(path)) as file:
                reader = (pa.ipc.open_file if _signature(path).startswith(b"ARROW1") else pa.ipc.open_stream)(file)
                slots = [slot(position) for position in header.add(label, reader.schema.names)]
                kept += [parts.keep(renamed(from_arrow(batch), slots)) for batch in _arrow_batches(reader)]
        except pa.ArrowException as error:
            raise InputError(f"{label} cannot be read as Arrow: {error}") from None
    source = Spool(header.names, kept)
    source.doubts = header.finish()
    return source


def _arrow_batches(reader: Any) -> Iterator[Any]:
    if isinstance(reader, pa.ipc.RecordBatchFileReader):
        return map(reader.get_batch, range(reader.num_record_batches))
    return (batch for batch in reader)
