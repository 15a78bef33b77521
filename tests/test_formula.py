"""The formula language: R's columns in R's order, and our own errors for anything else."""

import itertools

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import regpipe
from regpipe import FormulaError, InputError
from regpipe.design.design import bind
from regpipe.design.schema import Column
from regpipe.formula.parser import parse
from tests.support import Plain, assert_close, floats, plain_fit, simulated

# The column names from model.matrix in R 4.2.
FROM_R = {
    "a*b*c": "(Intercept); a; b; c; a:b; a:c; b:c; a:b:c",
    "(a + b + c)^2": "(Intercept); a; b; c; a:b; a:c; b:c",
    "(a + f + k)^2 - a:f": "(Intercept); a; fq; fr; kv; a:kv; fq:kv; fr:kv",
    "f:k": "(Intercept); fp:ku; fq:ku; fr:ku; fp:kv; fq:kv; fr:kv",
    "0 + f:k": "fp:ku; fq:ku; fr:ku; fp:kv; fq:kv; fr:kv",
    "0 + a + f + k": "a; fp; fq; fr; kv",
    "a:f": "(Intercept); a:fp; a:fq; a:fr",
    "a + a:f": "(Intercept); a; a:fq; a:fr",
    "f + a:f": "(Intercept); fq; fr; fp:a; fq:a; fr:a",
    "k*f": "(Intercept); kv; fq; fr; kv:fq; kv:fr",
    "a:b + c + b": "(Intercept); c; b; a:b",
    "b:a + a": "(Intercept); a; b:a",
    "f:k + f": "(Intercept); fq; fr; fp:kv; fq:kv; fr:kv",
    "a:f + b:f - 1": "a:fp; a:fq; a:fr; fp:b; fq:b; fr:b",
    "f*k*g - f:k:g": "(Intercept); fq; fr; kv; gB; fq:kv; fr:kv; fq:gB; fr:gB; kv:gB",
    "a + f:k:g + f:k": "(Intercept); a; fp:ku; fq:ku; fr:ku; fp:kv; fq:kv; fr:kv; fp:ku:gB; fq:ku:gB; fr:ku:gB; "
    "fp:kv:gB; fq:kv:gB; fr:kv:gB",
    "(a + b):(f + c)": "(Intercept); a:fp; a:fq; a:fr; a:c; b:fp; b:fq; b:fr; b:c",
    "-1 + a + 1": "(Intercept); a",
    "a - 1 + f:k + k": "a; ku; kv; fq:ku; fr:ku; fq:kv; fr:kv",
    "I(a^2) + log(b + 1):f + I(a*b/2) + I(-a)": "(Intercept); I(a^2); I(a * b/2); I(-a); log(b + 1):fp; "
    "log(b + 1):fq; log(b + 1):fr",
    "f:a + k:a": "(Intercept); fp:a; fq:a; fr:a; a:kv",
    "a + b - (b + c)": "(Intercept); a",
}
CROSSED = pl.DataFrame(list(itertools.product("pqr", "uv", "AB", range(4))), list("fkgi"), orient="row").with_columns(
    pl.Series(name, values) for name, values in zip("abcy", np.random.default_rng(0).uniform(size=(4, 48)), strict=True)
)
SCHEMA = [
    Column(name, kind, index) for index, (name, kind) in enumerate(zip("yabf", ["number"] * 3 + ["text"], strict=True))
]


@pytest.mark.parametrize("predictors", FROM_R)
def test_columns_are_those_of_r(predictors):
    result = regpipe.fit(CROSSED, f"y ~ {predictors}")
    terms = result.coefficients["term"].str.replace_all(r"[\[\]]", "").replace("Intercept", "(Intercept)")
    assert "; ".join(terms) == FROM_R[predictors]
    if "I(" not in predictors:
        assert_close(result.coefficients["estimate"].drop_nulls(), plain_fit(CROSSED, result).beta)


