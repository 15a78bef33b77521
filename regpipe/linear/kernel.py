"""The two loops over rows: sums of products, and linear forms.

Spark ships this module to its executors by value, so it imports nothing but numpy.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

Array = np.ndarray[Any, Any]

_BLOCK_ROWS = 4096  # A block of a narrow model stays in the processor's cache.
_PANEL_ROWS = 32
_WORTH_A_CALL = 20_000  # Multiplications that pay for one more call to BLAS.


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

    def evaluate(self, features: Sequence[Array], cell: Array | None, size: int) -> Array:
        """One row of values per output."""
        result = np.empty((len(self.outputs), size))
        with np.errstate(all="ignore"):  # Rows outside the fit may hold anything.
            for rows, values in self._values(features, cell, size):
                for target, output in zip(result, self.outputs, strict=True):
                    part = values[output.start : output.stop]
                    target[rows] = np.einsum("ij,ij->j", part, part) if output.squared else part[0]
        return result

    def _values(
        self, features: Sequence[Array], cell: Array | None, size: int
    ) -> Iterator[tuple[Any, Array]]:
        if cell is None:
            yield from self._one_cell(features, size)
            return
        table = _stack([1.0, *features], slice(0, size), np.empty((len(features) + 1, size)))
        if self.matrices[0].size * size > _WORTH_A_CALL * len(self.matrices):
            order, runs = _runs(cell)
            table, values = table.take(order, axis=1), np.empty((self.matrices.shape[1], size))
            for index, run in runs:
                np.matmul(
                    self.matrices[index], table[:, run] - self.shift[index, :, None], out=values[:, run]
                )
            yield order, values
            return
        for rows in _slices(size, max(16, 200_000 // self.matrices[0].size)):
            centred = table[:, rows].T - self.shift.take(cell[rows], axis=0)
            yield rows, np.matvec(self.matrices.take(cell[rows], axis=0), centred).T

    def _one_cell(self, features: Sequence[Array], size: int) -> Iterator[tuple[slice, Array]]:
        matrix, shift = self.matrices[0], self.shift[0]
        # The leverage's matrix is triangular, so each panel of forms needs only the features up to some one.
        panels = [
            (panel, 1 + int(np.flatnonzero(matrix[panel].any(axis=0)).max(initial=0)))
            for panel in _slices(len(matrix), max(_PANEL_ROWS, len(matrix) // 6))
        ]
        table = np.empty((len(shift), min(size, _BLOCK_ROWS)))
        values = np.empty((len(matrix), table.shape[1]))
        for rows in _slices(size, _BLOCK_ROWS):
            block = _stack([1.0, *features], rows, table)
            if shift.any():
                block -= shift[:, None]
            for panel, width in panels:
                np.matmul(matrix[panel, :width], block[:width], out=values[panel, : block.shape[1]])
            yield rows, values[:, : block.shape[1]]


def cross_products(columns: Sequence[Array], cell: Array | None) -> tuple[Array, Array]:
    """The cells that occur, and for each the sums of the products of all pairs of columns."""
    size, width = len(columns[0]), len(columns)
    if cell is None:
        total, table = np.zeros((1, width, width)), np.empty((width, min(size, _BLOCK_ROWS)))
        for rows in _slices(size, _BLOCK_ROWS):
            block = _stack(columns, rows, table)
            total += block @ block.T
        return np.zeros(1, np.intp), total
    order, runs = _runs(cell)
    table, totals = np.stack([column.take(order) for column in columns]), np.empty((len(runs), width, width))
    for total, (_, run) in zip(totals, runs, strict=True):
        np.matmul(table[:, run], table[:, run].T, out=total)
    return np.array([index for index, _ in runs], np.intp), totals


def _slices(size: int, step: int) -> Iterator[slice]:
    return (slice(start, min(size, start + step)) for start in range(0, size, step))


def _stack(columns: Sequence[Array | float], rows: slice, buffer: Array) -> Array:
    block = buffer[:, : rows.stop - rows.start]
    for target, column in zip(block, columns, strict=True):
        target[:] = column if isinstance(column, float) else column[rows]
    return block


def _runs(cell: Array) -> tuple[Array, list[tuple[int, slice]]]:
    """The order that sorts the rows by cell, and where each cell's rows then stand."""
    counts = np.bincount(cell)
    order = np.argsort(cell.astype(np.min_scalar_type(len(counts))), kind="stable")
    present = np.flatnonzero(counts)
    spans = zip(present.tolist(), np.cumsum(counts)[present].tolist(), counts[present].tolist(), strict=True)
    return order, [(index, slice(end - count, end)) for index, end, count in spans]
