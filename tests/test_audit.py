"""The audit's tables, segments and explain."""

import numpy as np
import polars as pl
import pytest
from scipy import stats
from statsmodels.stats import stattools

import regpipe
from regpipe import InputError
from tests.support import (
    CASES,
    DIAMOND_FORMULA,
    DIAMONDS,
    FLAGGED,
    IMPOSSIBLE,
    Plain,
    assert_close,
    assert_same_table,
    case,
    floats,
    plain_fit,
    simulated,
)


@pytest.fixture(autouse=True)
def no_report(monkeypatch):
    """Drawing takes longer than everything else here, and has its own tests."""
    monkeypatch.setattr("regpipe.report.page.write_report", lambda *_: None)


@pytest.mark.parametrize("name", CASES)
def test_terms_breusch_pagan_and_reset_match_r(name):
    given = case(name)
    result = regpipe.fit(given.data, given.formula, audit=True, **given.options)
    anova = given.expected("anova").filter(pl.col("term") != "Residuals")
    assert result.terms["term"].to_list() == anova["term"].to_list()
    for column in ("df", "sum_sq", "f_statistic", "p_value"):
        assert_close(result.terms[column], anova[column], atol=0)
    if (gvif := given.expected("gvif")) is not None:
        assert_close(result.terms["gvif"], gvif["gvif"])
    if "weights" not in given.options:
        assert_close(result.assumptions.filter(test="reset")["statistic"], given.expected("model")["reset_statistic"])
        if name != "cars_no_intercept":  # R leaves the constant out of its auxiliary regression too.
            assert_close(
                result.assumptions.filter(test="breusch_pagan")["statistic"],
                given.expected("model")["bp_statistic"],
            )


def test_the_whole_audit_matches_direct_computations(engine):
    random = np.random.default_rng(0)
    data = simulated(3, 240).with_columns(
        pl.col("a").round(), time=pl.Series(random.permutation(240)), shop=pl.Series(np.arange(240) % 7)
    )
    data = data.with_columns(pl.col("y") + 30 * (pl.col("time") < 3))
    run = engine.fit(data, "y ~ a + f", weights="w", by="g", audit=True, segment="shop", order_by="time")
    assert run.review.columns[:4] == ["g", "review_rank", "reason", "driver_term"]
    assert set(run.review["time"][:3]) == {0, 1, 2}
    for (key,), part in run.rows.group_by("g"):
        plain, n = plain_fit(part, run, weights="w"), part.height
        scaled = np.sqrt(plain.w) * plain.residual
        squares, curved = (
            Plain(plain.x, scaled**2),
            Plain(np.column_stack([plain.x, plain.fitted**2, plain.fitted**3]), plain.y, plain.w),
        )
        saturated = Plain(floats(part.select(pl.format("{} {}", "a", "f")).to_dummies()), plain.y, plain.w)

        def f_test(larger, plain=plain, n=n):
            statistic = (plain.rss - larger.rss) / (larger.rank - 4) / larger.sigma**2
            return statistic, stats.f.sf(statistic, larger.rank - 4, n - larger.rank)

        pagan = n * (1 - squares.rss / (n * np.var(scaled**2)))
        watson = stattools.durbin_watson(scaled[part["time"].arg_sort()])
        expected = {
            "breusch_pagan": (pagan, stats.chi2.sf(pagan, 3)),
            "reset": f_test(curved),
            "lack_of_fit": f_test(saturated),
            "jarque_bera": stattools.jarque_bera(scaled)[:2],
            "durbin_watson": (watson, 2 * stats.norm.sf(abs(1 - watson / 2) * np.sqrt(n))),
        }
        assert run.assumptions.filter(g=key)["test"].to_list() == list(expected)
        assert_close(run.assumptions.filter(g=key)["statistic", "p_value"], list(expected.values()), rtol=1e-8)

        flagged = part.select(FLAGGED).to_series().arg_true()
        assert_close(run.coefficients.filter(g=key)["estimate_without_flagged"], plain.without(flagged).beta)

        errors = run.coefficients.filter(g=key)["std_error"].to_numpy()
        assert run.segments.filter(g=key)["n_obs"].sum() == n
        for row in run.segments.filter(g=key).rows(named=True):
            inside = (part["shop"] == int(row["segment"])).arg_true().to_numpy()
            change = plain.beta - plain.without(inside).beta
            driver = np.abs(change / errors).argmax()
            assert (row["driver_term"], row["n_flagged"]) == (
                run.coefficients["term"][int(driver)],
                len(set(inside) & set(flagged)),
            )
            cooks = plain.w @ (plain.x @ change) ** 2 / (4 * plain.sigma**2)
            mean = np.average(plain.residual[inside], weights=plain.w[inside])
            assert_close(
                [row["cooks_distance"], row["shift_in_se"], row["mean_residual"]],
                [cooks, (change / errors)[driver], mean],
            )