def test_functions_and_arithmetic(engine):
    data = simulated(1).with_columns(pl.col("a", "b", "y").abs() + 0.1)
    a, b, c, y = (floats(data[name]) for name in "abcy")
    columns = {
        "log10(a)": np.log10(a),
        "log2(b)": np.log2(b),
        "log1p(a * 1e-12)": np.log1p(a * 1e-12),
        "exp(-c/3)": np.exp(-c / 3),
        "sqrt(abs(c))": np.sqrt(np.abs(c)),
        "I(-a^2 + 1/2 * b)": -(a**2) + b / 2,
        "I(2^-b**0.5)": 2 ** -(b**0.5),
        "I((a - b - c)/b/a)": (a - b - c) / b / a,
    }
    run = engine.fit(data, f"log(y) + 2 * c ~ {' + '.join(columns)}", no_rows=True)
    x = np.column_stack([np.ones(len(y)), *columns.values()])
    scale = np.linalg.norm(x, axis=0)
    assert_close(run.coefficients["estimate"], Plain(x / scale, np.log(y) + 2 * c).beta / scale)


def test_a_dot_leaves_out_the_response_groups_and_weights():
    result = regpipe.fit(simulated(2), "y ~ . - k", by="g", weights="w")
    assert result.coefficients["term"].unique(maintain_order=True).to_list() == [
        "Intercept",
        "a",
        "b",
        "c",
        "f[q]",
        "f[r]",
    ]


@pytest.mark.parametrize(
    ("term", "expected"),
    [
        ("C(n)", ["C(n)[9]", "C(n)[10]"]),
        ("factor(n, ref=10)", ["factor(n)[-2]", "factor(n)[9]"]),
        ("C(n, ref=-2)", ["C(n)[9]", "C(n)[10]"]),
        ("C(f, ref='q')", ["C(f)[p]", "C(f)[r]"]),
        ("flag", ["flag[true]"]),
        ("A", ["a"]),
        ("größe.netto", ["größe.netto"]),
    ],
)
def test_spelling_of_terms(term, expected):
    data = simulated(3).with_columns(
        pl.col("b").alias("größe.netto"),
        n=pl.col("f").replace_strict({"p": 10, "q": 9, "r": -2}),
        flag=pl.col("k") == "u",
    )
    assert regpipe.fit(data, f"y ~ {term}").coefficients["term"].to_list()[1:] == expected


@pytest.mark.parametrize(
    ("formula", "at", "words"),
    [
        ("y ~ a + + ", 10, "needs a column"),
        ("y = a", 2, "~ between"),
        ("y ~ a b", 6, "backticks"),
        ("y ~ (a + b", 10, "closing parenthesis"),
        ("y ~ `a", 4, "never closed"),
        ("y ~ lg(a)", 4, "Did you mean 'log'"),
        ("y ~ a + bb", 8, "Did you mean 'b'"),
        ("y ~ a^2", 6, "I(x^2)"),
        ("y ~ a / b", 8, "I(a / b)"),
        ("y ~ 2 * a", 4, "inside I"),
        ("y ~ a + y", 0, "cannot also be"),
        ("y ~ 0", 4, "no terms"),
        ("y ~ __import__('os')", 4, "no function"),
    ],
)
def test_a_fault_gets_a_caret(formula, at, words):
    with pytest.raises(FormulaError) as error:
        bind(parse(formula), SCHEMA)
    message, text, caret = str(error.value).splitlines()
    assert words in message
    assert (text.strip(), caret.index("^") - 2) == (formula.strip(), at)


@pytest.mark.parametrize(
    ("formula", "words"),
    [("f ~ a", "'f' is text.*value 'p'"), ("y ~ C(f, ref='z')", "no level of 'f'"), ("y ~ AB", "could mean")],
)
def test_refusals(formula, words):
    with pytest.raises(InputError, match=words):
        regpipe.fit(simulated(0).with_columns(ab=1, Ab=2), formula)


PIECES = [*"yabf.01 2+-*/:^(),=~`'\"\\é\n", "log(", "I(", "C(", "ref=", "**", "1e999", "1.5"]


@settings(max_examples=1500)
@given(st.one_of(st.text(), st.lists(st.sampled_from(PIECES), max_size=12).map(lambda parts: "y~" + "".join(parts))))
def test_any_text_gives_a_formula_or_our_own_error(text):
    try:
        design = bind(parse(text), SCHEMA)
    except InputError as error:
        assert str(error)
    else:
        assert all(term.label for term in design.terms) and design.terms
