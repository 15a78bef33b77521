"""Pipelines, checks and history, and the examples in pipelines/."""

import shutil

import duckdb
import pytest

import regpipe
from regpipe import CheckError, InputError
from regpipe.pipeline.variables import fill_sql
from tests.support import ROOT, cli, simulated, snapshot

STEP = '[[steps]]\nname = "first"\ncommand = "fit"\nsource = "data.csv"\nformula = "y ~ a"\nout = "first"\n'
SECOND = STEP.replace("first", "second")


@pytest.fixture
def examples(tmp_path):
    for name in ("pipelines", "data"):
        shutil.copytree(ROOT / name, tmp_path / name)
    return tmp_path / "pipelines"


@pytest.fixture
def pipeline(tmp_path):
    simulated(0).write_csv(tmp_path / "data.csv")

    def write(text):
        (tmp_path / "steps.toml").write_text(text)
        return tmp_path / "steps.toml"

    return write


def check(sql, severity="error"):
    return f'[[steps.checks]]\nname = "{severity} check"\nsql = "{sql}"\nseverity = "{severity}"\n'


def test_the_diamonds_example_ends_by_naming_the_report(examples):
    done = cli("run", "pipelines/diamonds.toml", cwd=examples.parent)
    assert done.stdout.splitlines()[-1] == "Report: out/price/report.html"
    assert "warned  every stone has a size" in done.stdout


def test_the_group_example(examples):
    assert regpipe.run(examples / "by_group.toml")["price by clarity"].models.height == 8


def test_the_monthly_example_stops_when_the_data_drifts(examples):
    def run(last, this):
        return regpipe.run(examples / "monthly.toml", {"LAST": f"2026-{last}", "THIS": f"2026-{this}"})

    first = run(10, 11)["fit"].run["run_id"]
    with pytest.raises(CheckError, match="cover at least"):
        run(11, 12)
    with pytest.raises(CheckError, match="no coefficient moved"):
        run(12, 12)
    result = regpipe.load(examples.parent / "out" / "deliveries" / "model")
    assert [row["term"] for row in result.run["checks"][0]["first_rows"]] == ["km"]
    runs = result.query("SELECT run_id, run_at FROM history_models")["run_id"].to_list()
    assert (len(runs), runs[0], runs[2]) == (3, first, result.run["run_id"])
    assert result.query("SELECT DISTINCT run_id FROM previous_coefficients").item() == runs[1]


def test_the_monthly_example_stops_at_an_empty_month(examples):
    with pytest.raises(CheckError, match="has rows"):
        regpipe.run(examples / "monthly.toml", {"LAST": "2026-10", "THIS": "2027-01"})
    assert "No row was scored" in regpipe.load(examples.parent / "out" / "deliveries" / "scored").run["warnings"][0]


@pytest.mark.server
def test_the_warehouse_example(examples, postgres):
    table, audit = postgres.load(ROOT / "data" / "deliveries.csv"), postgres.name()
    result = regpipe.run(examples / "warehouse.toml", {"DATABASE": postgres.url, "TABLE": table, "AUDIT": audit})[
        "deliveries"
    ]
    assert [each["passed"] for each in result.run["checks"]] == [True, True]
    assert postgres.read(f"SELECT count(*) FROM {audit}").item() == 2400


def test_a_failed_check_exits_1_and_stops_later_steps(pipeline, tmp_path):
    path = pipeline(
        STEP
        + check("SELECT row_number, f FROM diagnostics WHERE row_number > 50")
        + check("FROM models", "warn")
        + SECOND
    )
    done = cli("run", path, code=1)
    assert "FAILED  error check" in done.stdout and "55" in done.stdout and "failed 'error check'" in done.stderr
    recorded = regpipe.load(tmp_path / "first").run["checks"]
    assert [(each["severity"], each["passed"]) for each in recorded] == [("error", False), ("warn", False)]
    assert not (tmp_path / "second").exists()
    cli("run", path, "--step", "second", "--quiet")
    assert (tmp_path / "second" / "run.json").exists()


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        (SECOND + 'wieghts = "w"', "Did you mean 'weights'"),
        (SECOND + 'model = "m"', "no option 'model'"),
        (SECOND + "level = 2", "less than 1"),
        (SECOND + 'where = "${UNSET_NAME}"', "--set UNSET_NAME"),
        (SECOND.replace("y ~ a", "y ~"), "needs a column"),
        (SECOND.replace('"fit"', '"fits"'), "Did you mean 'fit'"),
        (SECOND.replace('out = "second"', ""), "'out' is required"),
        (SECOND + check("SELEC 1"), "(?i)syntax"),
        (SECOND + check("SELECT 1", "fatal"), "'error' or 'warn'"),
        (SECOND + "[steps.checks]", "double brackets"),
        (STEP, "Another step"),
        ("[[step]]", "Did you mean 'steps'"),
        ("name = ", "not valid TOML"),
    ],
)
def test_the_whole_file_is_validated_before_any_step_runs(pipeline, tmp_path, fault, words):
    with pytest.raises(InputError, match=words):
        regpipe.run(pipeline(STEP + fault))
    assert not (tmp_path / "first").exists()


def test_a_dry_run_resolves_columns_and_writes_nothing(examples):
    before = snapshot(examples.parent)
    done = cli("run", examples / "monthly.toml", "--dry-run", "--set", "LAST=2026-10", env={"THIS": "2026-11"})
    for words in ("km (number)", "SUM(m1 * m2)", "cooks_distance", "Step 'score'", "is_outside_interval"):
        assert words in done.stdout
    assert snapshot(examples.parent) == before and not (examples.parent / "out").exists()
    assert (
        "Did you mean 'km'"
        in cli("fit", ROOT / "data/deliveries.csv", "minutes ~ kms", "--out", "x", "--dry-run", code=2).stderr
    )


@pytest.mark.parametrize("value", ["plain", "o'k' OR '1' = '1", "1; DROP TABLE t", 'a"b', "back\\' --", "${V}", ""])
@pytest.mark.parametrize(
    "sql", ["SELECT ${V}", "SELECT '${V}'", "SELECT E'${V}'", "SELECT /* it's */ '${V}' -- ${NOT_SET}"]
)
def test_a_value_stays_one_value_in_sql(sql, value):
    assert duckdb.sql(fill_sql(sql, {"V": value}, is_spark=False)).fetchall() == [(value,)]


def test_numbers_names_and_plain_dollars_in_sql():
    relation = duckdb.sql(
        fill_sql("""SELECT 1 -${N} AS "${C}", '$${N}' AS b""", {"N": "-2", "C": 'a"b'}, is_spark=False)
    )
    assert (relation.columns[0], relation.fetchall()) == ('a"b', [(3, "${N}")])
