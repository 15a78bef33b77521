"""Tail areas and quantiles. scipy is imported late, because that takes as long as a small fit."""

import numpy as np

from regpipe.linear.arrays import Floats, Ints

Degrees = Floats | Ints

# Past this, deleting a row leaves no residual that can be told from rounding: see sql/fit_rows.sql.
DELETION_RESOLUTION = 1e-12
_POWERS_PER_COSINE = 6  # More would cost digits.
_SERIES_NODES = 96
_SERIES_TOLERANCE = 3e-13


def t_quantile(tail: Floats | float, df: Degrees) -> Floats:
    """The t that has the area `tail` above it. Many groups share few sizes, so each is computed once."""
    from scipy.special import stdtrit

    pairs, index = np.unique(np.nan_to_num(df + 1j * tail), return_inverse=True)
    return np.asarray(-stdtrit(pairs.real, pairs.imag)[index])


def t_p_value(statistic: Floats, df: Degrees) -> Floats:
    from scipy.special import stdtr

    return np.asarray(2 * stdtr(df, -np.abs(statistic)))


def f_p_value(statistic: Floats, numerator_df: Degrees, denominator_df: Degrees) -> Floats:
    from scipy.special import fdtrc

    return np.asarray(fdtrc(numerator_df, denominator_df, statistic))


def chi_squared_p_value(statistic: Floats, df: Degrees) -> Floats:
    from scipy.special import chdtrc

    return np.asarray(chdtrc(df, statistic))


def normal_p_value(statistic: Floats) -> Floats:
    return chi_squared_p_value(statistic**2, np.ones(1))


def t_tail_series(df: Degrees) -> tuple[Floats, Floats]:
    """What SQL, which has no t distribution, needs to compute its two-sided tail p.

    With z² = df·ln(1 + t²/df), the function ln p + z²/2 is smooth in z/(z + 4). Returns the largest z that
    can matter, and that function's Chebyshev series up to there. Cosines are slow, so with x = cos θ the series is
    written as Σ cos(6jθ)·Σ a[j, k]·xᵏ, and given as a by group, j and k.
    """
    sizes, index = np.unique(np.maximum(df, 1), return_inverse=True)
    largest = np.minimum(37, np.sqrt(-sizes * np.log(DELETION_RESOLUTION / 2)))
    angles = (np.arange(_SERIES_NODES) + 0.5) * np.pi / _SERIES_NODES
    share = (np.cos(angles) + 1) / 2 * (largest / (largest + 4))[:, None]
    z, nu = 4 * share / (1 - share), sizes[:, None]
    values = np.log(t_p_value(np.sqrt(nu * np.expm1(z**2 / nu)), nu)) + z**2 / 2
    series = values @ np.cos(np.outer(angles, np.arange(_SERIES_NODES))) * 2 / _SERIES_NODES
    cosines = 1 + np.flatnonzero(np.abs(series).max(axis=0) > _SERIES_TOLERANCE).max() // _POWERS_PER_COSINE
    cosine, power = np.divmod(np.arange(cosines * _POWERS_PER_COSINE), _POWERS_PER_COSINE)
    basis = np.cos(np.outer(angles, cosine * _POWERS_PER_COSINE)) * np.cos(angles)[:, None] ** power
    return largest[index], np.linalg.lstsq(basis, values.T)[0].T.reshape(len(sizes), cosines, -1)[index]
