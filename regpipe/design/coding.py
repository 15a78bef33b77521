"""The columns of X: which levels get one, and in which groups."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from regpipe.design.design import Design
from regpipe.errors import InputError
from regpipe.formula.syntax import Factor, Name, Node, label
from regpipe.formula.terms import Term
from regpipe.limits import MAX_COLUMNS, Resources
from regpipe.linear.arrays import Bools, Floats, Ints
from regpipe.linear.solve import DOUBLE_PRECISION, SINGLE_PRECISION
from regpipe.names import listing


@dataclass(frozen=True)
class Levels:
    values: pl.Series  # In order of precedence as the reference.
    seen: Bools  # By group and level.

    def coded(self, contrasts: bool) -> Bools:
        """The levels that have a column. Each group has its own reference, as if it were fitted alone."""
        return np.asarray(self.seen & (self.seen.cumsum(axis=1) > 1)) if contrasts else self.seen


@dataclass(frozen=True)
class Coding:
    """Every column that some group's model has."""

    design: Design
    groups: pl.DataFrame  # One row of keys per group. Without --by: one row, and no columns.
    levels: tuple[Levels, ...]  # One per factor.
    term: Ints  # By column.
    level: Ints  # By column and factor. -1 where the column's term lacks the factor.
    present: Bools  # By group and column.

    @property
    def size(self) -> int:
        return len(self.term)

    @property
    def n_groups(self) -> int:
        return len(self.present)

    @cached_property
    def labels(self) -> list[str]:
        design = self.design
        spelled = {
            factor: (index, design.columns[factor.name].spell(levels.values))
            for index, (factor, levels) in enumerate(zip(design.factors, self.levels, strict=True))
        }

        def part(variable: Node, level: Ints) -> str:
            if not isinstance(variable, Factor):
                return label(variable)
            index, names = spelled[variable]
            return f"{label(variable)}[{names[level[index]]}]"

        return [
            ":".join(part(variable, level) for variable in design.terms[term].variables) or "Intercept"
            for term, level in zip(self.term, self.level, strict=True)
        ]

    @cached_property
    def shiftable(self) -> Bools:
        """The columns of [X y] from which a constant can be taken, because the intercept makes up for it."""
        plain = np.array([bool(term.numeric) and not term.factors for term in self.design.terms])
        return np.asarray(np.append(plain[self.term], True) & self.design.intercept)

    @cached_property
    def precision(self) -> Floats:
        """The relative rounding in each column of [X y]."""
        design = self.design

        def is_single(term: Term) -> bool:
            kinds = [design.columns[v.name].kind if isinstance(v, Name) else "" for v in term.variables]
            return kinds == ["single"]

        single = np.array([is_single(term) for term in design.terms])
        return np.where(np.append(single[self.term], False), SINGLE_PRECISION, DOUBLE_PRECISION)

    def shown_groups(self) -> pl.DataFrame:
        """The groups' keys, under the names and types of the --by columns."""
        columns = (self.design.columns[name] for name in self.design.by)
        return pl.DataFrame([column.show(keys) for column, keys in zip(columns, self.groups, strict=True)])


def code(design: Design, groups: pl.DataFrame, levels: Sequence[Levels], resources: Resources) -> Coding:
    n_groups = groups.height if design.by else 1
    masks = [
        {index: levels[index].coded(factor in term.contrasts) for index, factor in _factors(design, term)}
        for term in design.terms
    ]
    choices = [{index: np.flatnonzero(mask.any(axis=0)) for index, mask in each.items()} for each in masks]
    _check_size(design, [math.prod(map(len, each.values())) for each in choices], n_groups, resources)
    terms, combinations, present = [], [], []
    for number, (mask, choice) in enumerate(zip(masks, choices, strict=True)):
        level = np.full((math.prod(map(len, choice.values())), len(levels)), -1)
        has = np.ones((n_groups, len(level)), bool)
        for index, grid in zip(choice, np.meshgrid(*choice.values(), indexing="ij"), strict=True):
            level[:, index] = grid.ravel(order="F")  # As in R, the first factor varies fastest.
            has &= mask[index][:, level[:, index]]
        anywhere = has.any(axis=0)
        terms.append(np.full(anywhere.sum(), number))
        combinations.append(level[anywhere])
        present.append(has[:, anywhere])
    return Coding(design, groups, tuple(levels), np.concatenate(terms), np.vstack(combinations), np.hstack(present))


def _factors(design: Design, term: Term) -> list[tuple[int, Factor]]:
    return [(design.factors.index(factor), factor) for factor in term.factors]


def _check_size(design: Design, counts: Sequence[int], n_groups: int, resources: Resources) -> None:
    total, largest = sum(counts), int(np.argmax(counts))
    cause = f"The model has {total:,} columns"
    if counts[largest] > 1:
        cause += f", {counts[largest]:,} of them for {design.terms[largest].label!r}"
    if total > MAX_COLUMNS:
        raise InputError(f"{cause}, and the limit is {MAX_COLUMNS:,}. Drop that term, or merge its levels.")
    if design.by:
        cause += f", in each of {n_groups:,} groups of {listing(design.by)}"
    resources.require(n_groups * total**2, cause, n_groups)
