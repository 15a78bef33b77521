"""Every column of every result table, defined once. Warehouses get these as comments, and the manual lists them."""

from collections.abc import Collection, Iterable, Mapping

_ROW = {
    "row_number": "The row's place in the input, from 1. A warehouse's rows have none",
    "status": "ok, or why the row is outside the fit: missing, not_finite, zero_weight or group_not_fitted",
    "fitted": "The model's value for the row, x'b",
    "residual": "The response less fitted",
    "leverage": "How unusual the predictors are: h = w x'(X'WX)^-1 x, from 0 to 1",
    "std_residual": "The residual in standard errors: sqrt(w) e / (sigma sqrt(1 - h))",
    "student_residual": "The same with sigma from the other rows. It follows t with df - 1 degrees of freedom",
    "cooks_distance": "How far all coefficients move when the row is deleted",
    "dffits": "How far the row's own fitted value moves when it is deleted, in standard errors",
    "ci_low": "Lower confidence limit for the mean response",
    "ci_high": "Upper confidence limit for the mean response",
    "pi_low": "Lower prediction limit for a new response at the row's weight",
    "pi_high": "Upper prediction limit for a new response at the row's weight",
    "is_outlier": "The size of student_residual is past outlier_threshold",
    "is_high_leverage": "leverage is past leverage_threshold",
    "is_influential": "The size of dffits is past influence_threshold",
}

EXTRA_STATISTICS = {
    "se_fit": "The standard error of fitted, from the covariance that --se or --cluster chose",
    "loo_residual": "The residual from a fit without the row, e / (1 - h)",
    "covratio": "The determinant of the coefficients' covariance without the row, over that with it",
    "outlier_p_value": "The two-sided p-value of student_residual, not adjusted for the number of rows",
    "mahalanobis": "The distance from the centre of the predictors (from zero if there is no intercept)",
    "dfbetas": "A column dfbetas_<term> per coefficient: the row's part in it, in standard errors",
    "partial_leverage": "A column partial_leverage_<term> per formula term: h less the h without its columns",
}

PREDICTION_CHECKS = {
    "residual": _ROW["residual"],
    "std_residual": "The residual in standard errors of a new response: e / (sigma sqrt(1/w + x'(X'WX)^-1 x))",
    "is_outside_interval": "The response is outside pi_low and pi_high",
    "is_outlier": "The size of std_residual is past the model's outlier_threshold",
}

