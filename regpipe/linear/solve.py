"""Solving for [X y] from sums of products, and refining until no digits are lost.

Each pass sums the products of Z = [X y]·T, for the triangular T of the pass before, and factors them. The
first T is the identity. Later ones make X's columns nearly orthonormal and y the residual, so those sums
lose nothing. This is shifted CholeskyQR with iterative refinement.
"""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace

import numpy as np

from regpipe.linear.arrays import (
    Bools,
    Floats,
    Ints,
    blocks,
    column_squares,
    diagonal,
    diagonal_matrices,
    row_squares,
    times,
)
from regpipe.linear.cholesky import RESOLUTION, Cholesky, cholesky

DOUBLE_PRECISION = 1e-14  # What text with 15 digits, as spreadsheets write it, keeps of a value.
SINGLE_PRECISION = 2.0**-24
_ACCEPTED_LOSS = 1e3  # The factor by which one pass may magnify the rounding of its sums.


@dataclass(frozen=True)
class Solution:
    """Matrices here span X's columns and then y, each less its shift."""

    n_obs: Ints
    total_weight: Floats
    present: Bools  # The columns that this group's model has at all.
    shift: Floats
    root: Floats  # R, with [X y] = Q·R.
    transform: Floats  # R⁻¹. Its last column is (-β, 1), and an aliased column's is its dependency.
    independent: Bools
    residual_sum_of_squares: Floats
    rounding: Floats  # The norm that each column of [X y]·T could owe to rounding in the inputs alone.
    settled: Bools

    @property
    def rank(self) -> Ints:
        return np.asarray(self.independent.sum(axis=1))

    @property
    def estimate(self) -> Floats:
        return 0.0 - self.transform[:, :-1, -1]

    @property
    def effects(self) -> Floats:
        """Qᵀy: the response's part along each column, beyond the columns before it."""
        return self.root[:, :-1, -1] * self.independent

    def take(self, groups: Ints | slice) -> "Solution":
        return Solution(*(getattr(self, item.name)[groups] for item in fields(self)))

    def put(self, groups: Ints, part: "Solution") -> None:
        for item in fields(self):
            getattr(self, item.name)[groups] = getattr(part, item.name)


def _join(parts: Sequence[Solution]) -> Solution:
    return Solution(*(np.concatenate([getattr(part, item.name) for part in parts]) for item in fields(Solution)))


def solve(
    gram: Floats, n_obs: Ints, total_weight: Floats, present: Bools, shift: Floats, precision: Floats
) -> Solution:
    """The first solution, from the sums of the shifted columns themselves."""
    parts = []
    for part in blocks(len(gram), gram[0].size):
        used = np.pad(present[part], ((0, 0), (0, 1)), constant_values=True)
        sums = gram[part] if used.all() else gram[part] * (used[:, :, None] & used[:, None, :])
        rounding = precision * _raw_norms(diagonal(sums), shift[part], total_weight[part])
        factor, settled, residual = _factor(sums, rounding, n_obs[part])
        first = Solution(
            n_obs[part], total_weight[part], present[part], shift[part], factor.root, factor.inverse,
            factor.independent[:, :-1], residual, rounding, settled,
        )  # fmt: skip
        parts.append(replace(first, rounding=_rounding(first, precision)))
    return _join(parts)


def refine(previous: Solution, gram: Floats, precision: Floats) -> Solution:
    """A better solution, from the sums of the columns as `previous` transforms them."""
    factor, settled, residual = _factor(gram, _rounding(previous, precision), previous.n_obs)
    independent = factor.independent[:, :-1]
    transform = previous.transform @ factor.inverse
    root = factor.root @ previous.root
    lost = (previous.independent & ~independent).any(axis=1)
    if lost.any():
        # Later columns were built on one that proved to be noise. Take it out of them.
        rows = transform[lost] / diagonal(transform[lost])[:, :, None]
        dependent = np.pad(~independent[lost], ((0, 0), (0, 1)))
        elimination = np.where(dependent[:, :, None], rows, np.eye(rows.shape[-1]))
        transform[lost] = transform[lost] @ np.linalg.inv(elimination)
        root[lost] = elimination @ root[lost]
    was_whitened = (np.abs(factor.squared_pivots[:, :-1] - 1) < 0.5) | ~independent
    settled &= was_whitened.all(axis=1) & (independent == previous.independent).all(axis=1)
    settled |= previous.n_obs <= independent.sum(axis=1)
    better = replace(
        previous, root=root, transform=transform, independent=independent,
        residual_sum_of_squares=residual, settled=settled,
    )  # fmt: skip
    return replace(better, rounding=_rounding(better, precision))


