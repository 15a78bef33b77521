"""Binding a formula and its companion options to the columns of a source."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from regpipe.design.schema import Column
from regpipe.errors import InputError
from regpipe.formula.parser import Formula
from regpipe.formula.syntax import Factor, Node, column_names
from regpipe.formula.terms import Term, expand
from regpipe.names import matches, resolve, resolve_all, suggestion


@dataclass(frozen=True)
class Design:
    formula: str
    response: Node | None  # None when scoring rows that have none.
    terms: tuple[Term, ...]
    by: tuple[str, ...]
    weights: str | None
    cluster: str | None
    columns: Mapping[str, Column]  # By the name that the model knows each by.

    @property
    def intercept(self) -> bool:
        return not self.terms[0].variables

    @cached_property
    def factors(self) -> tuple[Factor, ...]:
        return tuple(dict.fromkeys(factor for term in self.terms for factor in term.factors))

    @cached_property
    def numeric_predictors(self) -> tuple[str, ...]:
        return column_names(*(variable for term in self.terms for variable in term.numeric))

    @cached_property
    def predictors(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(self.numeric_predictors + column_names(*self.factors)))

    @property
    def responses(self) -> tuple[str, ...]:
        return column_names(self.response) if self.response else ()

    @cached_property
    def numbers(self) -> tuple[str, ...]:
        """The columns that arithmetic is done on."""
        return _distinct(*self.numeric_predictors, *self.responses, self.weights)

    @cached_property
    def keys(self) -> tuple[str, ...]:
        """The columns that are only compared."""
        return _distinct(*self.by, *column_names(*self.factors), self.cluster)

    def number(self, name: str) -> str:
        """The name in SQL of a column as a double. Users' own names go no further than the first SELECT."""
        return f"x{self.columns[name].position}"

    def key(self, name: str) -> str:
        return f"k{self.columns[name].position}"

    def usable(self, names: Sequence[str]) -> tuple[str, ...]:
        """The columns that a list option names."""
        found = resolve_all(names, self.columns)
        for name in found:
            if self.columns[name].kind == "other":
                raise InputError(
                    f"Column {name!r} holds {self.columns[name].family}. "
                    "Convert it to numbers, text, dates or timestamps, or leave it out."
                )
        return found


def _distinct(*names: str | None) -> tuple[str, ...]:
    return tuple(name for name in dict.fromkeys(names) if name is not None)


def bind(
    formula: Formula,
    schema: Sequence[Column],
    by: Sequence[str] = (),
    weights: str | None = None,
    cluster: str | None = None,
) -> Design:
    columns = {column.name: column for column in schema}
    groups = resolve_all(by, columns)
    weights, cluster = (None if name is None else resolve(name, columns) for name in (weights, cluster))
    categorical = {column.name for column in schema if column.kind in ("text", "boolean")}
    others = [name for name in columns if name not in (*groups, weights)]
    response, terms = expand(formula, lambda name: resolve(name, columns), categorical, others)
    design = Design(formula.text, response, terms, groups, weights, cluster, columns)
    design.usable(design.numbers + design.keys)
    if len(column_names(*design.factors)) < len(design.factors):
        raise InputError("A factor has two different reference levels. Spell it the same way in every term.")
    return design


def rebind(design: Design, schema: Sequence[Column]) -> Design:
    """The fitted design, reading from another source. That may lack the response."""
    available = {column.name: column for column in schema}
    if not all(matches(name, available) for name in design.responses):
        design = replace(design, response=None)
    design = replace(design, cluster=None)
    columns = {}
    for name in design.numbers + design.keys:
        if not matches(name, available):
            raise InputError(f"The model needs column {name!r}, which the source lacks. {suggestion(name, available)}")
        before, now = design.columns[name], available[resolve(name, available)]
        if now.kind == "empty":
            now = replace(now, kind="number" if before.key_type.is_numeric() else "text")
        elif before.family != now.family:
            raise InputError(
                f"Column {now.name!r} held {before.family} when the model was fitted, and now holds {now.family}."
            )
        columns[name] = now
    return replace(design, columns=columns)
