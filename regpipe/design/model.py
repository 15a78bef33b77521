"""A fitted model: all that is needed to give any row its statistics."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from regpipe.design.coding import Coding
from regpipe.design.design import Design
from regpipe.linear.arrays import Bools, Floats, Ints, diagonal_matrices, times


@dataclass(frozen=True)
class Model:
    """Arrays are by group first. Coefficients are those of the shifted columns."""

    coding: Coding
    level: float
    n_obs: Ints
    total_weight: Floats
    sigma: Floats  # NaN where the group was not fitted.
    inference_df: Floats  # Behind coefficient tests and confidence intervals.
    thresholds: Mapping[str, Floats]
    shift: Floats  # Of [X y].
    estimate: Floats
    independent: Bools
    transform: Floats  # R⁻¹. An aliased column's is its dependency, in units of how closely rows must obey it.
    robust_root: Floats | None  # L, where LLᵀ is the covariance of R·β. None stands for the classical σ·I.

    @property
    def design(self) -> Design:
        return self.coding.design

    @cached_property
    def rank(self) -> Ints:
        return np.asarray(self.independent.sum(axis=1))

    @property
    def is_fitted(self) -> Bools:
        return ~np.isnan(self.sigma)

    @property
    def df(self) -> Floats:
        return np.where(self.is_fitted, self.n_obs - self.rank, np.nan)

    @property
    def aliased(self) -> Bools:
        return self.coding.present & ~self.independent & self.is_fitted[:, None]

    @cached_property
    def whitener(self) -> Floats:
        """T, with (XT)ᵀW(XT) the identity on the independent columns."""
        return self.transform if self.independent.all() else self.transform * self.independent[:, None, :]

    @cached_property
    def root(self) -> Floats:
        """R, with √W·X = QR. An aliased column has a zero row."""
        pivots = np.where(self.independent, 1, np.diagonal(self.transform, axis1=1, axis2=2))
        invertible = self.transform / np.where(pivots == 0, 1, pivots)[:, None, :] + diagonal_matrices(pivots == 0)
        return np.asarray(np.linalg.inv(invertible) * self.independent[:, :, None])

    @property
    def covariance_root(self) -> Floats:
        if self.robust_root is None:
            return self.whitener * self.sigma[:, None, None]
        return self.whitener @ self.robust_root

    @property
    def coefficients(self) -> Floats:
        """The estimates for the columns as users wrote them."""
        result = self.unshift(self.estimate[:, :, None])[:, :, 0]
        result[:, 0] += self.shift[:, -1]
        return result

    def unshift(self, coefficients: Floats) -> Floats:
        """Each column of coefficients, with the shifts moved back into the intercept."""
        result = coefficients.copy()
        result[:, 0] -= times(coefficients.mT, self.shift[:, :-1])
        return result
