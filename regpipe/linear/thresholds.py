"""The cut-offs behind the three flags. docs/flags.md gives the reasons for them."""

import numpy as np

from regpipe.linear.arrays import Floats
from regpipe.linear.distributions import t_quantile


def scaled(n: Floats, p: Floats) -> dict[str, Floats]:
    df = n - p
    return {
        "outlier_threshold": t_quantile(0.05 / (2 * n), df - 1),
        "leverage_threshold": np.minimum(np.maximum(2, np.log(n)) * p / n, (1 + p / n) / 2),
        "influence_threshold": np.maximum(0.5, 3 * np.sqrt(p / df)),
    }


def textbook(n: Floats, p: Floats) -> dict[str, Floats]:
    return {
        "outlier_threshold": np.where(np.isnan(n), np.nan, 2),
        "leverage_threshold": 2 * p / n,
        "influence_threshold": 2 * np.sqrt(p / n),
    }


RULES = {"scaled": scaled, "textbook": textbook}
