"""R's results on 13 public data sets, on every engine."""

import polars as pl
import pytest

from tests.support import CASES, assert_close, assert_same_table, case, read_table

pytestmark = pytest.mark.parametrize("name", CASES)


def as_r_spells(terms):
    return terms.str.replace_all(r"[\[\]]", "").replace("Intercept", "(Intercept)").to_list()


def test_fit_matches_r(engine, name):
    given = case(name)
    run = engine.fit(given.data, given.formula, stats=["covratio", "outlier_p_value", "dfbetas"], **given.options)

    expected = given.expected("coefficients")
    assert as_r_spells(run.coefficients["term"]) == expected["term"].to_list()
    for column in ("estimate", "std_error", "statistic", "conf_low", "conf_high"):
        assert_close(run.coefficients[column], expected[column])
    assert_close(run.coefficients["p_value"], expected["p_value"], atol=0)

    for column in given.expected("model").drop("bp_statistic", "reset_statistic", *given.options.get("by", [])):
        assert_close(run.models[column.name], column, atol=0)

    expected = given.expected("rows").drop("row_number")
    # R has no fitted value for a row that lacks only its response or weight. regpipe has.
    is_compared = expected["fitted"].is_not_null()
    assert run.rows["leverage"].is_null().to_list() == expected["leverage"].is_null().to_list()
    for column in expected.filter(is_compared):
        assert_close(run.rows.filter(is_compared)[column.name], column)
    assert_close(run.rows["outlier_p_value"], expected["outlier_p_value"], atol=0)

    ours = run.rows.select(pl.selectors.starts_with("dfbetas_"))
    for got, wanted in zip(ours, given.expected("dfbetas").drop("row_number"), strict=True):
        assert_close(got, wanted)


def test_robust_errors_match_r(engine, name):
    given = case(name)
    expected = given.expected("coefficients")
    choices = {f"se_{kind}": {"se": kind} for kind in ("hc0", "hc1", "hc2", "hc3")}
    if "cluster" in given.spec:
        choices["se_cluster"] = {"cluster": given.spec["cluster"]}
    for column, options in choices.items():
        run = engine.fit(given.data, given.formula, no_rows=True, **given.options, **options)
        assert_close(run.coefficients["std_error"], expected[column], what=column)


def test_scoring_the_fitted_rows_and_the_exported_sql_agree_with_the_fit(engine, name):
    given = case(name)
    fit = engine.fit(given.data, given.formula, **given.options)
    scored = engine.score(fit, given.data).rows
    in_fit = fit.rows["status"] == "ok"
    for column in ("fitted", "residual", "leverage", "ci_low", "ci_high", "pi_low", "pi_high"):
        assert_close(scored.filter(in_fit)[column], fit.rows.filter(in_fit)[column])
    exported = engine.exported(fit, read_table(given.data))
    assert exported.columns == scored.columns
    assert_same_table(exported[:, exported.columns.index("status") :], scored[:, scored.columns.index("status") :])
