"""Tiny inputs on which other tools go wrong, against exact arithmetic, on every engine."""

import polars as pl
import pytest

from regpipe import InputError
from tests.support import TRAPS, assert_close, assert_same_table, read_table, trap

REFUSED = [name for name in TRAPS if "error_names" in trap(name).spec]


@pytest.mark.parametrize("name", REFUSED)
def test_refusal_names_the_cause(engine, name):
    given = trap(name)
    with pytest.raises(InputError) as error:
        engine.fit(given.data, given.formula, **given.options)
    for word in given.spec["error_names"]:
        assert word in str(error.value)


@pytest.mark.parametrize("name", [name for name in TRAPS if name not in REFUSED])
def test_exact_result(engine, name):
    given = trap(name)
    run, spec = engine.fit(given.data, given.formula, **given.options), given.spec
    for group in spec.get("groups", [spec]):
        keys = [
            pl.col(column).eq_missing(key) for column, key in zip(spec.get("by", []), group.get("key", []), strict=True)
        ]
        model, coefficients = run.models.filter(True, *keys), run.coefficients.filter(True, *keys)
        assert model["n_obs"].item() == group["n_obs"]
        if group["estimate"] is None:
            assert model["status"].item() == "too_few_rows"
            assert coefficients.is_empty()
            continue
        assert model["df_residual"].item() == group["df_resid"]
        assert_close(coefficients["estimate"], group["estimate"], rtol=1e-9)
        assert_close(coefficients["std_error"], group["std_error"], rtol=1e-9)
    assert_close(run.rows["leverage"], spec["leverage"])
    assert_close(run.rows["std_residual"], spec["std_resid"], atol=1e-9)
    assert (run.rows["status"] == "ok").to_list() == [value is not None for value in spec["leverage"]]
    if "new_data" in spec:
        scored = engine.score(run, given.folder / spec["new_data"]).rows
        assert_close(scored["fitted"], spec["prediction"])
        assert scored["status"].to_list() == ["unseen_level" if value is None else "ok" for value in spec["prediction"]]


@pytest.mark.parametrize(
    "name", ["awkward_column_names", "level_byte_order", "null_group_key", "tiny_groups", "log_nonpositive"]
)
def test_exported_sql_equals_score(engine, name):
    given = trap(name)
    data = read_table(given.data)
    run = engine.fit(data, given.formula, **given.options)
    assert_same_table(engine.exported(run, data), engine.score(run, data).rows)


@pytest.mark.parametrize("name", ["perfect_fit", "constant_response"])
def test_an_exact_fit_has_no_outliers(engine, name):
    run = engine.fit(trap(name).data, "y ~ x")
    assert not run.rows["is_outlier"].any()
    assert run.models["r_squared"].item() == {"perfect_fit": 1, "constant_response": None}[name]


def test_a_row_with_leverage_one_is_flagged(engine):
    row = engine.fit(trap("leverage_one").data, "y ~ x + plan").rows.filter(plan="trial").row(0, named=True)
    assert (row["leverage"], row["is_high_leverage"], row["is_influential"], row["is_outlier"]) == (
        1,
        True,
        True,
        False,
    )


@pytest.mark.parametrize(
    ("name", "statuses"),
    [
        ("log_nonpositive", {"ok": 12, "not_finite": 4}),
        ("zero_weights", {"ok": 12, "zero_weight": 3}),
        ("missing_rows_alignment", {"ok": 14, "missing": 4}),
    ],
)
def test_statuses(engine, name, statuses):
    given = trap(name)
    run = engine.fit(given.data, given.formula, **given.options)
    assert dict(run.rows["status"].value_counts().rows()) == statuses
    assert {status: n for status, n in run.run["rows"].items() if n and status != "total"} == statuses


def test_the_dependency_is_named(engine):
    given = trap("collinear_total")
    coefficients = engine.fit(given.data, given.formula, no_rows=True).coefficients
    assert coefficients["aliased_with"].to_list() == [None, None, None, "parts + labour", None]