def recentre(solution: Solution, shiftable: Bools) -> Solution:
    """Move each shift that is far from its group's mean to that mean. The intercept absorbs the change."""
    root, transform = solution.root.copy(), solution.transform.copy()
    far = shiftable & (root[:, 0] ** 2 > 16 * _centred_squares(solution))
    shift = solution.shift + np.where(far, root[:, 0] / root[:, 0, :1], 0)
    step = shift - solution.shift
    root[:, 0] -= root[:, 0, :1] * step
    transform[:, 0] += times(transform.mT, step)
    return replace(solution, shift=shift, root=root, transform=transform)


def _factor(gram: Floats, rounding: Floats, n_obs: Ints) -> tuple[Cholesky, Bools, Floats]:
    """The factor, whether it can be trusted, and the residual sum of squares."""
    squares = diagonal(gram)
    floor = np.maximum(RESOLUTION * squares, rounding**2)
    floor[:, -1] = np.inf  # The residual is not rescaled.
    factor = cholesky(gram, floor)
    is_rounding = np.maximum(factor.squared_pivots, RESOLUTION * squares) <= rounding**2
    decided = (factor.independent | is_rounding)[:, :-1].all(axis=1)
    inflation = (squares * row_squares(factor.whitener)).max(axis=1)
    residual = np.where(is_rounding[:, -1], 0, np.maximum(factor.squared_pivots[:, -1], 0))
    # A balanced factor with L levels inflates the intercept L times, and its counts are exact.
    accepted = max(_ACCEPTED_LOSS, 4 * gram.shape[-1])
    accurate = (inflation <= accepted) & (is_rounding[:, -1] | (squares[:, -1] <= _ACCEPTED_LOSS * residual))
    too_small = n_obs <= factor.independent.sum(axis=1)
    return factor, (decided & accurate) | too_small, residual


def _centred_squares(solution: Solution) -> Floats:
    """Each column's sum of squares beyond the first column. A dependent column's remainder counts as none."""
    squares = column_squares(solution.root[:, 1:-1] * solution.independent[:, 1:, None])
    squares[:, -1] += solution.residual_sum_of_squares
    return squares


def _raw_norms(squares: Floats, shift: Floats, total_weight: Floats) -> Floats:
    """A bound on each column's norm before it was shifted."""
    return np.asarray(np.sqrt(squares) + np.abs(shift) * np.sqrt(total_weight)[:, None])


def _rounding(solution: Solution, precision: Floats) -> Floats:
    squares = _centred_squares(solution) + (solution.root[:, 0] * solution.independent[:, :1]) ** 2
    norms = _raw_norms(squares, solution.shift, solution.total_weight)
    return precision * times(np.abs(solution.transform).mT, norms)


def condition_number(root: Floats, independent: Bools) -> Floats:
    """The ratio of the extreme singular values of the independent columns, each scaled to length 1."""
    if not root.shape[-1]:
        return np.ones(len(root))
    root = root * (independent[:, :, None] & independent[:, None, :]) + diagonal_matrices(~independent)
    root /= np.sqrt(column_squares(root))[:, None, :]
    values = np.linalg.eigvalsh(root.mT @ root)
    doubtful = values[:, 0] < 1e-6 * values[:, -1]  # Squaring has cost these too many digits.
    values[doubtful] = np.linalg.svd(root[doubtful], compute_uv=False)[:, ::-1] ** 2
    return np.asarray(np.sqrt(values[:, -1] / values[:, 0]))
