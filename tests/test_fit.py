"""Options, column types, flags and self-verification."""

import datetime
import decimal
import json

import numpy as np
import polars as pl
import pytest
import statsmodels.api as sm
from scipy import stats

import regpipe
from regpipe import InputError, VerificationError
from regpipe.fitting import fit as sequence
from regpipe.glossary import TABLES
from tests.support import (
    DIAMOND_FORMULA,
    DIAMONDS,
    FLAGGED,
    IMPOSSIBLE,
    Plain,
    assert_close,
    case,
    floats,
    plain_fit,
    simulated,
    snapshot,
)


def test_all_impossible_diamonds_are_among_few_flagged_rows():
    rows = regpipe.fit(DIAMONDS, DIAMOND_FORMULA).diagnostics.collect()
    assert rows.filter(IMPOSSIBLE, FLAGGED).height == 23
    assert rows.filter(FLAGGED).height < 0.005 * rows.height


@pytest.mark.parametrize(
    ("name", "row_numbers"), [("stackloss", {21}), ("cloud_seeding", {2, 18}), ("life_cycle_savings", {49})]
)
def test_the_cases_that_the_literature_discusses_are_flagged(name, row_numbers):
    rows = regpipe.fit(case(name).data, case(name).formula).diagnostics.collect()
    assert row_numbers <= set(rows.filter(FLAGGED)["row_number"])


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, (stats.t.isf(0.05 / 120, 56), np.log(60) * 3 / 60, 3 * np.sqrt(3 / 57))),
        ({"flags": "textbook"}, (2, 0.1, 2 * np.sqrt(0.05))),
        ({"outlier_threshold": 1, "leverage_threshold": 0.05, "influence_threshold": 0.2}, (1, 0.05, 0.2)),
    ],
)
def test_flags_follow_their_thresholds(options, expected):
    data = simulated(5).with_columns(pl.col("a") ** 3)
    result = regpipe.fit(data, "y ~ a + b", **options)
    rows, model = result.diagnostics.collect(), result.models.row(0, named=True)
    assert_close([model[f"{name}_threshold"] for name in ("outlier", "leverage", "influence")], expected)
    names = [
        ("is_outlier", "student_residual", "n_outliers"),
        ("is_high_leverage", "leverage", "n_high_leverage"),
        ("is_influential", "dffits", "n_influential"),
    ]
    for (flag, statistic, total), threshold in zip(names, expected, strict=True):
        assert rows[flag].to_list() == (rows[statistic].abs() > threshold).to_list()
        assert model[total] == rows[flag].sum()


def test_the_only_row_off_an_exact_fit_is_an_outlier(engine):
    data = pl.DataFrame({"x": np.arange(12.0)}).with_columns(y=2 * pl.col("x") + (pl.col("x") == 5))
    rows = engine.fit(data, "y ~ x").rows
    assert rows["is_outlier"].arg_true().to_list() == rows["student_residual"].is_null().arg_true().to_list() == [5]


def test_columns_keep_and_level(tmp_path):
    data = simulated(0)
    result = regpipe.fit(data, "y ~ a", tmp_path, keep=["g,b", "W"], level=0.8)
    assert result.diagnostics.collect().columns == [
        "row_number",
        "g",
        "b",
        "w",
        *list(TABLES["diagnostics"])[1:],
    ]
    assert result.models.columns == list(TABLES["models"])
    expected = sm.OLS(floats(data["y"]), sm.add_constant(floats(data["a"]))).fit()
    assert_close(result.coefficients["conf_low"], expected.conf_int(0.2)[:, 0])
    assert_close(result.diagnostics.collect()["pi_high"], expected.get_prediction().conf_int(obs=True, alpha=0.2)[:, 1])
    assert_close(result.models["sigma_mle"], [np.sqrt(expected.ssr / 60)])
    assert regpipe.load(tmp_path).coefficients.equals(result.coefficients)


def test_condition_number_is_that_of_the_standardized_columns():
    data = simulated(0).with_columns(b=pl.col("a") * 1e3 + pl.col("b") * 1e-3)
    x = stats.zscore(floats(data["a", "b", "c"]))
    assert_close(regpipe.fit(data, "y ~ a + b + c").models["condition_number"], [np.linalg.cond(x)], rtol=1e-7)


