"""One sheet of an Excel workbook."""

from pathlib import Path

import fastexcel
import polars as pl

from regpipe.errors import InputError
from regpipe.names import listing, resolve
from regpipe.sources.base import Reading
from regpipe.sources.grid import Grid, find_header, named_columns

_HEAD_ROWS = 60


def sheet_grid(path: Path, file: str, reading: Reading) -> Grid:
    options = reading.options
    try:
        book = fastexcel.read_excel(path.read_bytes())
        name = resolve(options.sheet, book.sheet_names, "sheet") if options.sheet else _only_sheet(book, file)
        text, numbers = (
            book.load_sheet(name, header_row=None, skip_rows=0, dtypes=dtype).to_polars()
            for dtype in ("string", "float")
        )
    except fastexcel.FastExcelError as error:
        raise InputError(f"{file} cannot be read as a workbook: {str(error).splitlines()[0]}") from None
    rows = text.head(_HEAD_ROWS + (options.skip_rows or 0)).rows()
    header, names = find_header(file, rows, options.skip_rows)
    body = pl.DataFrame([_exact(*pair) for pair in zip(text, numbers, strict=True)]).slice(header + 1)
    columns = named_columns(names, [body.max().row(0)])
    return Grid(file, list(columns.values()), lambda: [body[:, list(columns)]], is_layout=True, has_plain_numbers=True)


def _only_sheet(book: fastexcel.ExcelReader, file: str) -> str:
    names = book.sheet_names
    if len(names) > 1:
        sheets = (book.load_sheet(name, header_row=None, dtypes="string") for name in names)
        names = [sheet.name for sheet in sheets if sheet.visible == "visible" and sheet.height > 1 < sheet.width]
    if len(names) > 1:
        raise InputError(f"{file} has the sheets {listing(names)}. Choose one with --sheet.")
    return (names or book.sheet_names)[0]


def _exact(text: pl.Series, numbers: pl.Series) -> pl.Series:
    """Cells as text with all their digits. The reader rounds numbers to nine decimals, and gives dates a time."""
    is_rounded = (text.cast(pl.Float64, strict=False) != numbers).fill_null(False)
    return numbers.cast(pl.String).zip_with(is_rounded, text.str.replace(r"^(\d{4}-\d\d-\d\d) 00:00:00$", "$1"))
