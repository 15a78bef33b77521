"""What must hold for any data. Each test runs on several seeds."""

import numpy as np
import polars as pl
import pytest
from scipy import stats

import regpipe
from regpipe.engines import embedded
from regpipe.fitting import planning
from regpipe.queries import asks
from tests.support import assert_close, assert_same_table, floats, plain_fit, simulated

pytestmark = pytest.mark.parametrize("seed", range(4))
FORMULAS = ["y ~ a + b + c", "y ~ a * f + b + k", "y ~ 0 + f + a:b + k:c", "y ~ f * k + a"]
STATISTICS = [
    "fitted",
    "residual",
    "leverage",
    "std_residual",
    "student_residual",
    "cooks_distance",
    "dffits",
    "ci_low",
    "pi_high",
]


def fit(data, seed, **options):
    return regpipe.fit(data, FORMULAS[seed], **{"weights": "w" if seed % 2 else None, **options})


def rows(result):
    return result.diagnostics.collect()


def assert_same_fit(one, other, **tolerance):
    assert_same_table(one.coefficients, other.coefficients, **tolerance)
    assert_same_table(one.models, other.models, **tolerance)
    assert_same_table(rows(one), rows(other), **tolerance)


def test_deletion_statistics_match_real_refits(seed):
    data = simulated(seed, 36)
    result = fit(data, seed, stats="all")
    found, whole = rows(result), plain_fit(data, result, weights="w" if seed % 2 else None)
    for index, row in enumerate(found.rows(named=True)):
        rest, x, w = whole.without(index), whole.x[index], whole.w[index]
        left_out = whole.y[index] - x @ rest.beta
        student = left_out / (rest.sigma * np.sqrt(1 / w + x @ rest.inverse @ x))
        moved = whole.x @ (whole.beta - rest.beta)
        expected = {
            "loo_residual": left_out,
            "student_residual": student,
            "outlier_p_value": 2 * stats.t.sf(abs(student), 35 - whole.rank),
            "cooks_distance": whole.w @ moved**2 / (whole.rank * whole.sigma**2),
            "dffits": moved[index] / (rest.sigma * np.sqrt(x @ whole.inverse @ x)),
            "covratio": np.linalg.det(rest.sigma**2 * rest.inverse) / np.linalg.det(whole.sigma**2 * whole.inverse),
            "se_fit": whole.sigma * np.sqrt(x @ whole.inverse @ x),
        }
        assert_close([row[name] for name in expected], list(expected.values()))
        dfbetas = [row[f"dfbetas_{term}"] for term in result.coefficients["term"]]
        assert_close(dfbetas, (whole.beta - rest.beta) / (rest.sigma * np.sqrt(np.diag(whole.inverse))))


def test_partial_leverage_and_mahalanobis_match_their_definitions(seed):
    data, terms = simulated(seed).with_columns(total=pl.col("a") + pl.col("b")), ["a", "b", "f", "c", "total"]
    found = rows(regpipe.fit(data, f"y ~ {' + '.join(terms)}", stats="partial_leverage,mahalanobis"))
    for term in terms:
        smaller = rows(regpipe.fit(data, f"y ~ {' + '.join(terms)} - {term}"))
        assert_close(found[f"partial_leverage_{term}"], found["leverage"] - smaller["leverage"])
    assert_close(found["leverage"], 1 / 60 + found["mahalanobis"] ** 2 / 59)


def test_leverage_of_a_repeated_row_is_between_its_bounds(seed):
    data = simulated(seed, 20).with_columns(pl.col("a") ** 7, copies=np.random.default_rng(seed).integers(1, 6, 20))
    found = rows(regpipe.fit(data[np.repeat(np.arange(20), data["copies"])], "y ~ a * b + f"))
    assert found["leverage"].is_between(1 / found.height - 1e-12, 1 / found["copies"] + 1e-12).all()


def test_leverage_never_falls_when_a_column_is_added(seed):
    data, terms = simulated(seed), ["1", "a", "f", "I(2 * a)", "b", "a:f", "k", "c"]
    leverages = [
        floats(rows(regpipe.fit(data, f"y ~ {' + '.join(terms[:count])}"))["leverage"]) for count in range(1, 9)
    ]
    assert np.diff(leverages, axis=0).min() > -1e-12


def test_row_order_does_not_matter(seed):
    data, order = simulated(seed), np.random.default_rng(seed).permutation(60)
    one, other = fit(data, seed), fit(data[order], seed)
    assert_same_table(one.coefficients, other.coefficients)
    assert_same_table(rows(one)[order].drop("row_number"), rows(other).drop("row_number"))


