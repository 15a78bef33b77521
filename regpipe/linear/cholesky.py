"""A Cholesky factorization that passes over dependent columns, which LAPACK's does not do in order."""

from dataclasses import dataclass

import numpy as np

from regpipe.linear.arrays import Bools, Floats, diagonal

# A squared pivot below this share of its diagonal entry may be nothing but the rounding of the sums.
RESOLUTION = 1e-10


@dataclass(frozen=True)
class Cholesky:
    """R with RᵀR = G over the independent columns, and its inverse.

    A column that was passed over has 1 on the diagonal and zeros to the right of it. Its column of the
    inverse is therefore the combination of columns that leaves only its remainder.
    """

    root: Floats
    inverse: Floats
    independent: Bools
    squared_pivots: Floats

    @property
    def whitener(self) -> Floats:
        return np.asarray(self.inverse * self.independent[:, None, :])


def cholesky(gram: Floats, floor: Floats | None = None) -> Cholesky:
    """Factor each matrix of a stack, passing over columns whose squared pivot is at most `floor`."""
    floor = RESOLUTION * diagonal(gram) if floor is None else floor
    result = Cholesky(np.zeros(gram.shape), np.zeros(gram.shape), np.zeros(floor.shape, bool), np.zeros(floor.shape))
    if gram.shape[-1]:
        _factor(gram, floor, result, 0)
    return result


def _factor(gram: Floats, floor: Floats, into: Cholesky, start: int) -> None:
    """Halve the columns, so that the work is in matrix products for one large matrix and many small ones."""
    size = gram.shape[-1]
    if size == 1:
        square = into.squared_pivots[:, start] = gram[:, 0, 0]
        independent = into.independent[:, start] = square > floor[:, start]
        pivot = into.root[:, start, start] = np.sqrt(np.where(independent, square, 1))
        into.inverse[:, start, start] = 1 / pivot
        return
    half = size // 2
    left, right = slice(start, start + half), slice(start + half, start + size)
    _factor(gram[:, :half, :half], floor, into, start)
    corner = into.inverse[:, left, left].mT @ gram[:, :half, half:]
    corner *= into.independent[:, left, None]
    into.root[:, left, right] = corner
    _factor(gram[:, half:, half:] - corner.mT @ corner, floor, into, start + half)
    into.inverse[:, left, right] = -(into.inverse[:, left, left] @ corner) @ into.inverse[:, right, right]
