"""Robust and clustered errors, against statsmodels."""

import numpy as np
import polars as pl
import pytest
import statsmodels.api as sm
from scipy import stats

import regpipe
from regpipe.engines import buckets, embedded
from tests.support import (
    assert_close,
    assert_same_table,
    plain_fit,
    simulated,
    trap,
)


@pytest.mark.parametrize("options", [{"se": "hc0"}, {"se": "hc3"}, {"cluster": "unit"}])
def test_robust_inference_matches_statsmodels(engine, options):
    data = simulated(7, 200).with_columns(unit=pl.Series(np.arange(200) % 23))
    run = engine.fit(data, "y ~ a * f + b", weights="w", by="g", **options)
    for (key,), part in data.group_by("g"):
        plain = plain_fit(part, run, weights="w")
        root = np.sqrt(plain.w)
        kind = (
            {"cov_type": "cluster", "cov_kwds": {"groups": part["unit"].to_numpy()}}
            if "cluster" in options
            else {"cov_type": options["se"]}
        )
        expected = sm.OLS(plain.y * root, plain.x * root[:, None]).fit(use_t=True, **kind)
        coefficients, wald = run.coefficients.filter(g=key), expected.f_test(np.eye(7)[1:])
        assert_close(coefficients["p_value"], expected.pvalues, atol=0)
        assert_close(coefficients["conf_high"], expected.conf_int()[:, 1])
        assert_close(run.models.filter(g=key)["f_statistic", "f_p_value"].row(0), [wald.fvalue, wald.pvalue], atol=0)
        margin = stats.t.isf(0.025, wald.df_denom) * np.sqrt(
            np.einsum("ij,jk,ik->i", plain.x, expected.cov_params(), plain.x)
        )
        assert_close(run.rows.filter(g=key)["ci_high"], plain.fitted + margin)
    assert_same_table(engine.exported(run, data)["ci_low", "pi_low"], run.rows["ci_low", "pi_low"])


def test_clusters_that_span_batches():
    n = 300_000
    data = simulated(1, n).with_columns(unit=pl.Series(np.arange(n) // 2))
    result = regpipe.fit(data, "y ~ a + f", cluster="unit", no_rows=True)
    plain = plain_fit(data, result)
    expected = sm.OLS(plain.y, plain.x).fit(cov_type="cluster", cov_kwds={"groups": data["unit"].to_numpy()})
    assert_close(result.coefficients["std_error"], expected.bse)


def test_sums_that_spill_to_disk_are_those_kept_in_memory(monkeypatch):
    data = simulated(2, 3000).with_columns(pl.col("a").round(2), unit=pl.format("u{}", pl.int_range(3000) % 701))
    options = {"by": "g", "cluster": "unit", "weights": "w", "audit": True}
    expected = regpipe.fit(data, "y ~ a + f", **options)
    monkeypatch.setattr(embedded, "CHUNK_ROWS", 500)
    monkeypatch.setattr(buckets, "_MOST_VALUES", 100)
    found = regpipe.fit(data, "y ~ a + f", **options)
    assert "lack_of_fit" in found.assumptions["test"]
    assert_close(found.assumptions["statistic", "df"], expected.assumptions["statistic", "df"])
    for (key,), part in data.group_by("g"):
        plain = plain_fit(part, found, weights="w")
        clustered = {"cov_type": "cluster", "cov_kwds": {"groups": part["unit"].rank("dense").to_numpy().astype(int)}}
        reference = sm.WLS(plain.y, plain.x, plain.w).fit(**clustered)
        assert_close(found.coefficients.filter(g=key)["std_error"], reference.bse)


def test_undefined_hc3_names_the_row():
    given = trap("leverage_one")
    result = regpipe.fit(given.data, given.formula, se="hc3")
    assert f"row {1 + given.spec['leverage'].index(1.0)}." in result.run["warnings"][0]
    assert result.coefficients["std_error"].count() == result.diagnostics.collect()["ci_low"].count() == 0