TABLES: dict[str, dict[str, str]] = {
    "diagnostics": _ROW,
    "predictions": {
        "row_number": _ROW["row_number"],
        "status": "ok, missing, not_finite, zero_weight, unseen_group, group_not_fitted, unseen_level or not_estimable",
        "fitted": _ROW["fitted"],
        "leverage": "w x'(X'WX)^-1 x. For a new row it can pass 1",
        **{name: _ROW[name] for name in ("ci_low", "ci_high", "pi_low", "pi_high", "is_high_leverage")},
        **PREDICTION_CHECKS,
    },
    "coefficients": {
        "term": "The column of the model, such as Intercept, log(income) or type[prof]",
        "estimate": "The least squares coefficient. NULL if the column is aliased",
        "std_error": "Its standard error, from the covariance that --se or --cluster chose",
        "statistic": "estimate over std_error",
        "p_value": "The two-sided p-value of statistic",
        "conf_low": "Lower confidence limit",
        "conf_high": "Upper confidence limit",
        "aliased_with": "For an aliased column, the combination of earlier columns that it equals",
        "estimate_without_flagged": "With --audit: the estimate from the rows that have no flag",
    },
    "models": {
        "status": "ok, or too_few_rows if the group leaves no residual degree of freedom",
        "n_obs": "Rows in the fit",
        "n_excluded": "Rows left out for a missing or non-finite value, or a zero weight",
        "rank": "Coefficients estimated, the intercept included",
        "df_residual": "n_obs less rank",
        "sigma": "The residual standard deviation, sqrt(RSS / df_residual)",
        "sigma_mle": "Its maximum likelihood estimate, sqrt(RSS / n_obs)",
        "r_squared": "The share of the variation explained, about the mean or, with no intercept, about zero",
        "adj_r_squared": "The same, adjusted for rank",
        "f_statistic": "The test of all coefficients but the intercept. A Wald test under --se or --cluster",
        "f_p_value": "Its p-value",
        "log_likelihood": "The normal log likelihood",
        "aic": "Akaike's criterion, counting sigma as a parameter",
        "bic": "Schwarz's criterion, counting sigma as a parameter",
        "press": "The weighted sum of squared leave-one-out residuals",
        "condition_number": "Of the columns scaled to length 1, and centred if there is an intercept",
        "n_outliers": "Rows with is_outlier",
        "n_high_leverage": "Rows with is_high_leverage",
        "n_influential": "Rows with is_influential",
        "outlier_threshold": "The cut-off for the size of student_residual",
        "leverage_threshold": "The cut-off for leverage",
        "influence_threshold": "The cut-off for the size of dffits",
    },
    "terms": {
        "term": "A term of the formula",
        "df": "The rank that it adds to the terms that do not contain it",
        "sum_sq": "The sum of squares that it adds to them (Type II)",
        "f_statistic": "Its classical F statistic",
        "p_value": "The p-value of f_statistic",
        "gvif": "The generalized variance inflation factor. NULL with no intercept, or with an aliased column",
    },
    "assumptions": {
        "test": "breusch_pagan, reset, lack_of_fit, jarque_bera or durbin_watson",
        "statistic": "The test's statistic",
        "df": "Its degrees of freedom, or those of its numerator",
        "p_value": "Its p-value",
        "effect_size": "How much the assumption is broken, on a scale that does not grow with n",
        "finding": "What is wrong and what to try. NULL if there is nothing to act on",
    },
    "calibration": {
        "bin": "The tenth of the fitted values, from 1 for the lowest",
        "n_obs": "Rows in it",
        "mean_fitted": "Their mean fitted value",
        "mean_residual": "Their mean residual: the model's bias there",
        "sd_residual": "The standard deviation of their residuals",
        "pi_coverage": "The share of them whose response is inside the prediction interval",
    },
    "review": {
        "review_rank": "From 1, for the row most likely to be a gross error",
        "reason": "What makes the row odd, in words",
        "driver_term": "The column that agrees least with the row's other columns",
    },
    "segments": {
        "segment_column": "The column given to --segment",
        "segment": "Its value, as text",
        "n_obs": "The segment's rows in the fit",
        "n_flagged": "Those with any flag",
        "mean_residual": "Their weighted mean residual",
        "cooks_distance": "How far all coefficients move when the whole segment is deleted",
        "driver_term": "The coefficient that moves by the most standard errors",
        "shift_in_se": "Its estimate with the segment less that without, in standard errors",
        "status": "ok, or loses_rank if the model cannot be estimated without the segment",
        "finding": "Set if the segment's residuals are too far to one side for chance, or it loses rank",
    },
}
ROW_TABLES = ("diagnostics", "predictions")

_ANY_ROW_TABLE = {*_ROW, *EXTRA_STATISTICS, *TABLES["predictions"], "term"} - {"dfbetas", "partial_leverage"}
_ANY_TABLE = {name for table in TABLES.values() for name in table} | _ANY_ROW_TABLE | {"run_id", "run_at"}


def describe(table: str, column: str) -> str | None:
    known: Mapping[str, str] = TABLES[table]
    if table in ("diagnostics", "review"):
        known = _ROW | EXTRA_STATISTICS | TABLES[table]
        column = next((name for name in ("dfbetas", "partial_leverage") if column.startswith(f"{name}_")), column)
    return known.get(column)


def input_names(names: Iterable[str], by: Collection[str], ours: Collection[str] = ()) -> dict[str, str]:
    """What input columns are called in the results. SQL ignores letter case, so collisions do too.

    A group's column stands in every table, and has the same name in all.
    """
    result = {name: name for name in names}
    taken, reserved = {name.lower() for name in result}, _ANY_ROW_TABLE | {name.lower() for name in ours}
    for name in result:
        is_pattern = name == "*" or (name.startswith("^") and name.endswith("$"))  # To Polars.
        if name.lower() in reserved or (name in by and (name.lower() in _ANY_TABLE or is_pattern)):
            while result[name].lower() in taken:
                result[name] = f"input_{result[name]}"
            taken.add(result[name].lower())
    return result