def test_calibration_is_by_exact_tenths(engine):
    run = engine.fit(simulated(0, 400), "y ~ a + b", audit=True, level=0.7)
    tenths = run.rows.sort("fitted").group_by((pl.int_range(400) // 40 + 1).alias("bin"), maintain_order=True)
    expected = tenths.agg(
        n_obs=pl.len(),
        mean_fitted=pl.mean("fitted"),
        mean_residual=pl.mean("residual"),
        sd_residual=pl.std("residual"),
        pi_coverage=pl.col("y").is_between("pi_low", "pi_high").mean(),
    )
    assert_same_table(run.calibration, expected)


def test_the_refit_is_exact_when_the_flagged_rows_held_nearly_everything():
    data = simulated(0, 200).with_row_index()
    at = pl.col("index").eq
    data = data.with_columns(
        pl.col("a") + 1e9 * at(0),
        pl.col("y") + 1e8 * at(1),
        f=pl.when(at(2)).then(pl.lit("solo")).otherwise("f"),
    )
    result = regpipe.fit(data, "y ~ a + b + f", audit=True)
    rest = result.diagnostics.filter(~FLAGGED).collect()
    assert rest["index"].min() == 3
    expected = plain_fit(rest, regpipe.fit(rest[data.columns], "y ~ a + b + f")).beta
    assert_close(result.coefficients["estimate_without_flagged"], [*expected, None])
    assert any(
        finding.startswith("Without the flagged rows") and "'a'" in finding for finding in result.run["findings"]
    )


def test_a_segment_that_the_rank_rests_on_says_so():
    data = simulated(0).with_columns(vendor=pl.when(pl.col("f") == "r").then(None).otherwise("k"))
    segments = regpipe.fit(data, "y ~ a + f", segment=["vendor"]).segments
    assert dict(segments["segment", "status"].rows()) == {"u": "ok", "v": "ok", None: "loses_rank"}
    assert segments.filter(status="loses_rank")["cooks_distance"].item() is None


def test_diamonds():
    result = regpipe.fit(DIAMONDS, DIAMOND_FORMULA, audit=True)
    assert result.review.height == 100 and result.review.head(50).filter(IMPOSSIBLE).height >= 20
    assert result.review["driver_term"][0] == "y" and result.review["reason"][0].startswith(
        "y = 58.9, where the other columns suggest 8."
    )
    rows = result.diagnostics.collect().sort("fitted").tail(5394)
    lowest = rows["price"].is_between(rows["pi_low"], rows["pi_high"]).mean()
    assert any(f"from {lowest:.0%} to 100%" in finding for finding in result.run["findings"])


@pytest.mark.parametrize("seed", range(3))
def test_planted_errors_come_first_and_rare_levels_last(seed):
    random, n = np.random.default_rng(seed), 5000
    size = random.uniform(20, 60, n)
    columns = {
        "length": size + random.normal(size=n),
        "width": 0.4 * size + random.normal(0, 0.5, n),
        "age": random.uniform(1, 9, n),
    }
    columns["age"][2] = 5  # Ten times a small age would be no error that anyone could see.
    columns["y"] = 3 * columns["length"] + 2 * columns["width"] - columns["age"] + random.standard_t(6, n) * 3
    for row, name, factor in [(0, "length", 10), (1, "y", 0.1), (2, "age", 10), (3, "width", 0), (4, "y", 0)]:
        columns[name][row] *= factor
    columns["length"][5], columns["width"][5] = columns["width"][5], columns["length"][5]
    depot = [*random.choice(["east", "west"], n - 40), *(f"d{index // 2}" for index in range(39)), "solo"]
    review = regpipe.fit(
        pl.DataFrame({**columns, "depot": depot}), "y ~ length + width + age + depot", audit=True
    ).review
    first = review.head(6).sort("row_number")
    assert first["row_number"].to_list() == [1, 2, 3, 4, 5, 6]
    assert first["driver_term"].to_list()[:5] == ["length", "y", "age", "width", "y"]
    rare = review.filter(pl.col("row_number") > n - 40, ~pl.col("is_outlier"))
    assert rare.height >= 38 and rare.equals(review.tail(rare.height))
    assert set(rare["driver_term"]) == {"depot"} and rare["reason"].str.contains("rare level").all()


def planted(defect, n):
    random = np.random.default_rng(n + len(defect))
    a, b, noise, vendor = (
        random.uniform(0, 4, n),
        random.normal(size=n),
        random.normal(size=n),
        np.arange(n) % 200,
    )
    noise = {
        "unequal variance": lambda: noise * (0.5 + a / 2),
        "missing square": lambda: noise + 0.3 * a**2,
        "heavy tails": lambda: random.standard_t(4, n),
        "serial correlation": lambda: noise + 0.4 * np.roll(noise, 1),
        "biased vendor": lambda: noise + (vendor == 17) * max(0.3, 90 / np.sqrt(n)),
        "clean": lambda: noise,
    }[defect]()
    return pl.DataFrame({"a": a, "b": b, "y": 2 * a + b + noise, "vendor": vendor, "time": np.arange(n)})


@pytest.mark.parametrize("n", [1000, 1_000_000])
@pytest.mark.parametrize(
    ("defect", "test"),
    [
        ("unequal variance", "breusch_pagan"),
        ("missing square", "reset"),
        ("heavy tails", "jarque_bera"),
        ("serial correlation", "durbin_watson"),
        ("biased vendor", None),
        ("clean", None),
    ],
)
def test_each_planted_defect_gets_its_finding_and_clean_data_none(defect, test, n):
    result = regpipe.fit(planted(defect, n), "y ~ a + b", audit=True, no_rows=True, segment="vendor", order_by="time")
    found, vendors = (
        set(result.assumptions.drop_nulls("finding")["test"]),
        result.segments.drop_nulls("finding")["segment"].to_list(),
    )
    assert test in found if test else not found
    assert vendors == (["17"] if defect == "biased vendor" else [])
    assert bool(result.run["findings"]) == (defect != "clean")


def test_lack_of_fit_is_found_in_a_large_table_with_repeats():
    data = planted("missing square", 300_000).with_columns(pl.col("a").round())
    assert regpipe.fit(data, "y ~ a", audit=True, no_rows=True).assumptions.filter(test="lack_of_fit")["finding"].item()


@pytest.mark.parametrize(
    "formula", ["y ~ 1", "y ~ f", "y ~ 0 + a", "twice ~ a", "constant ~ a", "y ~ a + twice + constant"]
)
def test_degenerate_models_can_be_audited_and_explained(formula):
    data = simulated(0).with_columns(
        twice=2 * pl.col("a"), constant=1.5, g=pl.when(pl.int_range(60) == 9).then(None).otherwise("g")
    )
    result = regpipe.fit(data, formula, by="g", audit=True, segment="k", order_by="b", stats="all")
    for name in result.run["files"]:
        if name.endswith(".parquet"):
            assert np.isfinite(
                floats(pl.read_parquet(result.path / name).select(pl.selectors.float()).fill_null(0))
            ).all()
    assert_close(
        sum(part["leverage"] for part in result.explain(1).leverage_parts),
        result.diagnostics.collect()["leverage"][0],
    )


@pytest.mark.parametrize("weights", [None, "w"])
def test_explain_matches_an_explicit_hat_matrix(engine, weights):
    data = simulated(4, 80)
    data = pl.concat([data, data.head(1).with_columns(y=0.0, w=2.0)]).with_columns(id=pl.int_range(81))
    run = engine.fit(data, "y ~ a + f + b", by="g", weights=weights)
    found, part = run.explain(where="id = 0"), data.filter(g=data["g"][0])
    plain = plain_fit(part, run, weights=weights)
    hat, x, w = plain.x @ plain.inverse @ plain.x.T * plain.w, plain.x, plain.w

    def leverage(columns):
        return Plain(x[:, columns], plain.y, w).leverage[0]

    nested = [leverage(list(range(count))) for count in (1, 2, 4, 5)]
    assert_close([each["leverage"] for each in found.leverage_parts], np.diff([0, *nested]))
    partial = [hat[0, 0] - leverage(columns) for columns in ([0, 2, 3, 4], [0, 1, 4], [0, 1, 2, 3])]
    assert_close([each["partial_leverage"] for each in found.leverage_parts], [None, *partial])

    centred = x[:, 1:] - np.average(x[:, 1:], axis=0, weights=w)
    values, vectors = np.linalg.eigh(centred.T * w @ centred)
    along, distance = np.abs(centred[0] @ vectors)[::-1], np.linalg.norm(centred[0])
    axes = pl.DataFrame(found.axes, strict=False)
    assert_close(found.distance_from_centre, distance)
    assert_close(axes["leverage"], w[0] * along**2 / values[::-1])
    assert_close(axes["angle_degrees"], np.degrees(np.arccos(along / distance)))

    assert found.n_identical == 2
    assert_close([*found.leverage_bounds, found.visible_share], [w[0] / w.sum(), w[0] / (w[0] + w[-1]), 1 - hat[0, 0]])
    nearest = 1 + np.argsort(-np.abs(hat[0, 1:]))[:5]
    assert_close(
        [[each["hat"], each["residual"]] for each in found.neighbours],
        np.column_stack([hat[0, nearest], plain.residual[nearest]]),
    )
    assert_close([each["estimate_without_row"] for each in found.coefficient_changes], plain.without(0).beta)


def test_explain_returns_to_the_source_for_columns_that_were_not_kept(tmp_path):
    source = tmp_path / "data.csv"
    simulated(0).write_csv(source)
    whole, slim = (regpipe.fit(source, "y ~ a + f", keep=keep, where="k = 'u'") for keep in (None, "k"))
    assert slim.explain(7) == whole.explain(7)
    simulated(0).head(50).write_csv(source)
    with pytest.raises(InputError, match="changed"):
        slim.explain(7)


@pytest.mark.parametrize(
    ("choice", "words"),
    [
        ({"row": 99}, "No row"),
        ({"where": "f = 'p'"}, "More than one"),
        ({"row": 1}, "status missing"),
        ({}, "either"),
        ({"where": "nope"}, "nope"),
    ],
)
def test_explain_refusals(choice, words):
    with pytest.raises(InputError, match=words):
        regpipe.fit(simulated(0).with_columns(pl.col("y").shift()), "y ~ a").explain(**choice)


def test_a_reason_shows_a_date_as_a_date():
    days = np.arange(200)
    data = pl.DataFrame({"day": pl.Series(19_000 + days + 3653 * (days == 0)).cast(pl.Date), "y": days + np.sin(days)})
    reason = regpipe.fit(data, "y ~ day", audit=True).review["reason"][0]
    assert reason.startswith("day = 2032-01-09, where the other columns suggest 2022-01-0")


@pytest.mark.parametrize("name", ["^g.*$", "*"])
def test_a_group_named_like_a_pattern(name):
    data = simulated(0, 900).with_columns(pl.col("y") ** 2)
    usual = regpipe.fit(data, "y ~ a", by="g", audit=True, segment="k")
    data.columns = [name if column == "g" else column for column in data.columns]
    odd = regpipe.fit(data, "y ~ a", by=[name], audit=True, segment="k")
    assert odd.models.columns[0] == f"input_{name}" and odd.assumptions.rows() == usual.assumptions.rows()


@pytest.mark.parametrize(("response", "is_advised"), [("price", True), ("log(price)", False)])
def test_a_log_is_advised_only_for_a_response_without_one(response, is_advised):
    result = regpipe.fit(DIAMONDS, f"{response} ~ carat", audit=True, no_rows=True)
    findings = result.assumptions.filter(pl.col("test").is_in(["breusch_pagan", "jarque_bera"]))["finding"]
    assert findings.str.contains("log of the response").to_list() == [is_advised] * 2