def test_no_rows_writes_no_row_table():
    result = regpipe.fit(simulated(0), "y ~ a", no_rows=True)
    assert result.run["files"] == ["coefficients.parquet", "model.json", "models.parquet", "run.json"]
    with pytest.raises(InputError, match="no-rows"):
        result.diagnostics.collect()


def test_colliding_names_are_kept_as_inputs(engine):
    data = simulated(0).rename({"a": "leverage", "f": "Status", "g": "term", "b": "input_leverage", "k": "rank"})
    run = engine.fit(data, "y ~ leverage + Status", by=["term", "rank"])
    assert run.coefficients.columns[:3] == ["input_term", "input_rank", "term"]
    assert run.rows["input_input_leverage"].to_list() == data["leverage"].to_list()
    assert run.rows["input_leverage"].to_list() == data["input_leverage"].to_list()
    assert run.rows["input_Status"].to_list() == data["Status"].to_list()


def test_hostile_names_and_levels_stay_text(engine):
    levels = {"p": "'; DROP TABLE t0; --", "q": "\\' ${spark.app.name} $previous %s {0}", "r": 'two\n"lines"'}
    names = {"a": "^a.*$", "b": "*", "f": 'f"; -- ${x}', "g": "o'g`"}
    plain = simulated(0)
    data = plain.with_columns(pl.col("f").replace(levels), pl.col("g").replace({"A": levels["q"]}))
    data.columns = [names.get(name, name) for name in data.columns]
    run = engine.fit(data, 'y ~ `^a.*$` + `*` * `f"; -- ${x}`', by="o'g`")
    expected = regpipe.fit(plain, "y ~ a + b * f", by="g").diagnostics.collect()
    assert_close(run.rows["leverage"], expected["leverage"])
    assert run.rows[names["f"]].to_list() == data[names["f"]].to_list()
    if engine.dialect == "spark":  # Its SQL has no way to write ${ in a name.
        with pytest.raises(InputError, match="for a variable"):
            run.sql("t", "spark")
        data = data.rename({names["f"]: "f"})
        run = engine.fit(data, "y ~ `^a.*$` + `*` * f", by="o'g`")
    assert_close(engine.exported(run, data)["fitted"], expected["fitted"])


def test_dates_are_days_and_timestamps_seconds(engine):
    step = np.arange(40) * 7 % 41
    data = pl.DataFrame({"y": np.sin(step), "flag": step % 3 == 0}).with_columns(
        day=pl.Series(19_000 + step).cast(pl.Date),
        local=pl.Series(1_700_000_000_000_000 + step**2 * 500_000).cast(pl.Datetime("us")),
        instant=pl.Series(step**3 * 1_000_000).cast(pl.Datetime("us", "UTC")),
        month=pl.Series(step % 2 * 31).cast(pl.Date),
    )
    run = engine.fit(data, "y ~ day + local + instant + flag", by="month")
    assert run.models["month"].to_list() == [datetime.date(1970, 1, 1), datetime.date(1970, 2, 1)]
    even = step % 2 == 0
    expected = Plain(
        np.column_stack([step**0, step, step**2 / 2, step**3, step % 3 == 0])[even], np.sin(step)[even]
    ).beta
    expected[0] -= 19_000 * expected[1] + 1_700_000_000 * expected[2]
    assert_close(run.coefficients["estimate"][:5], expected)
    assert_close(engine.exported(run, data)["fitted"], run.rows["fitted"])


@pytest.mark.parametrize(
    "dtype",
    [
        pl.Int8,
        pl.UInt64,
        pl.Float32,
        pl.Decimal(9, 2),
        pl.Decimal(30, 0),
        pl.Date,
        pl.Datetime("ns"),
        pl.Datetime("ms", "Europe/Oslo"),
    ],
)
def test_any_type_serves_as_a_number_a_level_and_a_group_and_is_kept_unchanged(dtype):
    steps = pl.Series(np.arange(60) % 3 * (1000 if dtype == pl.Datetime("ns") else 1))
    data = simulated(0).with_columns(
        steps.cast(dtype).alias("t"), steps.alias("plain"), nested=pl.concat_list("a", "b")
    )
    for formula, by in (("y ~ {}", ()), ("y ~ C({})", ()), ("y ~ a", ("{}",))):
        typed, plain = (
            regpipe.fit(data, formula.format(name), by=[key.format(name) for key in by]) for name in ("t", "plain")
        )
        assert_close(typed.diagnostics.collect()["fitted"], plain.diagnostics.collect()["fitted"])
    assert typed.diagnostics.collect()[data.columns].equals(data)
    assert_close(typed.score(data).predictions.collect()["fitted"], typed.diagnostics.collect()["fitted"])


