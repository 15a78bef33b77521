"""What only PostgreSQL has: a snapshot, a transaction, roles, passwords and its own types."""

import decimal
import signal
import subprocess

import polars as pl
import pytest

import regpipe
from regpipe import InputError, RegpipeError
from regpipe.fitting import fit as sequence
from tests import servers
from tests.support import assert_close, assert_same_table, cli, command, simulated, snapshot

pytestmark = pytest.mark.server
OURS = "FROM pg_stat_activity WHERE application_name = 'regpipe'"


@pytest.fixture
def table(postgres):
    return postgres.load(simulated(0))


@pytest.fixture
def fit(postgres, table, tmp_path):
    def run(formula="y ~ a", source=postgres.url, **options):
        return regpipe.fit(
            source,
            formula,
            tmp_path / "out",
            **{"table": table, "out_table": f"{postgres.schema}.audit", **options},
        )

    return run


def between_passes(monkeypatch, action):
    settle = sequence.settle
    monkeypatch.setattr(sequence, "settle", lambda *arguments: (action(), settle(*arguments))[1])


def rank(postgres, table="audit"):
    return round(postgres.read(f"SELECT sum(leverage) FROM {postgres.schema}.{table}").item())


@pytest.mark.parametrize("options", [{}, {"out_table": None}])
def test_all_passes_see_one_snapshot(postgres, table, fit, monkeypatch, options):
    between_passes(monkeypatch, lambda: postgres.execute(f"INSERT INTO {table} SELECT * FROM {table}"))
    assert postgres.rows(fit(**options), "diagnostics").height == 60
    assert postgres.read(f"SELECT count(*) FROM {table}").item() == 120


def test_views_grants_and_older_snapshots_survive_a_rerun(postgres, fit):
    import psycopg

    schema = postgres.schema
    result = fit(segment="k")
    postgres.execute(
        f"CREATE VIEW {schema}.seen AS SELECT * FROM {schema}.audit; GRANT SELECT ON {schema}.audit TO reader"
    )
    with psycopg.connect(postgres.url) as earlier:
        earlier.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; SELECT 1")
        result = fit("y ~ a + b")
        assert round(earlier.execute(f"SELECT sum(leverage) FROM {schema}.seen").fetchone()[0]) == 2
    assert rank(postgres, "seen") == 3
    assert postgres.read(f"SELECT has_table_privilege('reader', '{schema}.audit', 'SELECT')").item()
    assert postgres.read(f"SELECT to_regclass('{schema}.audit_segments') IS NULL").item()
    assert_same_table(postgres.read(f"SELECT * FROM {schema}.audit_coefficients"), result.coefficients, rtol=0, atol=0)
    comments = postgres.read(
        f"SELECT attname, col_description(attrelid, attnum) FROM pg_attribute "
        f"WHERE attrelid = '{schema}.audit'::regclass"
    )
    assert "unusual" in dict(comments.rows())["leverage"]
    with pytest.raises(InputError, match=f"rows are in the postgres table {schema}.audit"):
        result.query("FROM diagnostics")


def test_a_view_that_prevents_a_change_keeps_the_old_result(postgres, fit, tmp_path):
    fit()
    postgres.execute(f"CREATE VIEW {postgres.schema}.seen AS SELECT c, leverage FROM {postgres.schema}.audit")
    before = snapshot(tmp_path / "out")
    with pytest.raises(InputError, match=r"view .*seen.*old result is kept"):
        fit("y ~ a + b", keep="a")
    assert (rank(postgres), snapshot(tmp_path / "out")) == (2, before)
    fit("y ~ a + b", keep="c", stats="se_fit")
    assert rank(postgres, "seen") == 3


def test_a_killed_connection_leaves_the_old_result(postgres, fit, tmp_path, monkeypatch):
    fit()
    before, check = snapshot(tmp_path / "out"), sequence.Verification.check

    def killed(*arguments):  # By now the old rows are deleted and the new ones inserted.
        postgres.execute(f"SELECT pg_terminate_backend(pid, 5000) {OURS}")
        return check(*arguments)

    monkeypatch.setattr(sequence.Verification, "check", killed)
    with pytest.raises(RegpipeError, match="PostgreSQL") as error:
        fit("y ~ a + b")
    assert (error.value.exit_code, rank(postgres), snapshot(tmp_path / "out")) == (3, 2, before)


def test_only_our_own_tables_are_replaced(postgres, table, fit):
    fit()
    schema = postgres.schema
    postgres.execute(
        f"CREATE TABLE {schema}.mine_models (); CREATE VIEW {schema}.seen AS SELECT a, y FROM {schema}.audit"
    )
    for options in (
        {"out_table": table},
        {"out_table": f"{schema}.mine"},
        {"out_table": f"{schema}.audit_models"},
        {"table": f"{schema}.seen"},
    ):
        with pytest.raises(InputError, match="will not be replaced"):
            fit(**options)
    assert postgres.read(f"SELECT * FROM {table}").shape == (60, 9)


