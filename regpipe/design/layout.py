"""How a row's few numbers stand for its many columns of X.

A cell is a group together with one level of each *cell factor*. Within a cell, a row of X is a fixed linear
map of the row's *features*: 1, the numeric terms, and 0/1 indicators for the other factors. So sums over
rows involve only features, whatever the number of levels, and no n×p matrix of dummies exists.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import polars as pl

from regpipe.design.coding import Coding
from regpipe.formula.syntax import Node
from regpipe.linear.arrays import Floats, Ints, blocks

Key = str | int | float


@dataclass(frozen=True)
class Feature:
    numeric: tuple[Node, ...] = ()
    indicators: tuple[tuple[str, Key], ...] = ()  # It is 0 unless each of these columns has that value.
    shiftable: bool = False


@dataclass(frozen=True)
class Slots:
    """The entries that a row of X can have: each is one feature, in a column that depends on the cell."""

    features: tuple[Feature, ...]
    feature: Ints  # By slot.
    term: Ints  # By slot.
    slot: Ints  # By column of X.


def slots_of(coding: Coding, cell_factors: Sequence[int]) -> Slots:
    design = coding.design
    values = [levels.values.to_list() for levels in coding.levels]
    others = [index for index in range(len(values)) if index not in cell_factors]

    def indicator(index: int, level: int) -> tuple[str, Key]:
        return design.factors[index].name, values[index][level]

    features, slots, slot = {Feature(): 0}, dict[tuple[int, int], int](), []
    for term, level, shiftable in zip(coding.term.tolist(), coding.level, coding.shiftable.tolist(), strict=False):
        indicators = tuple(indicator(index, level[index]) for index in others if level[index] >= 0)
        feature = Feature(design.terms[term].numeric, indicators, shiftable)
        slot.append(slots.setdefault((features.setdefault(feature, len(features)), term), len(slots)))
    for index in others:  # Every level gets an indicator, so that a row with none of them can be told.
        for number in range(len(values[index])):
            features.setdefault(Feature((), (indicator(index, number),)), len(features))
    pairs = np.array(list(slots), np.intp).reshape(-1, 2)
    return Slots(tuple(features), pairs[:, 0], pairs[:, 1], np.array(slot, np.intp))


@dataclass(frozen=True)
class Layout:
    coding: Coding
    cell_factors: tuple[int, ...]
    slots: Slots
    members: Ints  # The coding's groups that this layout covers. Its own group numbers index this.
    group: Ints  # By cell, in order.
    level: Ints  # By cell and cell factor.
    segment: tuple[str, pl.Series] | None = None  # One more column that splits cells, and its key by cell.

    @property
    def features(self) -> tuple[Feature, ...]:
        return self.slots.features

    @property
    def n_groups(self) -> int:
        return len(self.members)

    @property
    def n_cells(self) -> int:
        return len(self.group)

    @cached_property
    def group_keys(self) -> pl.DataFrame | None:
        """The keys that a row must have to be in each group."""
        design = self.coding.design
        if not design.by:
            return None
        keys = zip(design.by, self.coding.groups[self.members], strict=True)
        return pl.DataFrame({design.key(name): values for name, values in keys})

    @cached_property
    def cell_keys(self) -> pl.DataFrame | None:
        """The same for each cell, unless the cells are just the groups."""
        design = self.coding.design
        keys = {
            design.key(design.factors[index].name): self.coding.levels[index].values.gather(level)
            for index, level in zip(self.cell_factors, self.level.T, strict=True)
        }
        if self.segment:
            keys[design.key(self.segment[0])] = self.segment[1]
        return pl.DataFrame({"group_id": self.group, **keys}) if keys else None

    @cached_property
    def column(self) -> Ints:
        """By cell and slot: the column of X, or the number of columns where the entry has none."""
        coding, slots = self.coding, self.slots
        if not self.cell_factors:
            return np.broadcast_to(np.arange(coding.size), (self.n_cells, coding.size))
        result = np.empty((self.n_cells, len(slots.feature)), np.intp)
        for slot in range(len(slots.feature)):
            columns = np.flatnonzero(slots.slot == slot)
            level = coding.level[columns][:, self.cell_factors]
            wanted, found = np.zeros(self.n_cells, np.intp), np.zeros(len(columns), np.intp)
            for index in np.flatnonzero(level[0] >= 0):
                radix = len(coding.levels[self.cell_factors[index]].values)
                wanted, found = wanted * radix + self.level[:, index], found * radix + level[:, index]
            order = np.argsort(found)
            place = order[np.searchsorted(found[order], wanted).clip(max=len(found) - 1)]
            result[:, slot] = np.where(found[place] == wanted, columns[place], coding.size)
        return result

    def only(self, groups: Ints) -> "Layout":
        """The layout for some of the groups, numbered anew."""
        kept = np.isin(self.group, groups)
        group = np.searchsorted(groups, self.group[kept])
        return replace(self, members=self.members[groups], group=group, level=self.level[kept])

    def feature_shift(self, shift: Floats) -> Floats:
        """Shifts by group and column, as shifts by group and feature."""
        result = np.zeros((len(shift), len(self.features)))
        columns = np.flatnonzero(self.coding.shiftable[:-1])
        result[:, self.slots.feature[self.slots.slot[columns]]] = shift[:, columns]
        return result

    def assemble(self, moments: Floats) -> Floats:
        """Each group's [X y]ᵀW[X y], from each cell's sums of products of the features and y."""
        size, feature = self.coding.size, np.append(self.slots.feature, -1)
        if not self.cell_factors:
            is_whole = len(feature) == moments.shape[1] and (np.diff(feature[:-1]) == 1).all()
            return moments if is_whole else moments[:, feature[:, None], feature]
        gram = np.zeros((self.n_groups, size + 2, size + 2))
        for cells in blocks(self.n_cells, len(feature) ** 2):
            column = self.column[cells]
            column = np.pad(column + (column == size), ((0, 0), (0, 1)), constant_values=size)
            rows = (self.group[cells, None] * (size + 2) + column) * (size + 2)
            index = rows[:, :, None] + column[:, None, :]
            np.add.at(gram.reshape(-1), index.ravel(), moments[cells][:, feature[:, None], feature].ravel())
        return gram[:, :-1, :-1]

    def on_features(self, forms: Floats, cells: slice = slice(None)) -> Floats:
        """Linear forms by group, column and form, as forms by cell, form and feature."""
        group, column = self.group[cells], self.column[cells]
        result = np.zeros((len(group), forms.shape[2], len(self.features)))
        if not self.cell_factors:
            result[:, :, self.slots.feature] = (forms[cells] if self.segment is None else forms[group]).mT
            return result
        for slot, feature in enumerate(self.slots.feature):
            used = np.flatnonzero(column[:, slot] < self.coding.size)
            result[used, :, feature] += forms[group[used], column[used, slot]]
        return result

    def design_rows(self, cell: Ints, features: Floats) -> Floats:
        """The rows of X for a few rows' cells and features."""
        rows = np.zeros((len(cell), self.coding.size + 1))
        np.put_along_axis(rows, self.column[cell], features[:, self.slots.feature], axis=1)
        return np.asarray(rows[:, :-1] * self.coding.present[self.members[self.group[cell]]])
