"""The identities that the row pass must reproduce. They catch a source that changed, and our own faults."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from regpipe.design.model import Model
from regpipe.errors import VerificationError
from regpipe.linear.arrays import Floats
from regpipe.linear.solve import DOUBLE_PRECISION, Solution
from regpipe.queries.asks import Totals, count
from regpipe.queries.dialects import number

_TOLERANCE = 1e-8


@dataclass(frozen=True)
class Verification:
    model: Model
    solution: Solution
    first_pass: Mapping[str, Floats]

    @property
    def leverage_tolerance(self) -> Floats:
        """Evaluating a row of an ill-conditioned design loses digits, however exact the solution."""
        noise = self.solution.rounding[:, :-1] * DOUBLE_PRECISION / self.model.coding.precision[:-1]
        return np.asarray(_TOLERANCE * np.maximum(self.model.rank, 1) + (noise * self.model.independent).sum(axis=1))

    def totals(self) -> Totals:
        """What the row pass sums, for these checks and for the table of models."""
        most = number(1 + self.leverage_tolerance.max())
        values = {
            "rows": count("TRUE"),
            "in_fit": count("in_fit"),
            "hat": "hat",
            "out_of_range": count(f"NOT (hat >= 0 AND hat <= {most})"),
            "squares": "CASE WHEN in_fit THEN weight * residual * residual END",
            "press": "squared_residual / slack",
            "alone": count("leverage = 1"),
            "n_outliers": count("is_outlier"),
            "n_high_leverage": count("is_high_leverage"),
            "n_influential": count("is_influential"),
            "n_flagged": count("is_flagged"),
        }
        return Totals(values, self.model.coding.n_groups, "COALESCE(group_id, 0)")

    def check(self, totals: Mapping[str, Floats]) -> dict[str, dict[str, object]]:
        """What `run.json` records. Raises if any identity fails."""
        model, fitted = self.model, self.model.is_fitted
        expected = self.solution.residual_sum_of_squares * fitted
        noise = self.solution.rounding[:, -1]
        miscounted = np.abs(totals["rows"] - self.first_pass["rows"]) + np.abs(totals["in_fit"] - model.n_obs * fitted)
        checks = {
            "same_rows": ("the two passes saw different numbers of rows", miscounted, 0.0),
            "leverage_sum": (
                "the leverages do not add up to the rank",
                np.abs(totals["hat"] - model.rank * fitted),
                self.leverage_tolerance,
            ),
            "leverage_range": ("a leverage is outside 0 to 1", totals["out_of_range"], 0.0),
            "residual_sum_of_squares": (
                "the squared residuals do not add up to the first pass's sum",
                np.abs(totals["squares"] - expected),
                _TOLERANCE * expected + 2 * noise * (np.sqrt(expected) + noise),
            ),
        }
        if failed := [text for text, error, allowed in checks.values() if not (error <= allowed).all()]:
            raise VerificationError(
                f"Self-verification failed, and nothing was published: {'; '.join(failed)}. Most likely the source "
                "changed during the run, or its query or --where gives other rows each time (random(), now(), or "
                "LIMIT without ORDER BY). If neither is so, this is a fault in regpipe."
            )
        return {name: {"passed": True, "largest_error": float(error.max())} for name, (_, error, _) in checks.items()}