def test_a_second_run_into_the_same_table_is_refused(postgres, table, fit, monkeypatch):
    def second():
        with pytest.raises(InputError, match="Another run"):
            regpipe.fit(postgres.url, "y ~ b", table=table, out_table=f"{postgres.schema}.audit")

    between_passes(monkeypatch, second)
    fit()


def test_a_read_only_role_is_enough(postgres, table, fit):
    postgres.execute(f"GRANT USAGE ON SCHEMA {postgres.schema} TO reader; GRANT SELECT ON {table} TO reader")
    url = postgres.url.replace("owner", "reader") + "?options=-c%20default_transaction_read_only%3Don"
    options = {"by": "g", "cluster": "f", "audit": True, "where": "b < 9"}
    result, expected = (
        fit("y ~ a + k", url, out_table=None, **options),
        regpipe.fit(simulated(0), "y ~ a + k", **options),
    )
    assert_same_table(
        result.diagnostics.drop("test_order").collect(), expected.diagnostics.drop("row_number").collect()
    )
    assert_close(result.explain(where="test_order = 2").visible_share, expected.explain(3).visible_share)
    with pytest.raises(InputError, match=r"permission denied|read-only"):
        fit(source=url)


@pytest.mark.parametrize("out_table", ["typed", None])
def test_types(postgres, table, fit, out_table):
    schema = postgres.schema
    postgres.execute(
        f"""CREATE TYPE {schema}.grade AS ENUM ('r', 'q', 'p');
        CREATE TABLE {schema}.source AS SELECT y::numeric AS y, a::numeric(8, 2) AS a, b::real AS b,
            (9 * c)::smallint AS c,
            f::{schema}.grade AS f, k = 'u' AS k, g::char(3) AS g, DATE '2024-01-01' + (30 * w)::int AS day,
            TIMESTAMPTZ '2024-01-01 00:00+00' + test_order * INTERVAL '1.5 s' AS at, '{{"a": 1}}'::jsonb AS other,
            12345678901234567890.123456789 AS exact FROM {table}"""
    )
    formula, data = "y ~ a + b + c + f + k + g + day + at", postgres.read(f"SELECT * FROM {schema}.source")
    expected = regpipe.fit(data.with_columns(pl.col("g").str.strip_chars(), pl.col("b").cast(pl.Float32)), formula)
    postgres.execute(
        f"INSERT INTO {schema}.source SELECT 'NaN', a, b, c, f, k, g, 'infinity', at FROM {schema}.source LIMIT 1"
    )
    result = fit(formula, table=f"{schema}.source", out_table=out_table and f"{schema}.{out_table}")
    assert_same_table(result.coefficients, expected.coefficients)
    assert result.run["rows"]["not_finite"] == 1
    if not out_table:
        assert result.diagnostics.collect()["other", "exact"].row(0) == (
            '{"a": 1}',
            decimal.Decimal("12345678901234567890.123456789"),
        )


def test_ctrl_c_cancels_the_query(postgres, table, tmp_path):
    slow = f"SELECT a, y FROM {table}, pg_sleep(100)"
    with subprocess.Popen(
        command("fit", postgres.url, "y ~ a", "--query", slow, "--out", tmp_path / "out"),
        stderr=subprocess.PIPE,
    ) as process:
        servers.wait_until(lambda: postgres.read(f"SELECT count(*) {OURS} AND wait_event = 'PgSleep'").item())
        process.send_signal(signal.SIGINT)
        assert (process.wait(20), b"Interrupted" in process.stderr.read()) == (3, True)
    servers.wait_until(lambda: not postgres.read(f"SELECT count(*) {OURS}").item(), seconds=20)


def test_a_password_is_never_shown_or_stored(postgres, table, tmp_path):
    bare = postgres.url.replace(f":{servers.PASSWORD}", "")
    (tmp_path / "pgpass").write_text(f"*:*:*:owner:{servers.PASSWORD}")
    (tmp_path / "pgpass").chmod(0o600)
    for url, variables, code in [
        (postgres.url, {}, 0),
        (f"{bare}?password={servers.PASSWORD}", {}, 0),
        (bare, {"PGPASSWORD": servers.PASSWORD}, 0),
        (bare, {"PGPASSFILE": str(tmp_path / "pgpass")}, 0),
        (postgres.url.replace("/shop", "/nothing"), {}, 2),
        *(
            (postgres.url.replace(servers.PASSWORD, f"a{sign}{servers.PASSWORD}"), {}, 2)
            for sign in ("", "%zz", "@", "/", " ")
        ),
    ]:
        done = cli(
            "fit",
            url,
            "y ~ a",
            "--table",
            table,
            "--out",
            tmp_path / "out",
            "--audit",
            "--verbose",
            code=code,
            env=variables,
        )
        assert servers.PASSWORD not in done.stdout + done.stderr
        assert not any(servers.PASSWORD.encode() in content for content in snapshot(tmp_path / "out").values())
