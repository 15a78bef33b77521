"""A relation as a chain of SELECTs, each adding columns to the one before. Most stand in the `sql` folder."""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, lru_cache
from importlib.resources import files
from string import Template

PREVIOUS = "\0previous"  # Marks the step before. Not even a user's text can hold it, since SQL has no NUL.
ROWS = "regression_rows"  # What the last step is called by the query that reads it.
_INDENT = "    "


@dataclass(frozen=True)
class Step:
    name: str
    sql: str
    defines: Collection[str] = ()  # The columns that it makes. Those of a file's step are read from its text.

    @property
    def adds(self) -> bool:
        return self.sql.startswith("SELECT *,")

    @property
    def added(self) -> Mapping[str, str]:
        """The expressions by name, for a step of the form SELECT *, ... FROM the previous one."""
        if isinstance(self.defines, Mapping):
            return self.defines
        return _entries(self.sql.removeprefix("SELECT *,").removesuffix(f"FROM {PREVIOUS}"))


@lru_cache(256)
def _entries(select: str) -> Mapping[str, str]:
    """Each ends at an AS with a name. That of a CAST is followed by a parenthesis, and a string may hold anything."""
    entries = re.finditer(r"\s*((?:'[^']*'|[^'])+?)\s+AS (\w+)\s*(?:,|$)", select)
    return {entry[2]: entry[1] for entry in entries}


@cache
def _templates(file: str) -> dict[str, str]:
    text = files("regpipe.sql").joinpath(f"{file}.sql").read_text("utf-8")
    found = re.findall(r"^-- name: (\w+)\n(?:--[^\n]*\n)*(.*?);$", text, re.MULTILINE | re.DOTALL)
    return dict(found)


def query(file: str, name: str, **values: object) -> str:
    """One named SELECT of a file, with its $placeholders filled."""
    return Template(_templates(file)[name]).substitute(values, previous=PREVIOUS, rows=ROWS)


def steps(file: str, only: str = "", **values: object) -> list[Step]:
    """A file's SELECTs in order, or those whose names start with `only`."""
    return [Step(name, query(file, name, **values)) for name in _templates(file) if name.startswith(only)]


def subquery(sql: str) -> str:
    """A user's SQL in parentheses. The line breaks end any comment that it ends with."""
    return "(\n" + sql.strip().rstrip(";") + "\n)"


def select_list(columns: Mapping[str, str]) -> str:
    return ",\n    ".join(name if sql == name else f"{sql} AS {name}" for name, sql in columns.items())


def adding(name: str, columns: Mapping[str, str]) -> Step:
    return Step(name, f"SELECT *,\n    {select_list(columns)}\nFROM {PREVIOUS}", columns)


@lru_cache(20_000)
def names_in(sql: str) -> tuple[str, ...]:
    """The words of a query that could be columns."""
    return tuple(dict.fromkeys(re.findall(r"[a-z]\w*", sql)))


def pruned(links: Sequence[Step], final: str) -> list[Step]:
    """The steps, each with only the columns that are used after it. PostgreSQL would copy all through each."""
    made = {name: place for place, step in enumerate(links) for name in (step.added if step.adds else step.defines)}
    needed, result = dict.fromkeys(names_in(final)), list[Step]()
    for place, step in reversed(list(enumerate(links))):
        if step.adds:
            columns = {name: step.added.get(name, name) for name in needed if made.get(name, len(links)) <= place}
            if columns.keys().isdisjoint(step.added):
                continue
            step = Step(step.name, f"SELECT {select_list(columns)}\nFROM {PREVIOUS}")
            needed = dict.fromkeys(names_in(" ".join(columns.values())))
        else:  # Of a join, only the ON clause names columns. Its VALUES can be megabytes long.
            needed |= dict.fromkeys(names_in(step.sql.rpartition(" AS lookup ")[2]))
        result.append(step)
    return result[::-1]


def chain(first: str, links: Iterable[Step], final: str, fence: str = "") -> str:
    """One statement that runs the steps on the relation `first`, and then `final` on their result."""
    previous, parts = first, []
    for step in links:
        parts.append(f"{step.name} AS (\n{_indented(step.sql + fence).replace(PREVIOUS, previous)}\n)")
        previous = step.name
    parts.append(f"{ROWS} AS (SELECT * FROM {previous})")
    return "WITH " + ",\n".join(parts) + f"\n{final}"


def _indented(sql: str) -> str:
    # Quoted text may span lines, and must then stay as it is. A user's own SQL is not in a step.
    outside_quotes = re.sub(r"""'[^'\n]*'|"[^"\n]*"|`[^`\n]*`""", "", sql)
    if re.search(r"""['"`]""", outside_quotes):
        return sql
    return _INDENT + sql.replace("\n", "\n" + _INDENT)
