"""The two loops over rows: sums of products, and linear forms.

Spark ships this module to its executors by value, so it imports nothing but numpy.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

Array = np.ndarray[Any, Any]

_BLOCK_ROWS = 8192  # Few enough to stay in the processor's cache, and enough to pay for the calls.
_GATHER_ROWS = 32_768  # More, so that a table of entries is used often each time that it comes into the cache.
_PANEL_ROWS = 32
_WORTH_A_SORT = 120  # Multiplications for each row.
_WORTH_A_CALL = 10_000  # Multiplications that pay for one more call to BLAS.


@dataclass(frozen=True)
class Output:
    """One result per row: the form `start`, or the sum of squares of the forms from `start` to `stop`."""

    name: str
    start: int
    stop: int
    squared: bool


@dataclass(frozen=True)
class Forms:
    """Linear forms in (1, features - shift), with one matrix and one shift per cell."""

    matrices: Array
    shift: Array
    outputs: tuple[Output, ...]
    _memo: list[tuple[list[Array], Array | None]] = field(default_factory=list)  # cached_property does not pickle.

    def evaluate(self, features: Sequence[Array], cell: Array | None, size: int) -> Array:
        """One row of values per output."""
        result = np.empty((len(self.outputs), size))
        with np.errstate(all="ignore"):  # Rows outside the fit may hold anything.
            for rows, values in self._values(features, cell, size):
                for target, output in zip(result, self.outputs, strict=True):
                    part = values[output.start : output.stop]
                    target[rows] = np.einsum("ij,ij->j", part, part) if output.squared else part[0]
        return result

    def _values(self, features: Sequence[Array], cell: Array | None, size: int) -> Iterator[tuple[Any, Array]]:
        if cell is None:
            return self._one_cell(features, size)
        work = self.matrices[0].size
        is_worth_sorting = work > _WORTH_A_SORT and work * size > _WORTH_A_CALL * len(self.matrices)
        return (self._sorted if is_worth_sorting else self._gathered)(features, cell, size)

    def _sorted(self, features: Sequence[Array], cell: Array, size: int) -> Iterator[tuple[Any, Array]]:
        order, spans = runs(cell)
        table = _stack([1.0, *features], None, slice(0, size), np.empty((len(features) + 1, size))).take(order, axis=1)
        values = np.empty((self.matrices.shape[1], size))
        for index, run in spans:
            np.matmul(self.matrices[index], table[:, run] - self.shift[index, :, None], out=values[:, run])
        yield order, values

    def _by_entry(self) -> tuple[list[Array], Array | None]:
        """Each form's entries up to its last that is ever not zero, with cells along the rows. Then the shifts."""
        forms = [np.ascontiguousarray(form[:, : _width(form)].T) for form in self.matrices.swapaxes(0, 1)]
        return forms, np.ascontiguousarray(self.shift.T) if (self.shift != self.shift[0]).any() else None

    def _gathered(self, features: Sequence[Array], cell: Array, size: int) -> Iterator[tuple[Any, Array]]:
        if not self._memo:
            self._memo.append(self._by_entry())
        forms, shifts = self._memo[0]
        table, values = (np.empty((count, min(size, _GATHER_ROWS))) for count in (len(features) + 1, len(forms)))
        for rows in _slices(size, _GATHER_ROWS):
            block, index = _stack([1.0, *features], self.shift[0] if shifts is None else None, rows, table), cell[rows]
            if shifts is not None:
                block -= shifts.take(index, axis=1, mode="clip")
            for form, target in zip(forms, values[:, : len(index)], strict=True):
                np.einsum("ij,ij->j", form.take(index, axis=1, mode="clip"), block[: len(form)], out=target)
            yield rows, values[:, : len(index)]

    def _one_cell(self, features: Sequence[Array], size: int) -> Iterator[tuple[slice, Array]]:
        matrix, shift = self.matrices[0], self.shift[0]
        # The leverage's matrix is triangular, so each panel of forms needs only the features up to some one.
        panels = [(panel, _width(matrix[panel])) for panel in _slices(len(matrix), max(_PANEL_ROWS, len(matrix) // 6))]
        table = np.empty((len(shift), min(size, _BLOCK_ROWS)))
        values = np.empty((len(matrix), table.shape[1]))
        for rows in _slices(size, _BLOCK_ROWS):
            block = _stack([1.0, *features], shift, rows, table)
            for panel, width in panels:
                np.matmul(matrix[panel, :width], block[:width], out=values[panel, : block.shape[1]])
            yield rows, values[:, : block.shape[1]]


def cross_products(
    columns: Sequence[Array | float],
    cell: Array | None,
    size: int,
    shift: Array | None = None,
    root: Array | None = None,
) -> tuple[Array, Array]:
    """The cells that occur, and for each the sums of the products of all pairs of (column - shift)·root."""
    width, step = len(columns), _BLOCK_ROWS if cell is None else max(1, size)
    total, table = np.zeros((1, width, width)), np.empty((width, min(size, step)))
    for rows in _slices(size, step):
        block = _stack(columns, shift, rows, table)
        if root is not None:
            block *= root[rows]
        if cell is None:
            total += block @ block.T
    if cell is None:
        return np.zeros(1, np.intp), total
    order, spans = runs(cell)
    table, totals = table.take(order, axis=1), np.empty((len(spans), width, width))
    for total, (_, run) in zip(totals, spans, strict=True):
        np.matmul(table[:, run], table[:, run].T, out=total)
    return np.array([index for index, _ in spans], np.intp), totals


def cell_order(cell: Array) -> Array:
    """The order that sorts the rows by cell. In a small type, numpy sorts by counting."""
    return np.argsort(cell.astype(np.min_scalar_type(cell.max(initial=0))), kind="stable")


def _width(matrix: Array) -> int:
    """The number of columns, without those at the end that are all zero."""
    return 1 + int(np.flatnonzero(matrix.any(axis=0)).max(initial=0))


def _slices(size: int, step: int) -> Iterator[slice]:
    return (slice(start, min(size, start + step)) for start in range(0, size, step))


def _stack(columns: Sequence[Array | float], shift: Array | None, rows: slice, buffer: Array) -> Array:
    block = buffer[:, : rows.stop - rows.start]
    for target, column, by in zip(block, columns, [0] * len(block) if shift is None else shift, strict=True):
        if isinstance(column, float):
            target.fill(column)
        else:
            np.subtract(column[rows], by, out=target)
    return block


def runs(cell: Array) -> tuple[Array, list[tuple[int, slice]]]:
    """The order that sorts the rows by cell, and where each cell's rows then stand."""
    order, counts = cell_order(cell), np.bincount(cell)
    present = np.flatnonzero(counts)
    spans = zip(present.tolist(), np.cumsum(counts)[present].tolist(), counts[present].tolist(), strict=True)
    return order, [(index, slice(end - count, end)) for index, end, count in spans]
