"""Each kind of source gives the result of the same rows in a frame."""

import bz2
import gzip
import sqlite3
import sys
from contextlib import closing
from decimal import Decimal
from pathlib import PurePosixPath

import duckdb
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import regpipe
from regpipe import InputError
from regpipe.engines import embedded
from regpipe.sources import parquet, spool
from tests import servers
from tests.support import assert_same_table, cli, simulated

DATA = simulated(0).sort("g", maintain_order=True).with_columns(pl.col("a").shift())
FORMULA = "y ~ a + b + f + g"


def assert_clean_result(result, data=DATA):
    expected = regpipe.fit(data, FORMULA).diagnostics.collect()
    assert_same_table(result.diagnostics.collect()[expected.columns], expected, rtol=1e-12)


def database(path, connect):
    with closing(connect(str(path))) as connection:
        connection.execute(
            'CREATE TABLE "my rows" (a DOUBLE, b DOUBLE, c DOUBLE, f TEXT, k TEXT, g TEXT, w DOUBLE, y DOUBLE)'
        )
        connection.executemany(f'INSERT INTO "my rows" VALUES ({", ".join("?" * 8)})', DATA.rows())
        connection.execute("CREATE TABLE other (n INTEGER)")
        connection.commit()
    return path


def zstd(path):
    with pa.output_stream(str(path), "zstd") as stream:
        stream.write(DATA.write_csv().encode())


WRITERS = {
    "data.parquet": lambda path: DATA.write_parquet(path, row_group_size=7),
    "odd [name]*.parquet": lambda path: DATA.write_parquet(path),
    "data.csv": DATA.write_csv,
    "data.tsv": lambda path: DATA.write_csv(path, separator="\t"),
    "data.csv.gz": lambda path: path.write_bytes(gzip.compress(DATA.write_csv().encode())),
    "data.csv.bz2": lambda path: path.write_bytes(bz2.compress(DATA.write_csv().encode(), 1)),
    "data.csv.zst": zstd,
    "data.jsonl": DATA.write_ndjson,
    "data.jsonl.gz": lambda path: path.write_bytes(gzip.compress(DATA.write_ndjson().encode())),
    "data.arrow": DATA.write_ipc,
    "data.arrows": DATA.write_ipc_stream,
    "data.xlsx": DATA.write_excel,
}


@pytest.mark.parametrize("name", WRITERS)
def test_files(tmp_path, name, monkeypatch):
    WRITERS[name](tmp_path / name)
    monkeypatch.setattr(spool, "_KEPT_IN_MEMORY", 0)
    assert_clean_result(regpipe.fit(tmp_path / name, FORMULA))
    assert_clean_result(regpipe.fit(tmp_path / name, FORMULA, where="K = 'u' -- why"), DATA.filter(k="u"))


@pytest.mark.parametrize("name", [name for name in WRITERS if name.endswith(("parquet", "gz", "arrow", "xlsx"))])
def test_a_truncated_file_is_named(tmp_path, name):
    WRITERS[name](path := tmp_path / name)
    path.write_bytes(path.read_bytes()[:-300])
    with pytest.raises(InputError, match=path.suffix):
        regpipe.fit(path, FORMULA)


@pytest.mark.parametrize(
    "convert",
    [
        pl.DataFrame.lazy,
        pl.DataFrame.to_pandas,
        pl.DataFrame.to_arrow,
        lambda d: d.to_arrow().to_reader(9),
        lambda d: duckdb.from_arrow(d.to_arrow()),
    ],
)
def test_frames(convert):
    assert_clean_result(regpipe.fit(convert(DATA), FORMULA))


