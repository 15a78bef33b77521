"""The command line, as a process."""

import csv
import io
import json
import os
import pty
import subprocess
import sys
from contextlib import suppress

import numpy as np
import polars as pl
import pytest

import regpipe
from tests.support import cli, command, simulated

HOSTILE = ["=cmd|' /C calc'!A0", "\x1b[2J[bold]@x", "-1+1"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cli")
    data = simulated(0).with_columns(
        pl.col("f").replace(dict(zip("pqr", HOSTILE, strict=True))),
        pl.col("y").shift() + 40 * (pl.int_range(60) == 7),
    )
    data.write_parquet(folder / "data.parquet")
    (folder / "summary").write_text(cli("fit", "data.parquet", "y ~ a + f", "--out", "model", cwd=folder).stdout)
    return folder


def test_the_summary(folder):
    summary = (folder / "summary").read_text()
    for words in (
        "59 of 60 rows fitted. Left out: 1 missing",
        "Intercept",
        "R²",
        "outliers: 1",
        "Most notable",
        "Results: model",
    ):
        assert words in summary
    assert "\x1b" not in summary and "\\x1b[2J[bold]@x" in summary


def test_the_summary_stays_short_with_many_groups(tmp_path):
    simulated(0, 80_000).with_columns(g=np.arange(80_000) % 10_000).write_parquet(tmp_path / "data.parquet")
    done = cli("fit", "data.parquet", "y ~ a + b", "--by", "g", "--out", "out", cwd=tmp_path)
    assert "10,000 of 10,000 groups" in done.stdout and len(done.stdout.splitlines()) < 45 and not done.stderr


def test_score_explain_and_sql(folder):
    assert (
        "outside their 95% prediction interval"
        in cli("score", "model", "data.parquet", "--out", "new", cwd=folder).stdout
    )
    assert "Row 8: outlier" in cli("explain", "model", "--row", 8, cwd=folder).stdout
    assert json.loads(cli("explain", "model", "--where", "is_outlier", "--json", cwd=folder).stdout)["row_number"] == 8
    sql = cli("sql", "model/model.json", "--table", "{{ ref('t') }}", "--dialect", "postgres", cwd=folder).stdout
    assert sql == regpipe.to_sql(folder / "model", "{{ ref('t') }}", "postgres") + "\n" and "FROM {{ ref('t') }}" in sql


def test_query_formats(folder):
    sql = """SELECT DISTINCT f AS "=name", -1.5 AS n, '-2' AS text, [f] AS list FROM diagnostics ORDER BY 1"""
    table, text, records = (
        cli("query", "model", sql, "--format", form, cwd=folder).stdout for form in ("table", "csv", "json")
    )
    assert "\x1b" not in table and "[bold]" in table
    assert [record["=name"] for record in json.loads(records)] == sorted(HOSTILE)
    rows = list(csv.reader(io.StringIO(text)))
    assert [row[0] for row in rows] == ["'=name", HOSTILE[1], "'-1+1", "'" + HOSTILE[0]] and rows[1][1:3] == [
        "-1.5",
        "-2",
    ]
    odd = cli("query", "model", "SELECT 1 AS a, 'x'::BLOB AS a", "--format", "json", cwd=folder).stdout
    assert json.loads(odd) == [{"a": 1, "a_1": "x"}]
    assert regpipe.load(folder / "model").query("PIVOT (SELECT k, g FROM diagnostics) ON k").columns == ["g", "u", "v"]
    assert json.loads(cli("query", "model", "FROM previous_models", "--format", "json", cwd=folder).stdout) == []


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["fit", "data.parquet", "y ~ aa", "--out", "x"], "Did you mean 'a'?\n  y ~ aa\n      ^"),
        (["fit", "data.parquet", "y ~ a"], "--out"),
        (["fit", "data.parquet", "y ~ a", "--out", "x", "--se", "hc9"], "'hc3'"),
        (["fit", "data.parquet", "y ~ a", "--out", "data.parquet"], "is a file"),
        (["query", "model", "FROM review"], "--audit"),
        (["query", "model", "COPY models TO 'x'"], "one SELECT"),
        (["query", ".", "FROM models"], "holds no result"),
        (["fti"], "No such command"),
    ],
)
def test_wrong_usage_or_input_exits_2(folder, arguments, words):
    done = cli(*arguments, code=2, cwd=folder)
    assert words in done.stderr and not done.stdout and not (folder / "x").exists()


def test_a_failed_verification_exits_3(folder):
    done = cli("fit", "data.parquet", "y ~ a", "--where", "random() < 0.5", "--out", "x", code=3, cwd=folder)
    assert "other rows each time" in done.stderr and not (folder / "x").exists()


def test_logging_options(folder):
    arguments = ["fit", "data.parquet", "y ~ a + I(2 * a)", "--out", "logged"]
    quiet = cli(*arguments, "--quiet", cwd=folder)
    assert quiet.stdout + quiet.stderr == ""
    records = [
        json.loads(line)
        for line in cli(*arguments, "--log-format", "json", "--verbose", cwd=folder).stderr.splitlines()
    ]
    assert {"debug", "info", "warning"} == {record["level"] for record in records}
    assert any("SUM(m1 * m2)" in record["message"] for record in records)
    assert json.loads(cli("query", "--log-format=json", code=2).stderr)["exit_code"] == 2


def test_version_and_help():
    assert cli("--version").stdout == f"regpipe {regpipe.__version__}\n"
    assert "Examples:" in cli("fit", "--help").stdout and "Exit codes" in cli().stdout


def test_a_progress_bar_is_drawn_on_a_terminal(folder):
    reader, terminal = pty.openpty()
    arguments, drawn = command("fit", "data.parquet", "y ~ a", "--out", "bar"), b""
    with subprocess.Popen(
        arguments, stdout=subprocess.DEVNULL, stderr=terminal, cwd=folder, env={**os.environ, "TERM": "xterm"}
    ):
        os.close(terminal)
        with suppress(OSError):  # This is how a terminal ends.
            while block := os.read(reader, 4096):
                drawn += block
    assert "━" in drawn.decode()


def python(code, cwd):
    return subprocess.run([sys.executable, "-c", code], cwd=cwd, capture_output=True, text=True)


def test_a_plain_fit_imports_no_driver_and_nothing_of_the_report(folder):
    done = python("import regpipe, sys; regpipe.fit('data.parquet', 'y ~ a'); print(*sys.modules)", folder)
    assert "polars" in done.stdout.split()
    assert not {"psycopg", "pyspark", "matplotlib", "jinja2", "pandas"} & set(done.stdout.split())


@pytest.mark.parametrize(("driver", "engine"), [("psycopg", "postgres"), ("pyspark", "spark")])
def test_a_missing_extra_says_how_to_install_it(folder, driver, engine):
    done = python(
        f"import regpipe, sys; sys.modules[{driver!r}] = None; regpipe.fit('t', 'y ~ a', engine={engine!r})",
        folder,
    )
    assert f'pip install ".[{engine}]"' in done.stderr
