"""Scoring new rows, and the model file."""

import json
import shutil

import numpy as np
import polars as pl
import pytest

import regpipe
from regpipe import InputError
from regpipe.engines.open import resources_for
from regpipe.options import SourceOptions
from regpipe.results import model_file
from tests.support import DATA, assert_close, assert_same_table, case, matrix, plain_fit, simulated, snapshot


def test_predictions_match_a_direct_computation(engine):
    data, new = simulated(0), simulated(1)
    run = engine.fit(data, "y ~ a * f + b", weights="w", no_rows=True)
    plain, x = plain_fit(data, run, weights="w"), matrix(new, run.coefficients["term"])
    rows, distance = engine.score(run, new).rows, np.einsum("ij,jk,ik->i", x, plain.inverse, x)
    assert_close(rows["fitted"], x @ plain.beta)
    assert_close(rows["leverage"], new["w"] * distance)
    assert_close(rows["std_residual"], (new["y"] - x @ plain.beta) / (plain.sigma * np.sqrt(1 / new["w"] + distance)))
    assert rows["is_outside_interval"].to_list() == (~rows["y"].is_between(rows["pi_low"], rows["pi_high"])).to_list()

    bare = engine.score(run, new.drop("y")).rows
    assert bare.columns == [
        name
        for name in rows.columns
        if name not in ("y", "residual", "std_residual", "is_outside_interval", "is_outlier")
    ]
    assert_same_table(engine.exported(run, new.drop("y"), no_response=True), bare)


def test_intervals_cover_as_promised():
    random, groups = np.random.default_rng(0), 4000

    def sample(each):
        x, w = random.normal(size=groups * each), random.uniform(0.2, 5, groups * each)
        return pl.DataFrame(
            {
                "g": np.arange(groups * each) % groups,
                "x": x,
                "w": w,
                "y": x + random.normal(size=len(x)) / np.sqrt(w),
            }
        )

    # One new row for each of many small fits, so that the rows are independent and t matters.
    scored = regpipe.fit(sample(6), "y ~ x", by="g", weights="w").score(sample(1))
    assert abs(scored.run["flags"]["is_outside_interval"] / groups - 0.05) < 3 * np.sqrt(0.05 * 0.95 / groups)


def test_every_row_comes_back_with_its_status(engine):
    data = (
        simulated(0, 120)
        .with_columns(total=pl.col("a") + pl.col("b"))
        .filter((pl.col("g") == "A") | (pl.col("f") != "p"))
    )
    data = data.filter((pl.col("f") != "r") | (pl.col("k") != "v"))
    run = engine.fit(
        pl.concat([data, data.head(1).with_columns(g=pl.lit("tiny"))]),
        "y ~ a + b + total + f * k",
        by="g",
        weights="w",
    )
    usual = {"y": 1.0, "a": 1.0, "b": 2.0, "total": 3.0, "f": "q", "k": "u", "g": "A", "w": 1.0}
    changes = [
        ({}, "ok"),
        ({"y": None}, "ok"),
        ({"a": 1e7 + 0.1, "total": 1e7 + 2.1}, "ok"),
        ({"a": None}, "missing"),
        ({"f": None}, "missing"),
        ({"b": float("inf")}, "not_finite"),
        ({"f": "Q"}, "unseen_level"),
        ({"f": "p", "g": "B"}, "unseen_level"),
        ({"g": "C"}, "unseen_group"),
        ({"g": None, "f": "Q"}, "unseen_group"),
        ({"g": "tiny"}, "group_not_fitted"),
        ({"total": 3.000001}, "not_estimable"),
        ({"f": "r", "k": "v"}, "not_estimable"),
    ]
    new = pl.DataFrame([usual | change for change, _ in changes])
    for rows in (engine.score(run, new).rows, engine.exported(run, new)):
        assert rows["status"].to_list() == [status for _, status in changes]
        for column in ("fitted", "leverage", "ci_low", "pi_high", "is_high_leverage"):
            assert rows[column].is_not_null().to_list() == (rows["status"] == "ok").to_list()


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda d: d.drop("a"), "needs column 'a'"),
        (lambda d: d.drop("w"), "needs column 'w'"),
        (lambda d: d.with_columns(f=1), "'f' held text.*now holds numbers"),
        (lambda d: d.with_columns(a=pl.lit("1,5")), "'a' held numbers.*'1,5'"),
        (lambda d: d.with_columns(a=pl.date(2020, 1, 1)), "'a' held numbers.*dates"),
        (lambda d: d.with_columns(w=-1), "'w' has a negative"),
    ],
)
def test_a_missing_or_retyped_column_is_named(change, words):
    with pytest.raises(InputError, match=words):
        regpipe.fit(simulated(0), "y ~ a + f", weights="w").score(change(simulated(1)))