@pytest.mark.parametrize("connect", [duckdb.connect, sqlite3.connect])
def test_databases_are_only_read(tmp_path, connect):
    path = database(tmp_path / "data.db", connect)
    before = path.read_bytes()
    assert_clean_result(regpipe.fit(path, FORMULA, table="My Rows"))
    chosen = regpipe.fit(path, FORMULA, query='SELECT * FROM "my rows" WHERE b > -2;', where="k = 'u'")
    assert_clean_result(chosen, DATA.filter(pl.col("b") > -2, k="u"))
    for options, words in [
        ({}, "'my rows' and 'other'"),
        ({"table": "myrows"}, "Did you mean"),
        ({"query": "DELETE FROM other"}, "(?i)syntax|pars"),
    ]:
        with pytest.raises(InputError, match=words):
            regpipe.fit(path, FORMULA, **options)
    assert path.read_bytes() == before


def test_standard_input(tmp_path):
    cli("fit", "-", FORMULA, "--out", tmp_path, input=DATA.write_csv())
    assert_clean_result(regpipe.load(tmp_path))


@pytest.mark.parametrize("pattern", ["", "/**/*.parquet", "/g=*/*.parquet"])
def test_hive_partitions(tmp_path, pattern):
    for (key,), part in DATA.group_by("g"):
        (tmp_path / f"g={key}").mkdir()
        part.drop("g").write_parquet(tmp_path / f"g={key}" / "0.parquet")
    (tmp_path / "_SUCCESS").touch()
    assert_clean_result(regpipe.fit(f"{tmp_path}{pattern}", FORMULA))


@pytest.mark.parametrize("kind", ["parquet", "csv", "ipc", "ndjson"])
def test_many_files_are_matched_by_name(tmp_path, kind):
    def write(frame, name):
        getattr(frame, f"write_{kind}")(tmp_path / f"{name}.{kind}")

    data = DATA.with_columns(pl.when(pl.int_range(60) < 20).then(pl.col("b").round()).otherwise("b"))
    write(data[:20].cast({"b": pl.Int32}), "1")
    write(data[20:, ::-1].rename({"y": "Y"}), "2")
    assert_clean_result(regpipe.fit(f"{tmp_path}/*.{kind}", FORMULA), data)
    write(data.drop("b"), "3")
    with pytest.raises(InputError, match=rf"'b' is missing from .*3\.{kind}"):
        regpipe.fit(f"{tmp_path}/*.{kind}", FORMULA)
    assert regpipe.fit(f"{tmp_path}/*.{kind}", "y ~ a").diagnostics.collect()["b"].null_count() == 60


def test_s3(monkeypatch):
    import boto3

    port = servers.free_port()
    settings = {
        "ACCESS_KEY_ID": "dummy",
        "SECRET_ACCESS_KEY": "dummy",
        "DEFAULT_REGION": "us-east-1",
        "EC2_METADATA_DISABLED": "true",
    }
    for name, value in (settings | {"ENDPOINT_URL": f"http://{servers.HOST}:{port}"}).items():
        monkeypatch.setenv(f"AWS_{name}", value)
    monkeypatch.delenv("AWS_ENDPOINT_URL_S3", raising=False)
    monkeypatch.setenv("no_proxy", servers.HOST)
    with servers.running([sys.executable, "-m", "moto.server", "-H", servers.HOST, "-p", port]):
        servers.wait_until(lambda: servers.is_listening(port))
        client = boto3.client("s3")
        client.create_bucket(Bucket="lake")
        for (key,), part in DATA.group_by("g"):
            part.drop("g").write_parquet(file := pa.BufferOutputStream())
            client.put_object(Bucket="lake", Key=f"sales/g={key}/0.parquet", Body=file.getvalue().to_pybytes())
        for url in ("s3://lake/sales/", "s3://lake/sales/*/*.parquet"):
            assert_clean_result(regpipe.fit(url, FORMULA))
        assert regpipe.fit("s3://lake/sales/g=A/0.parquet", "y ~ b").models["n_obs"].item() == 30
        with pytest.raises(InputError, match="no files"):
            regpipe.fit("s3://lake/nothing", FORMULA)