def test_wide_ids_and_categories_stay_apart():
    ids = [decimal.Decimal(10**25 + index % 2) for index in range(60)]
    data = simulated(0).with_columns(pl.col("f").cast(pl.Enum(["r", "q", "p"])), id=pl.Series(ids))
    assert regpipe.fit(data, "y ~ f", by="id").coefficients["term"].to_list() == ["Intercept", "f[q]", "f[r]"] * 2


def test_a_total_of_single_floats_is_aliased():
    data = simulated(0).cast({"a": pl.Float32, "b": pl.Float32}).with_columns(total=pl.col("a") + pl.col("b"))
    assert regpipe.fit(data, "y ~ a + b + total").coefficients["aliased_with"][-1].startswith("a + b")


def test_rows_outside_the_fit_get_what_their_predictors_allow(engine):
    data = simulated(0).with_row_index().cast({"index": pl.Int64})
    at = pl.col("index").eq
    data = data.with_columns(
        y=pl.when(at(0) | at(1)).then(None).otherwise("y"),
        f=pl.when(at(1)).then(pl.lit("new")).when(at(2)).then(None).otherwise("f"),
        w=pl.when(at(3)).then(0).otherwise("w"),
        a=pl.when(at(4)).then(1e200).otherwise("a"),
    )
    run = engine.fit(data, "y ~ a + f", weights="w")
    head = run.rows.head(5)
    assert head["status"].to_list() == ["missing", "missing", "missing", "zero_weight", "not_finite"]
    assert (
        head["fitted"].is_not_null().to_list()
        == head["ci_low"].is_not_null().to_list()
        == [True, False, False, True, False]
    )
    assert head["pi_low"].is_not_null().to_list() == [True, False, False, False, False]
    assert (
        head["leverage", "std_residual", "is_outlier", "is_high_leverage", "is_influential"].count().row(0) == (0,) * 5
    )
    assert_close(run.coefficients["estimate"], plain_fit(data[5:], run, weights="w").beta)


def test_a_bad_row_never_aborts_the_run(engine):
    odd = [0, -1, 1e-320, 1e-200, 1e300, -1e308, 800, -800, float("nan"), float("inf")]
    random = np.random.default_rng(0)
    data = pl.DataFrame({name: [*random.uniform(1, 2, 40), *random.permutation(odd)] for name in ("y", "a", "b", "c")})
    formula = "y ~ log(a) + sqrt(b) + exp(c) + I(a/b) + I(a * c + b) + I(b^c) + a:b + log1p(log2(a^2) + c)"
    run = engine.fit(data, formula)
    assert set(run.rows["status"][:40]) == {"ok"} and "not_finite" in run.rows["status"]
    tiny = engine.fit(
        data.head(40).with_columns(pl.col("a", "y").shift(1).fill_null(1e-200)),
        "y ~ 0 + a",
        se="hc3",
        stats="all",
    )
    assert set(tiny.rows["status"]) == {"ok"}


def test_wide_models_and_many_cells(engine):
    random = np.random.default_rng(0)
    data = pl.DataFrame(random.normal(size=(400, 61)), [*(f"x{j}" for j in range(60)), "y"])
    data = data.with_columns(x1=pl.col("x0") + 1e-3 * pl.col("x1"))  # So that it takes a refining pass.
    run = engine.fit(data, "y ~ " + " + ".join(data.columns[:-1]))
    assert run.run["refining_passes"] == 1
    assert_close(run.rows["leverage"], plain_fit(data, run).leverage, rtol=1e-8)
    data = data[:, -4:].with_columns(
        f=pl.Series(random.permutation(400) % 40).cast(pl.String) + "th",
        k=pl.Series(random.choice(list("abcdefghij"), 400)),
    )
    run = engine.fit(data, "y ~ x57 + x58 * k + f", se="hc0")
    assert_close(run.rows["leverage"], plain_fit(data, run).leverage)


