"""Everything that a row gets from a solved model is a linear form in its features, or a sum of their squares."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from regpipe.design.layout import Layout
from regpipe.linear.arrays import Floats, Ints, add_by, blocks
from regpipe.linear.kernel import Forms, Output


@dataclass(frozen=True)
class Part:
    names: tuple[str, ...]  # A column for each form, or for none.
    matrices: Floats  # By cell, form and feature.
    norm: str | None = None  # A column for the sum of their squares.


@dataclass(frozen=True)
class Projection:
    forms: Forms
    scalars: Mapping[str, Floats]  # By group, or one value for all. NaN stands for NULL.


def linear(layout: Layout, name: str, coefficients: Floats) -> Part:
    return Part((name,), layout.on_features(coefficients[:, :, None]))


def numbered(layout: Layout, prefix: str, forms: Floats) -> Part:
    return Part(_numbered(prefix, forms.shape[2]), layout.on_features(forms))


def squared_norm(layout: Layout, name: str, forms: Floats) -> Part:
    """‖Aᵀx‖² for each group's A. However many forms A has, a cell needs no more than it has features."""
    width = len(layout.features)
    if forms.shape[2] <= width:
        return Part((), layout.on_features(forms), name)
    parts = blocks(layout.n_cells, forms.shape[2] * width)
    return Part((), np.concatenate([np.linalg.qr(layout.on_features(forms, c), "r") for c in parts]), name)


def project(layout: Layout, shift: Floats, parts: Sequence[Part], scalars: Mapping[str, Floats]) -> Projection:
    outputs, start = [], 0
    for part in parts:
        count = part.matrices.shape[1]
        outputs += [Output(name, index, index + 1, False) for index, name in enumerate(part.names, start)]
        outputs += [Output(part.norm, start, start + count, True)] if part.norm else []
        start += count
    matrices = np.concatenate([part.matrices for part in parts], axis=1)
    forms = Forms(matrices, layout.feature_shift(shift)[layout.group], tuple(outputs))
    by_group = {"response_shift": shift[:, -1], **scalars}
    return Projection(forms, {name: v[:1] if (v == v[0]).all() else v for name, v in by_group.items()})


def _numbered(prefix: str, count: int) -> tuple[str, ...]:
    return tuple(f"{prefix}{index}" for index in range(count))


@dataclass(frozen=True)
class Whitening:
    """z = Tᵀx, which has an entry per column of X, as z = basis·v for a short v that a row can carry."""

    layout: Layout
    part: Part
    basis: Floats | None  # By cell, column and entry of v. None where v is z.

    @property
    def names(self) -> tuple[str, ...]:
        return self.part.names

    def expand(self, cell: Ints, sums: Floats) -> Floats:
        """Sums of z, from sums of v within cells."""
        if self.basis is None:
            return sums
        return np.asarray(np.matvec(self.basis[cell], sums))

    def gram(self, moments: Floats) -> Floats:
        """Sums of products of (z, any further columns) by group, from those of (v, the same columns) by cell."""
        if self.basis is None and self.layout.cell_keys is None:
            return moments
        return self.gram_by(self.layout.group, self.layout.n_groups, moments, slice(None))

    def gram_by(self, owner: Ints, count: int, moments: Floats, cells: slice) -> Floats:
        """The same for a run of cells, each of which has one of `count` owners, in order."""
        moments, basis = moments[cells], None if self.basis is None else self.basis[cells]
        width = moments.shape[1]
        extra = width - len(self.names)
        size = self.layout.coding.size + extra
        total = np.zeros((count, size, size))
        for part in blocks(len(owner), size * (width if count == 1 else size), 1 << 21):
            if basis is None:
                add_by(total, owner[part], moments[part])
                continue
            lift = np.pad(basis[part], ((0, 0), (0, extra), (0, extra)))
            lift[:, size - extra :, width - extra :] = np.eye(extra)
            if count == 1:
                total[0] += np.tensordot(lift @ moments[part], lift, ((0, 2), (0, 2)))
            else:
                add_by(total, owner[part], lift @ moments[part] @ lift.mT)
        return total


def whiten(layout: Layout, *transforms: Floats, norm: str | None = None, prefix: str = "v") -> Whitening:
    """The whitening by the sum of the transforms.

    Columns of very different sizes go in separate transforms, so that rounding in the large ones stays out of
    the small ones.
    """
    size, width = layout.coding.size, len(layout.features)
    if size <= width * len(transforms):
        return Whitening(layout, replace(numbered(layout, prefix, np.sum(transforms, axis=0)), norm=norm), None)
    basis = np.empty((layout.n_cells, size, width * len(transforms)))
    matrices = np.empty((layout.n_cells, basis.shape[2], width))
    for number, transform in enumerate(transforms):
        span, used = slice(number * width, (number + 1) * width), np.asarray(transform.any(axis=1))
        for cells in blocks(layout.n_cells, size * width):
            factors = np.linalg.qr(layout.on_features(transform, cells))
            basis[cells, :, span], matrices[cells, span] = (
                factors.Q * used[layout.group[cells], :, None],
                factors.R,
            )
    return Whitening(layout, Part(_numbered(prefix, basis.shape[2]), matrices, norm), basis)
