"""Giving a column of text the type that *all* of its values have. No sample decides, and no value is lost."""

import re
from dataclasses import dataclass

import polars as pl

from regpipe.names import MISSING_MARKERS

_ISO = r"^\d{4}-\d\d-\d\d"
_ISO_TIMES = ("%Y-%m-%d %H:%M:%S%.f", "%Y-%m-%d %H:%M", "%Y-%m-%d")
_ISO_INSTANTS = ("%Y-%m-%d %H:%M:%S%.f%#z", "%Y-%m-%d %H:%M%#z")


@dataclass(frozen=True)
class Conventions:
    decimal: str | None = None
    thousands: str | None = None
    date_format: str | None = None
    has_plain_numbers: bool = False  # The file stores numbers as such, whatever its text looks like.

    @property
    def is_plain(self) -> bool:
        return self.decimal != "," and not self.thousands


def cleaned(text: pl.Series) -> pl.Series:
    """Without outer spaces, with accents composed, and NULL where nothing is left."""
    text = text.cast(pl.String).str.strip_chars()
    lengths = text.str.len_bytes()
    if (lengths != text.str.len_chars()).any():
        text = text.str.normalize("NFC")
    return text.replace("", None) if lengths.min() == 0 else text


def typed(text: pl.Series, conventions: Conventions, is_quantity: bool = False) -> pl.Series:
    """Numbers, dates, timestamps or booleans if every value that is not missing is one, and text otherwise."""
    may_be_plain = conventions.is_plain or conventions.has_plain_numbers
    if may_be_plain and not conventions.date_format and (numbers := _numbers(text, is_quantity)) is not None:
        return numbers
    text = cleaned(text)
    if any(map(_is_word, text.head(8).drop_nulls())):
        return text
    values = text.set(text.str.to_lowercase().is_in(MISSING_MARKERS).fill_null(False), None)
    if values.null_count() == len(values):
        return pl.Series(text.name, dtype=pl.Null).extend_constant(None, len(text))
    for attempt in (
        lambda: _dates(values, conventions.date_format) if conventions.date_format else None,
        lambda: _numbers(values.str.replace("−", "-", literal=True), is_quantity) if may_be_plain else None,
        lambda: None if conventions.is_plain else _numbers(_plain(values, conventions), is_quantity),
        lambda: _iso(values),
        lambda: _booleans(values),
    ):
        if (result := attempt()) is not None:  # type: ignore[no-untyped-call]
            return result
    return text


def _is_word(value: str) -> bool:
    return value.lower() not in (*MISSING_MARKERS, "true", "false") and not re.search(r"\d|inf", value.lower())


def _whole(result: pl.Series, text: pl.Series) -> pl.Series | None:
    return result if result.null_count() == text.null_count() else None


def _cast(text: pl.Series, dtype: pl.DataType) -> pl.Series | None:
    head = text.head(8)
    if _whole(head.cast(dtype, strict=False), head) is None:
        return None
    return _whole(text.cast(dtype, strict=False), text)


def _numbers(text: pl.Series, is_quantity: bool) -> pl.Series | None:
    if text.null_count() == len(text):
        return None
    if (integers := _cast(text, pl.Int64())) is not None:
        is_padded = (text.str.starts_with("0") & (text.str.len_bytes() > 1)).any()
        return text if is_padded and not is_quantity else integers  # 00123 is an id.
    if (numbers := _cast(text, pl.Float64())) is None:
        return None
    if not is_quantity and (text[0] or "0").isdigit() and text.str.contains(r"^\d+$").all():
        return text  # So is a whole number of twenty digits.
    missing = numbers.is_nan()
    return numbers.fill_nan(None) if missing.any() else numbers


def _plain(text: pl.Series, conventions: Conventions) -> pl.Series:
    """Numbers in a local form as plain ones. Whatever is not in that form stays unreadable as a number."""
    decimal = conventions.decimal or ("," if conventions.thousands == "." else ".")
    separator = {" ": r"\s", "'": "['’]", None: "_{0}"}.get(conventions.thousands, f"[{conventions.thousands}]")
    form = rf"^[-+−]?(\d{{1,3}}({separator}\d{{2,3}})*{separator}\d{{3}}|\d*)([{decimal}]\d*)?([eE][-+]?\d+)?$"
    plain = text.str.replace_all(separator, "") if conventions.thousands else text
    plain = plain.str.replace(decimal, ".", literal=True).str.replace("−", "-", literal=True)
    return plain.set(~text.str.contains(form).fill_null(True), "?")


def _dates(text: pl.Series, form: str) -> pl.Series | None:
    has_time = re.search("%[HIRTXckls]", form)
    result = (
        text.str.to_datetime(form, time_unit="us", strict=False) if has_time else text.str.to_date(form, strict=False)
    )
    return None if (result.dt.year() < 100).any() else _whole(result, text)  # %Y would read 24 as the year 24.


def _iso(text: pl.Series) -> pl.Series | None:
    if not text.str.contains(_ISO).all():
        return None
    if text.str.len_bytes().max() == len("2000-01-01"):
        return _whole(text.str.to_date("%Y-%m-%d", strict=False), text)
    spaced = pl.lit(text.str.replace("T", " ", literal=True))
    for forms in (_ISO_TIMES, _ISO_INSTANTS):
        parsed = pl.select(pl.coalesce(spaced.str.to_datetime(form, time_unit="us", strict=False) for form in forms))
        if (result := _whole(parsed.to_series(), text)) is not None:
            return result
    return None


def _booleans(text: pl.Series) -> pl.Series | None:
    lower = text.str.to_lowercase()
    return lower == "true" if lower.is_in(["true", "false"]).all() else None