def test_harmless_changes_of_type(tmp_path):
    data = simulated(0).with_columns(
        pl.col("f").replace({"p": "01", "q": "2", "r": "x"}), n=pl.Series(np.arange(60) % 2)
    )
    model, new = regpipe.fit(data, "y ~ a + C(f)", by="n"), data.filter(f="2")
    new.cast({"n": pl.Float64}).rename({"a": "A"}).write_csv(tmp_path / "new.csv")
    assert_close(
        model.score(tmp_path / "new.csv").predictions.collect()["fitted"],
        model.diagnostics.collect().filter(f="2")["fitted"],
    )
    assert model.score(new.head(0)).predictions.collect().is_empty()
    assert set(model.score(new.with_columns(f=None)).predictions.collect()["status"]) == {"missing"}


def test_scoring_never_overwrites_a_model(tmp_path):
    model, other = (regpipe.fit(simulated(0), "y ~ a", tmp_path / name) for name in ("model", "other"))
    before = snapshot(tmp_path)
    for out in (model.path, other.path):
        with pytest.raises(InputError, match="folder of their own"):
            model.score(simulated(1), out)
    assert snapshot(tmp_path) == before


@pytest.mark.parametrize("most_inline", [0, 10**6])
def test_the_model_file_round_trips_exactly(tmp_path, monkeypatch, most_inline):
    monkeypatch.setattr(model_file, "_MOST_INLINE", most_inline)
    data = simulated(0, 90).with_columns(pl.col("g").replace("B", None), twice=2 * pl.col("a"))
    result = regpipe.fit(data, "y ~ a * f + twice", tmp_path / "one", by=["g", "k"], se="hc1")
    (tmp_path / "two").mkdir()
    model_file.save_model(model_file.load_model(result.path, resources_for(SourceOptions())), tmp_path / "two")
    assert snapshot(tmp_path / "two").items() <= snapshot(tmp_path / "one").items()
    columns = ["fitted", "ci_low", "pi_high"]
    scored = regpipe.score(tmp_path / "two" / "model.json", data).predictions.collect()
    assert scored[columns].equals(result.diagnostics.collect()[columns])


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (lambda text: text[:200], "damaged"),
        (lambda text: "[]", "damaged"),
        (lambda text: text.replace('"level": 0.95', '"level": 0.96'), "checksum"),
        (lambda text: text.replace('"format_version": 1', '"format_version": 2'), "Upgrade regpipe"),
    ],
)
def test_a_damaged_or_newer_model_is_refused(tmp_path, damage, words):
    path = regpipe.fit(simulated(0), "y ~ a", tmp_path).path / "model.json"
    path.write_text(damage(path.read_text()))
    with pytest.raises(InputError, match=words):
        regpipe.score(path, simulated(1))


@pytest.mark.parametrize("change", [{"level": "high"}, {"terms": ["a"]}, {"groups": {"n_obs": [1]}}, {"extra": 1}])
def test_a_model_is_validated_beyond_its_checksum(tmp_path, change):
    path = regpipe.fit(simulated(0), "y ~ a", tmp_path).path / "model.json"
    values = json.loads(path.read_text()) | change
    del values["checksum"]
    path.write_text(json.dumps(values | {"checksum": model_file._checksum(values)}))
    with pytest.raises(InputError, match="damaged"):
        regpipe.score(path, simulated(1))


@pytest.mark.parametrize(
    "folder", sorted((DATA / "stored").glob("*/*")), ids=lambda path: f"{path.parent.name}-{path.name}"
)
def test_stored_results_still_open(tmp_path, folder):
    given, result = case(folder.name), regpipe.load(shutil.copytree(folder, tmp_path / "copy"))
    expected = given.expected("rows")
    used = expected["fitted"].is_not_null()
    assert_close(result.coefficients["estimate"], given.expected("coefficients")["estimate"])
    assert_close(result.score(given.data).predictions.collect().filter(used)["pi_low"], expected.filter(used)["pi_low"])
    assert_close(result.explain(1).statistics["leverage"], expected["leverage"][0])
    regpipe.fit(given.data, given.formula, result.path, **given.options)
    assert_close(regpipe.load(result.path).query("FROM previous_models")["sigma"], given.expected("model")["sigma"])


def test_exported_sql_does_not_round_a_value_to_a_level(engine):
    run = engine.fit(simulated(0).with_columns(n=pl.int_range(60) % 3), "y ~ a + C(n)", no_rows=True)
    new = simulated(1, 2).with_columns(n=pl.Series([1.0, 0.5]))
    assert (
        engine.exported(run, new)["status"].to_list()
        == engine.score(run, new).rows["status"].to_list()
        == ["ok", "unseen_level"]
    )


def test_in_duckdb_no_input_stands_in_for_a_result(duckdb):
    run = duckdb.fit(simulated(0), "y ~ a")
    assert set(duckdb.exported(run, simulated(1).with_columns(Status=pl.lit("paid")))["status"]) == {"ok"}


def test_a_response_with_no_values_is_missing():
    scored = regpipe.fit(simulated(0), "y ~ a").score(simulated(1).with_columns(y=pl.lit(None, pl.String)))
    assert scored.predictions.collect()["fitted", "residual"].count().row(0) == (60, 0)
