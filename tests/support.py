"""Data, comparisons and a plain in-memory least squares fit to compare with."""

import json
import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl

ROOT = Path(__file__).parent.parent
DATA = ROOT / "tests" / "data"
CASES = sorted(path.name for path in (DATA / "cases").iterdir())
TRAPS = sorted(path.name for path in (DATA / "traps").iterdir())
DIAMONDS = ROOT / "data" / "diamonds.parquet"
DIAMOND_FORMULA = "price ~ carat + depth + table + x + y + z + cut + color + clarity"
FLAGGED = pl.any_horizontal("is_outlier", "is_high_leverage", "is_influential")
IMPOSSIBLE = pl.any_horizontal((pl.col(name) == 0) | (pl.col(name) > 20) for name in "xyz")


def read_table(path):
    """A test file with the types that a database would have given it."""
    if path.suffix == ".parquet":
        return pl.read_parquet(path)
    text = pl.read_csv(path, infer_schema=False).rename(lambda name: name.replace('""', '"'))

    def column(values):
        numbers = values.replace(["NA", "N/A", "NULL", "NaN", "#N/A"], None)
        parsed = numbers.cast(pl.Float64, strict=False)
        return parsed if parsed.null_count() == numbers.null_count() else values

    return pl.DataFrame([column(values) for values in text])


@dataclass
class Case:
    folder: Path

    def __post_init__(self):
        self.spec = json.loads((self.folder / "case.json").read_text("utf-8"))
        self.data, self.formula = self.folder / self.spec.get("data", "data.csv"), self.spec["formula"]
        self.options = {name: self.spec[name] for name in ("by", "weights") if name in self.spec}

    def expected(self, name):
        path = self.folder / f"{name}.csv"
        return read_table(path) if path.exists() else None


def case(name):
    return Case(DATA / "cases" / name)


def trap(name):
    return Case(DATA / "traps" / name)


def floats(values):
    if isinstance(values, pl.Series | pl.DataFrame):
        return values.cast(pl.Float64).to_numpy()
    return np.array(values, dtype=float)


def assert_close(actual, expected, rtol=1e-9, atol=1e-11, what=""):
    """NULL must stand exactly where the expected value is undefined, and NaN nowhere."""
    if isinstance(actual, pl.Series) and actual.dtype.is_float():
        assert not actual.is_nan().any(), f"NaN in {what or actual.name}"
    what = what or getattr(actual, "name", "")
    np.testing.assert_allclose(floats(actual), floats(expected), rtol, atol, err_msg=what, strict=np.ndim(expected) > 0)


def assert_same_table(actual, expected, rtol=1e-9, atol=1e-11):
    assert actual.columns == expected.columns
    for got, wanted in zip(actual, expected, strict=True):
        if wanted.dtype.is_float():
            assert_close(got, wanted, rtol, atol)
        else:
            assert got.to_list() == wanted.to_list(), got.name


class Plain:
    """Weighted least squares from an explicit design matrix, by numpy's SVD."""

    def __init__(self, x, y, w=None):
        self.x, self.y, self.w = x, y, np.ones(len(y)) if w is None else w
        root = np.sqrt(self.w)
        inverse = np.linalg.pinv(x * root[:, None], rcond=1e-11)
        self.beta = inverse @ (y * root)
        self.inverse = inverse @ inverse.T
        self.rank = np.linalg.matrix_rank(x, rtol=1e-11)
        self.fitted = x @ self.beta
        self.residual = y - self.fitted
        self.leverage = self.w * np.einsum("ij,jk,ik->i", x, self.inverse, x)
        self.rss = self.w @ self.residual**2
        self.sigma = np.sqrt(self.rss / (len(y) - self.rank))

    def without(self, rows):
        return Plain(*(np.delete(values, rows, axis=0) for values in (self.x, self.y, self.w)))


def matrix(frame, terms):
    """The design matrix for terms spelled as in the table of coefficients."""

    def part(text):
        name, _, level = text.removesuffix("]").partition("[")
        return floats(frame[name] == level if level else frame[name])

    columns = [
        np.ones(frame.height) if term == "Intercept" else np.prod(list(map(part, term.split(":"))), axis=0)
        for term in terms
    ]
    return np.column_stack(columns)


def plain_fit(frame, result, response="y", weights=None):
    terms = result.coefficients.drop_nulls("estimate")["term"].unique(maintain_order=True)
    return Plain(matrix(frame, terms), floats(frame[response]), floats(frame[weights]) if weights else None)


def simulated(seed, n=60):
    """Three numeric predictors, two factors, weights, groups, and a response that depends on them."""
    random = np.random.default_rng(seed)
    frame = pl.DataFrame(
        {
            **{name: random.normal(random.uniform(-3, 3), random.uniform(0.5, 2), n) for name in "abc"},
            **{
                name: random.permutation(np.resize(list(levels), n))
                for name, levels in (("f", "pqr"), ("k", "uv"), ("g", "AB"))
            },
            "w": random.uniform(0.3, 3, n),
        }
    )
    return frame.with_columns(y=1 + 2 * pl.col("a") - pl.col("b") + (pl.col("f") == "q") + random.normal(size=n))


def command(*arguments):
    return [sys.executable, "-m", "regpipe", *map(str, arguments)]


def cli(*arguments, code=0, env=None, **options):
    done = subprocess.run(
        command(*arguments), capture_output=True, text=True, env={**os.environ, **(env or {})}, **options
    )
    assert done.returncode == code, done.stdout + done.stderr
    assert "Traceback" not in done.stderr
    return done


def snapshot(folder):
    """The contents of the files that users see in a folder."""
    files = (path for path in folder.rglob("*") if path.is_file() and path.name != ".regpipe-lock")
    return {str(path.relative_to(folder)): path.read_bytes() for path in files}