def test_refusals(tmp_path):
    DATA.write_csv(tmp_path / "sales.csv")
    for source, options, words in [
        (tmp_path / "sale.csv", {}, "Did you mean 'sales.csv'"),
        (tmp_path / "*.parquet", {}, "no files"),
        (tmp_path / "sales.csv", {"table": "t"}, "for databases"),
        (tmp_path / "sales.csv", {"where": "aa > 1"}, "aa"),
        ("ftp://me:secret@127.0.0.1/x", {}, "not ftp://me@"),
        ([1, 2], {}, "not list"),
    ]:
        with pytest.raises(InputError, match=words):
            regpipe.fit(source, FORMULA, **options)


def test_pandas_own_types():
    import pandas as pd

    frame = DATA.to_pandas()
    frame = frame.assign(
        code=frame["f"].map({"p": 10, "q": 20, "r": 999}).astype("category"),
        band=pd.cut(frame["w"], [0, 1.5, 9]),
        mixed=[1, "a", None] * 20,
        b=frame["b"].astype(pd.SparseDtype(float)),
        month=pd.period_range("2020-01", periods=2, freq="M").repeat(30),
    )
    terms = regpipe.fit(frame, "y ~ b + C(code) + band", by=pd.Index(["month"])).coefficients["term"].head(5)
    assert terms.to_list() == ["Intercept", "b", "C(code)[20]", "C(code)[999]", "band[(1.5, 9.0]]"]
    with pytest.raises(InputError, match=r"C\(code\)"):
        regpipe.fit(frame, "y ~ code")


@pytest.mark.parametrize("largest_group", [0, 10**9])
def test_both_parquet_readers_give_back_every_type(tmp_path, monkeypatch, largest_group):
    index = pl.int_range(pl.len())
    data = DATA.with_columns(
        price=pl.col("c").cast(pl.Decimal(12, 3)),
        day=index.cast(pl.Date),
        instant=(index * 10**9).cast(pl.Datetime("ms", "Europe/Paris")),
        grade=pl.col("f").cast(pl.Enum(sorted(set(DATA["f"])))),
        **{"^.*$": index % 2 == 0},
    )
    for (key,), part in data.partition_by("g", as_dict=True, include_key=False).items():
        (tmp_path / f"g={key}").mkdir()
        for number, rows in enumerate([part[:11], part[:0], part[11:]]):
            rows.write_parquet(tmp_path / f"g={key}" / f"{number}.parquet", row_group_size=4)
    monkeypatch.setattr(parquet, "_LARGEST_WHOLE_GROUP", largest_group)
    monkeypatch.setattr(embedded, "CHUNK_ROWS", 14)
    found = regpipe.fit(tmp_path, "y ~ a + price + day + grade + g").diagnostics.collect()
    assert [found[name].equals(data[name], check_dtypes=True) for name in data.columns] == [True] * data.width


def test_parquet_types_that_polars_cannot_read(tmp_path):
    wide, path = Decimal("1" * 40 + ".25"), tmp_path / "data.parquet"
    table = DATA.with_columns(pair=pl.struct("a", "k"), **{"pair.a": pl.col("b")}).to_arrow()
    pq.write_table(table.append_column("wide", pa.array([wide] * len(table), pa.decimal256(50, 2))), path)
    found = regpipe.fit(path, FORMULA).diagnostics.collect()
    assert found["wide"].to_list() == [str(wide)] * len(table) and found["pair.a"].equals(DATA["b"])
    duckdb.connect().register("data", DATA).execute(f"COPY (SELECT *, INTERVAL 1 DAY AS span FROM data) TO '{path}'")
    assert_clean_result(regpipe.fit(path, FORMULA))


def test_python_objects_in_a_polars_frame_are_kept_as_text():
    data = DATA.with_columns(path=pl.Series([None, *map(PurePosixPath, DATA["k"][1:])], dtype=pl.Object))
    assert regpipe.fit(data, FORMULA).diagnostics.collect()["path"].to_list() == [None, *DATA["k"][1:]]