@pytest.mark.parametrize(
    ("change", "options", "words"),
    [
        (lambda d: d.head(0), {}, "no rows"),
        (lambda d: d.head(2), {}, "more rows than coefficients"),
        (lambda d: d.with_columns(a=None), {}, "no value in 'a'"),
        (lambda d: d.with_columns(pl.col("a") * 1e-200), {}, "Rescale"),
        (lambda d: d.with_columns(a=pl.concat_list("b")), {}, "'a' holds values of a type"),
        (lambda d: d, {"by": "gg"}, "Did you mean 'g'"),
        (lambda d: d, {"wieghts": "w"}, "Did you mean 'weights'"),
        (lambda d: d, {"level": 95}, "less than 1"),
        (lambda d: d, {"stats": "dfbeta"}, "Did you mean 'dfbetas'"),
        (lambda d: d, {"cluster": "g", "se": "hc3"}, "HC1"),
        (lambda d: d, {"out_table": "t"}, "PostgreSQL and Spark"),
    ],
)
def test_refusals(change, options, words):
    with pytest.raises(InputError, match=words):
        regpipe.fit(change(simulated(0)), "y ~ a + f", **options)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda d: d.head(59), "different numbers of rows"),
        (lambda d: pl.concat([d, d.head(1).with_columns(g=pl.lit("new"))]), "different numbers of rows"),
        (lambda d: d.with_columns(pl.col("y") + 1e-3), "squared residuals"),
        (lambda d: d.with_columns(pl.col("a") * 1.0001), "add up to the rank"),
        (lambda d: d.with_columns(pl.col("a") * 100), "outside 0 to 1"),
    ],
)
def test_a_source_that_changes_between_passes_publishes_nothing(tmp_path, monkeypatch, change, words):
    source, out, settle = tmp_path / "data.parquet", tmp_path / "out", sequence.settle
    simulated(0).write_parquet(source)
    regpipe.fit(source, "y ~ a", out, by="g")
    before = snapshot(out)
    assert all(check["passed"] for check in json.loads(before["run.json"])["verification"].values())

    def changing(*arguments):
        passes = settle(*arguments)
        change(simulated(0)).write_parquet(source)
        return passes

    monkeypatch.setattr(sequence, "settle", changing)
    with pytest.raises(VerificationError, match=words):
        regpipe.fit(source, "y ~ a", out, by="g")
    assert snapshot(out) == before


@pytest.mark.parametrize("n", [4, 5, 12, 300, 200_000])
def test_outlier_p_value_is_the_t_tail_for_any_size(n):
    random = np.random.default_rng(n)
    y = random.normal(size=n)
    y[0] = 30
    rows = regpipe.fit(
        pl.DataFrame({"x": random.normal(size=n), "y": y}), "y ~ x", stats="outlier_p_value"
    ).diagnostics.collect()
    assert_close(rows["outlier_p_value"], 2 * stats.t.sf(rows["student_residual"].abs(), n - 3), rtol=1e-10, atol=0)


def test_with_one_degree_of_freedom_a_far_row_is_influential(engine):
    rows = engine.fit(pl.DataFrame({"x": [0.0, 1, 99], "y": [1.0, 3, 2]}), "y ~ x").rows
    assert (rows["is_influential"].to_list(), rows["dffits"].count()) == ([False, False, True], 0)


def test_names_that_differ_only_in_case_are_never_mixed_up():
    data = simulated(0).with_columns(A=pl.col("b"))
    result = regpipe.fit(data, "y ~ A", where="abs(c) < 99", by=None)
    assert_close(result.coefficients["estimate"], regpipe.fit(data, "y ~ b").coefficients["estimate"])
    for job in (lambda: regpipe.fit(data, "y ~ A", where="A > 0"), lambda: regpipe.to_sql(result, "t")):
        with pytest.raises(InputError, match="only in letter case"):
            job()
