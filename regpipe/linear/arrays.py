"""Array types, and small operations on stacks of matrices."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.intp]
Bools = NDArray[np.bool_]


def diagonal(matrices: Floats) -> Floats:
    return np.diagonal(matrices, axis1=-2, axis2=-1)


def diagonal_matrices(values: Floats | Bools) -> Floats:
    return np.asarray(values[..., None] * np.eye(values.shape[-1]))


def times(matrices: Floats, vectors: Floats) -> Floats:
    return np.asarray(np.einsum("...ij,...j->...i", matrices, vectors))


def row_squares(matrices: Floats) -> Floats:
    """The sum of squares along the last axis."""
    return np.asarray(np.einsum("...j,...j->...", matrices, matrices))


def column_squares(matrices: Floats) -> Floats:
    return row_squares(matrices.mT)


def ratio(numerator: Floats | Ints | float, denominator: Floats | Ints) -> Floats:
    """A quotient that is NaN, for undefined, where the denominator is not positive."""
    return np.asarray(numerator / np.where(denominator > 0, denominator, np.nan))


def blocks(count: int, numbers_each: int, numbers: int = 1 << 18) -> Iterator[slice]:
    """Slices of `count` items that each hold about so many numbers, to keep temporaries small."""
    size = max(1, numbers // max(1, numbers_each))
    return (slice(start, min(count, start + size)) for start in range(0, count, size))


def add_by(total: Floats, owner: Ints, values: Floats) -> None:
    """Add each of `values` to its owner's entry of `total`. The owners are in order."""
    starts = np.flatnonzero(np.diff(owner, prepend=-1))
    total[owner[starts]] += np.add.reduceat(values, starts)
