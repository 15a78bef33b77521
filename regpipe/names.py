"""Matching the names that users type to the ones that exist, and showing their text safely."""

import difflib
import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable

from regpipe.errors import InputError

# What stands for a missing number, in lower case. In a column of text these are values like any other.
MISSING_MARKERS = (
    *("na", "n/a", "n.a.", "<na>", "nan", "null", "none", "\\n", "-", "--", "–", "—", ".", "?"),
    *("#n/a", "#na", "#div/0!", "#value!", "#num!", "#ref!", "#null!"),
)
_PASSWORDS = re.compile(r"(://[^/:@\s]*):[^\s]*(?=@)|((?:password|token)=)('[^']*'|[^&;\s]*)", re.IGNORECASE)


def fold(name: str) -> str:
    """A name without what a re-saved file changes: outer spaces, letter case and the form of accents."""
    return unicodedata.normalize("NFC", name.strip().casefold())


def matches(name: str, columns: Collection[str]) -> list[str]:
    if name in columns:
        return [name]
    folded = fold(name)
    return [column for column in columns if fold(column) == folded]


def resolve(name: str, columns: Collection[str], noun: str = "column") -> str:
    """The column that `name` means: the exact one or else the only one that differs just in form."""
    found = matches(name, columns)
    if len(found) > 1:
        raise InputError(f"{name!r} could mean {listing(found, 'or')}. Spell it exactly.")
    if not found:
        raise InputError(f"There is no {noun} {name!r}. {suggestion(name, columns)}")
    return found[0]


def resolve_all(names: Iterable[str], columns: Collection[str]) -> tuple[str, ...]:
    """The columns of a list option. Commas separate names, unless a column has just that name."""
    parts = (part for name in names for part in ([name] if matches(name, columns) else name.split(",")))
    return tuple(dict.fromkeys(resolve(part, columns) for part in parts if part))


def suggestion(name: str, choices: Collection[str]) -> str:
    by_fold = {fold(choice): choice for choice in choices}
    close = [by_fold[match] for match in difflib.get_close_matches(fold(name), by_fold)]
    if close:
        return f"Did you mean {listing(close, 'or')}?"
    return f"There are: {listing(choices, most=20)}." if choices else "There are none."


def listing(items: Iterable[object], conjunction: str = "and", most: int = 6) -> str:
    shown = [repr(item) for item in items]
    if len(shown) > most:
        shown[most:] = [f"{len(shown) - most:,} more"]
    return f" {conjunction} ".join(filter(None, [", ".join(shown[:-1]), *shown[-1:]]))


def printable(text: str, keep: str = "") -> str:
    """Text with control characters spelled out, so that it cannot drive a terminal."""
    return "".join(c if c.isprintable() or c in keep else ascii(c)[1:-1] for c in text)


def redact(text: str) -> str:
    """Text without the passwords of the URLs in it."""
    return _PASSWORDS.sub(lambda match: match[1] or match[2], text)


def table_name(text: str, lower: bool = False) -> list[str]:
    """The parts of schema.table. A part with a dot in it goes in quotes, which also keep it from `lower`."""
    part = r'"(?:[^"]|"")+"|`(?:[^`]|``)+`|[^."`][^.]*'
    if not re.fullmatch(rf"(?:{part})(?:\.(?:{part})){{0,2}}", text):
        raise InputError(f"{text!r} is not a table's name. Write it as table or schema.table.")
    return [
        name[1:-1].replace(name[0] * 2, name[0]) if name[0] in '"`' else name.lower() if lower else name
        for name in re.findall(part, text)
    ]


def shown(value: object, digits: int = 4) -> str:
    """A value as people read it: a float has about so many significant digits, and keeps its whole part."""
    if isinstance(value, bool):
        return str(value).lower()
    if not isinstance(value, float):
        return str(value)
    return f"{value:.0f}" if 10 ** (digits - 1) <= abs(value) < 1e15 else f"{value + 0:.{digits}g}"


def refuse_lookalikes(names: Collection[str], where: str) -> None:
    """DuckDB and Spark would take either of two names that differ only in case for the first."""
    lower = Counter(name.lower() for name in names)
    if alike := [name for name in names if lower[name.lower()] > 1]:
        raise InputError(f"{listing(alike)} differ only in letter case, which {where} cannot tell apart. Rename one.")
