"""What only Spark has: frames, catalog tables, a cluster, and Spark Connect."""

import os
import sys

import numpy as np
import polars as pl
import pytest

import regpipe
from regpipe import InputError, VerificationError
from tests import servers
from tests.support import assert_same_table, cli, simulated, snapshot

pytestmark = pytest.mark.server


def test_frames_and_catalog_tables(spark, tmp_path):
    session, expected = spark.session, regpipe.fit(simulated(0), "y ~ a + f")
    frame = session.read.parquet(str(spark.load(simulated(0))))
    frame.write.saveAsTable("sales")
    assert_same_table(regpipe.fit(frame, "y ~ a + f").coefficients, expected.coefficients)

    def fit(formula, source="sales", **options):
        return regpipe.fit(source, formula, tmp_path / "out", engine="spark", **{"out_table": "audited", **options})

    fit("y ~ a", segment="k")
    session.sql("CREATE VIEW seen AS SELECT leverage FROM audited")
    result = fit("y ~ a + f")
    assert session.sql("SELECT round(sum(leverage)) FROM seen").first()[0] == 4
    assert_same_table(pl.DataFrame(session.table("audited_coefficients").toArrow()), expected.coefficients)
    assert "unusual" in session.table("audited").schema["leverage"].metadata["comment"]
    assert result.explain(where="test_order = 0").n_identical == 1

    before = snapshot(tmp_path / "out")
    for source, out_table in (("sales", "sales"), ("audited", "audited")):
        with pytest.raises(InputError, match="will not be replaced"):
            fit("y ~ a", source, out_table=out_table)
    with pytest.raises(VerificationError):
        fit("y ~ a", frame.selectExpr("a", "CAST(reflect('java.lang.Math', 'random') AS DOUBLE) AS y"))
    assert session.sql("SELECT round(sum(leverage)) FROM seen").first()[0] == 4 and snapshot(tmp_path / "out") == before
    tables = {table.name for table in session.catalog.listTables() if table.name != "new_rows"}
    assert tables == {"sales", "seen", "audited", "audited_coefficients", "audited_models"}
    assert session.conf.get("spark.sql.variable.substitute") == "true"

    (tmp_path / "steps.toml").write_text(
        '[[steps]]\nname = "a"\ncommand = "fit"\nengine = "spark"\nsource = "sales"\nformula = "y ~ a"\nout = "out"\n'
        'out_table = "audited"\n[[steps.checks]]\nname = "b"\nsql = "SELECT * FROM diagnostics WHERE f <> ${F}"'
    )
    with pytest.raises(regpipe.CheckError):
        regpipe.run(tmp_path / "steps.toml", {"F": "it\\'s"})


def assert_runs_a_wide_model(url, folder, environment):
    data = pl.DataFrame(np.random.default_rng(0).normal(size=(600, 31))).with_columns(
        id=pl.int_range(600), g=pl.int_range(600) % 2
    )
    (folder / "data").mkdir()
    for index, part in enumerate(data.iter_slices(150)):
        part.write_parquet(folder / "data" / f"{index}.parquet")
    formula = "column_0 ~ . - id"
    cli(
        "fit",
        "data",
        formula,
        "--by",
        "g",
        "--engine",
        "spark",
        "--spark-url",
        url,
        "--out",
        "out",
        cwd=folder,
        env=environment,
        timeout=600,
    )
    rows = regpipe.load(folder / "out").diagnostics.collect().sort("id")
    assert_same_table(rows, regpipe.fit(data, formula, by="g").diagnostics.drop("row_number").collect())


def test_a_standalone_cluster_whose_workers_lack_regpipe(tmp_path):
    (tmp_path / "without" / "regpipe").mkdir(parents=True)
    (tmp_path / "without" / "regpipe" / "__init__.py").write_text("raise ImportError('regpipe is not installed here')")
    python = tmp_path / "python"
    python.write_text(
        f"#!/bin/sh\ntouch {tmp_path}/used\n"
        f'PYTHONPATH="{tmp_path}/without{os.pathsep}$PYTHONPATH" exec {sys.executable} "$@"\n'
    )
    python.chmod(0o755)
    with servers.spark_cluster(tmp_path) as url:
        assert_runs_a_wide_model(url, tmp_path, servers.SPARK_ENVIRONMENT | {"PYSPARK_PYTHON": str(python)})
    assert (tmp_path / "used").exists() and all(any((tmp_path / f"worker{number}").iterdir()) for number in (0, 1))


def test_spark_connect(tmp_path):
    with servers.spark_connect(tmp_path) as url:
        assert_runs_a_wide_model(url, tmp_path, {"no_proxy": servers.HOST})
