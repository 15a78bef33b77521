"""What a model would lose without some of its columns, in coordinates where XᵀWX is the identity."""

import numpy as np

from regpipe.linear.arrays import Bools, Floats, column_squares, diagonal, diagonal_matrices

_NEGLIGIBLE = 1e-7


def lost_directions(root: Floats, whitener: Floats, independent: Bools, dropped: Bools) -> Floats:
    """Orthonormal columns, padded with zero ones, that are orthogonal to all of X but the dropped columns.

    Row j of R⁻¹ is orthogonal to every column of R but the jth, so those rows span what is lost, less
    whatever an aliased column that stays would bring back.
    """
    used = independent[:, dropped]
    order = np.argsort(~used, axis=1, kind="stable")
    rows = np.take_along_axis(whitener[:, dropped], order[:, :, None], axis=1)
    basis: Floats = np.linalg.qr(rows.mT).Q * np.take_along_axis(used, order, axis=1)[:, None, :]
    aliased = ~independent & ~dropped
    spare = (root * aliased[:, None, :])[:, :, aliased.any(axis=0)]
    if not spare.size or not basis.size:
        return basis
    lengths = np.sqrt(column_squares(spare))[:, None, :]
    regained, values, _ = np.linalg.svd(basis.mT @ (spare / np.where(lengths > 0, lengths, 1)), False)
    regained *= (values > _NEGLIGIBLE)[:, None, :]
    return np.asarray(basis - basis @ regained @ regained.mT)


def log_volume(columns: Floats, used: Bools) -> Floats:
    """ln det(AᵀA) over the used columns of A."""
    padded = np.concatenate([columns * used[:, None, :], diagonal_matrices(~used)], axis=1)
    with np.errstate(divide="ignore"):
        return np.asarray(2 * np.log(np.abs(diagonal(np.asarray(np.linalg.qr(padded, mode="r"))))).sum(axis=1))