def test_chunk_size_does_not_matter(seed, monkeypatch):
    data = simulated(seed, 150)
    whole = fit(data, seed, by="g", se="hc3")
    monkeypatch.setattr(embedded, "CHUNK_ROWS", 17 + seed)
    assert_same_fit(fit(data, seed, by="g", se="hc3"), whole)


def test_sql_and_blas_moments_agree(seed, monkeypatch):
    data = simulated(seed)
    by_sql = fit(data, seed, se="hc1")
    monkeypatch.setattr(asks, "WIDEST_FOR_SQL", 0)
    assert_same_fit(fit(data, seed, se="hc1"), by_sql, rtol=1e-11)


@pytest.mark.parametrize("cell_factors", [0, 1, 2])
def test_cells_and_indicators_agree(seed, cell_factors, monkeypatch):
    data = simulated(seed, 120).with_columns(pl.col("y").shift(2), pl.col("f").shift(1).fill_null("only here"))
    options = {"by": "g", "cluster": "k" if seed == 0 else None, "stats": "all"}
    usual = fit(data, seed, **options)
    monkeypatch.setattr(planning, "FEW_CELLS", 0)
    monkeypatch.setattr(planning, "_cost", lambda layout, _: abs(len(layout.cell_factors) - cell_factors))
    assert_same_fit(fit(data, seed, **options), usual)


@pytest.mark.parametrize("scale", [1e-90, 1e-9, 1e12, 1e90])
def test_units_do_not_matter(seed, scale):
    data = simulated(seed)
    usual, scaled = fit(data, seed), fit(data.with_columns(pl.col("a") * scale, pl.col("y") / 1e6), seed)
    assert_close(scaled.coefficients["statistic"], usual.coefficients["statistic"])
    assert_same_table(rows(scaled)[STATISTICS[2:7]], rows(usual)[STATISTICS[2:7]])


@pytest.mark.parametrize("formula", ["y ~ a + b + f", "y ~ a * f + b"])
def test_shifts_do_not_matter_even_when_each_group_has_its_own(seed, formula):
    data = simulated(seed, 90).with_columns((pl.col("a", "y") * 1024).round() / 1024)  # So that shifting is exact.
    size = 2.0**30 if "*" not in formula else 2.0**16  # A column that levels split is not shifted back.
    shifted = data.with_columns(pl.col("a", "y") + pl.when(pl.col("g") == "A").then(size).otherwise(-3))
    usual, moved = regpipe.fit(data, formula, by="g"), regpipe.fit(shifted, formula, by="g")
    assert_same_table(rows(moved)[STATISTICS[1:7]], rows(usual)[STATISTICS[1:7]], atol=1e-9)


def test_groups_equal_separate_fits(seed):
    # Group B lacks the first level, so it has its own reference, and in group A one column is constant.
    data = simulated(seed, 150).filter((pl.col("g") == "A") | (pl.col("f") != "p"))
    data = data.with_columns(c=pl.when(pl.col("g") == "A").then(0.1).otherwise("c"))
    together = fit(data, seed, by="g", se="hc2")
    for (key,), part in data.group_by("g"):
        alone = fit(part, seed, se="hc2")
        assert_same_table(together.coefficients.filter(g=key).drop("g"), alone.coefficients)
        assert_same_table(together.models.filter(g=key).drop("g"), alone.models)
        assert_same_table(rows(together).filter(g=key).drop("row_number"), rows(alone).drop("row_number"))


def test_the_same_input_gives_the_same_bits(seed, monkeypatch):
    monkeypatch.setattr(embedded, "CHUNK_ROWS", 3000)
    data = simulated(seed, 20_000)
    one, other = (fit(data, seed, threads=threads) for threads in (1, 4))
    assert_same_fit(one, other, rtol=0, atol=0)


def test_a_dependency_is_found_whatever_the_scales(seed):
    random = np.random.default_rng(seed)
    data = simulated(seed, 500).with_columns(pl.col("a") * 1e6 + 1e9, pl.col("b") * 10.0 ** random.integers(-1, 5))
    data = data.with_columns(total=0.3 * pl.col("a") - 7 * pl.col("b") + 1e8 * (pl.col("f") == "q"))
    data = data.with_columns(nearly=pl.col("c") + 1e-9 * random.normal(size=500))
    result = regpipe.fit(data, "y ~ f + a + b + total + c + nearly + k")
    assert result.coefficients.filter(pl.col("estimate").is_null())["term"].to_list() == ["total"]
    same_span = regpipe.fit(
        data.with_columns(nearly=(pl.col("nearly") - pl.col("c")) * 1e9), "y ~ f + a + b + c + nearly + k"
    )
    assert_close(rows(result)["leverage"], rows(same_span)["leverage"], rtol=1e-5)
