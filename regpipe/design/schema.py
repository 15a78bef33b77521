"""What regpipe needs to know about a source's columns, on any engine."""

from dataclasses import dataclass
from typing import Literal

import polars as pl

Kind = Literal[
    "integer",
    "digits",  # A whole number too wide for 64 bits.
    "number",
    "single",  # A 32-bit float.
    "decimal",
    "boolean",
    "text",
    "date",
    "timestamp",
    "instant",  # A timestamp with a time zone.
    "empty",  # No type, since it has no value.
    "other",
]

_FAMILIES: dict[Kind, str] = {
    "boolean": "true or false",
    "text": "text",
    "date": "dates",
    "timestamp": "timestamps",
    "instant": "timestamps",
    "other": "values of a type that a model cannot use",
}
_SHOWN_AS: dict[Kind, pl.DataType] = {
    "boolean": pl.Boolean(),
    "date": pl.Date(),
    "timestamp": pl.Datetime("us"),
    "instant": pl.Datetime("us", "UTC"),
}


@dataclass(frozen=True)
class Column:
    name: str
    kind: Kind
    position: int

    @property
    def family(self) -> str:
        """What the column holds, in words. A model can score any column of the family that it was fitted on."""
        return _FAMILIES.get(self.kind, "numbers")

    @property
    def key_type(self) -> pl.DataType:
        """As a group or level, a value is text, a double or an integer, which all engines compare alike."""
        if self.kind in ("text", "digits"):
            return pl.String()
        return pl.Float64() if self.kind in ("number", "single", "decimal") else pl.Int64()

    def show(self, keys: pl.Series) -> pl.Series:
        """Keys as the values that they stand for."""
        return keys.cast(_SHOWN_AS.get(self.kind, self.key_type)).alias(self.name)

    def spell(self, keys: pl.Series) -> list[str]:
        if keys.dtype == pl.Float64:
            return [repr(value).removesuffix(".0") for value in keys]
        return [str(value).lower() if isinstance(value, bool) else str(value) for value in self.show(keys)]


def decimal_kind(precision: int, scale: int) -> Kind:
    if scale:
        return "decimal"
    return "integer" if precision <= 18 else "digits"


def kind_of(dtype: pl.DataType) -> Kind:
    if isinstance(dtype, pl.Decimal):
        return decimal_kind(dtype.precision or 38, dtype.scale)
    if isinstance(dtype, pl.Datetime):
        return "instant" if dtype.time_zone else "timestamp"
    if dtype.is_integer():
        return "digits" if dtype in (pl.UInt64, pl.Int128, pl.UInt128) else "integer"
    if dtype.is_float():
        return "number" if dtype == pl.Float64 else "single"
    plain: dict[object, Kind] = {
        pl.Boolean: "boolean",
        pl.Date: "date",
        pl.Null: "empty",
        pl.String: "text",
        pl.Categorical: "text",
        pl.Enum: "text",
    }
    return plain.get(dtype.base_type(), "other")
