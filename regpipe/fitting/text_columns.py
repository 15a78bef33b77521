"""Refusing text that a model would misread: numbers or dates taken for levels, and words taken for numbers."""

import re
from collections.abc import Collection

import polars as pl

from regpipe.design.design import Design
from regpipe.engines.base import Engine
from regpipe.errors import InputError
from regpipe.formula.syntax import Factor, quote
from regpipe.names import MISSING_MARKERS, listing
from regpipe.queries.asks import Select
from regpipe.queries.rows import Rows
from regpipe.queries.steps import ROWS

_NUMBER = r"^\s*[-+]?([0-9]+[.]?[0-9]*|[.][0-9]+)([eE][-+]?[0-9]+)?\s*$"
_AMOUNT = (
    r"^[-+−(\s]*([$€£¥₹]|[A-Z]{3} )?[-−\s]*(\d[\d.,'’\s]*|[.,]\d+)([eE][-+]?\d+)?\s*([%$€£¥₹]|EUR|USD|GBP)?[-)\s]*$"
)
_DATE = (
    r"^\s*(\d{1,4}[-/.]\d{1,2}[-/.]\d{1,4}|\d{1,2}[-/ ]\pL{3,9}\.?[-/ ]\d{2,4}|\pL{3,9}\.? \d{1,2}, \d{4})([ T]\d.*)?$"
)
_NEARLY_ALL = 0.75
_SAMPLE = 200


def refuse_doubtful(engine: Engine, design: Design, more_keys: Collection[str] = ()) -> None:
    for name in (*design.numbers, *design.keys, *more_keys):
        doubt = engine.doubts.get(design.columns[name].name)
        if doubt and (name in design.numbers or not doubt.only_as_number):
            raise InputError(doubt.message)
    for name in design.numbers:
        if design.columns[name].kind == "text":
            role = "the response" if name in design.responses else "a weight" if name == design.weights else "a term"
            raise not_numbers(engine, design, name, f"is text, and {role} needs numbers")


def not_numbers(engine: Engine, design: Design, name: str, problem: str, otherwise: str = "") -> InputError:
    key = design.key(name)
    rows = Rows(design, keys_only=True, more_keys=[name])
    sql = f"SELECT DISTINCT {key} FROM {ROWS} WHERE NOT ({engine.dialect.matches(key, _NUMBER)}) LIMIT {_SAMPLE}"
    found = engine.ask(rows, Select(sql, f"SELECT DISTINCT * FROM {ROWS} LIMIT {_SAMPLE}", _SAMPLE))[key].sort()
    odd = found.filter(~_is_marker(found)) if not _is_marker(found).all() else found
    start = f"Column {design.columns[name].name!r} {problem}."
    if odd.is_empty():
        stored = f"It holds digits stored as text, or with leading zeros. In a text file, I({quote(name)}) reads them"
        return InputError(f"{start} {stored} as numbers. Elsewhere, cast the column.{otherwise}")
    return InputError(f"{start} It has the value {odd[0][:60]!r}. {_remedy(odd)}{otherwise}")


def _is_marker(values: pl.Series) -> pl.Series:
    return values.str.strip_chars().str.to_lowercase().is_in([*MISSING_MARKERS, ""])


def _remedy(values: pl.Series) -> str:
    remedies = {
        _DATE: "If those are dates, give their form, as in --date-format %d/%m/%Y or --date-format %m/%d/%y.",
        r"^-?\d{1,3}(\.\d{3})+,\d+$": "For a decimal comma with thousands separators, pass --decimal , --thousands .",
        r"^-?\d*,(\d{1,2}|\d{4,})([eE][-+]?\d+)?$|^-?0,\d+$": "If that is a decimal comma, pass --decimal ,",
        r"^-?\d{1,3}([,.'’\s]\d{3})+([.,]\d+)?$": "Name its marks with --thousands and --decimal.",
        _AMOUNT: "Save the column as plain numbers, without currency signs, percent signs or parentheses.",
    }
    return next(
        (remedy for pattern, remedy in remedies.items() if values.str.contains(pattern).any()),
        "Correct it or, if it is in a row of a file that is no observation, pass --skip-rows for a title, "
        "--skip-after-header for a row of units, --skip-footer for totals or notes.",
    )


def check_levels(engine: Engine, design: Design, factor: Factor, counts: pl.DataFrame) -> None:
    """`counts` has each level, or a sample of them, and its number of rows."""
    if design.columns[factor.name].kind != "text":
        return
    values, rows = counts.filter(~_is_marker(counts.to_series()))
    if not factor.function:
        otherwise = f" If they really are categories, write C({quote(factor.name)})."
        for pattern, kind in ((_DATE, "dates"), (_AMOUNT, "numbers")):
            looks = values.str.contains(pattern)
            if (
                looks.any()
                and rows.filter(looks).sum() >= _NEARLY_ALL * float(rows.sum())
                and 2 * looks.sum() >= len(looks)
            ):
                raise not_numbers(engine, design, factor.name, f"is text, but nearly all {kind}", otherwise)
    warn_of_variants(engine, factor.name, values)


def warn_of_variants(engine: Engine, name: str, values: pl.Series) -> None:
    values = values.drop_nulls()
    plain = values.str.normalize("NFKC").str.to_lowercase().str.strip_chars(" \t.,;")
    spellings = pl.DataFrame({"value": values, "plain": plain}).filter(plain.is_duplicated()).sort("plain", "value")
    if alike := [listing(each["value"]) for each in spellings.head(_SAMPLE).partition_by("plain")]:
        engine.journal.warn(
            f"Column {name!r} has values that differ only in letter case, spaces, a stop or the form of their "
            f"letters, and they are kept apart: {'; '.join(alike[:3])}."
        )


def check_order(engine: Engine, design: Design, name: str) -> None:
    """Dates or numbers that were read as text would sort in the wrong order."""
    if design.columns[name].kind == "text":
        sql = f"SELECT {design.key(name)} FROM {ROWS}"
        values = engine.ask(Rows(design, keys_only=True, more_keys=[name], head=_SAMPLE), Select(sql, sql)).to_series()
        values = values.drop_nulls().filter(~_is_marker(values.drop_nulls()))
        is_padded = values.str.len_chars().n_unique() == 1 and all(re.match(r"\d{4}|\d+$", value) for value in values)
        if len(values) and not is_padded and values.str.contains(f"{_DATE}|{_AMOUNT}").all():
            raise not_numbers(engine, design, name, "is text, which would put the rows in the wrong order")
