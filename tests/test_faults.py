"""Kills, full disks, runs that collide, and limits."""

import json
import os
import resource
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import polars as pl
import pytest

import regpipe
from regpipe import InputError, limits
from regpipe.engines.sink import sink_parquet
from regpipe.results.folder import staging
from tests.support import cli, command, simulated, snapshot

# Runs the command line, and signals itself at a stage or before the nth change that publishing makes.
INTERRUPTED = """
import itertools, os, pathlib, sys, time
from regpipe.cli.main import main
from regpipe.progress import Journal
from regpipe.engines.sink import sink_parquet
from regpipe.results.folder import Staging

point, number = sys.argv.pop(1), int(sys.argv.pop(1))
def stop_if(reached):
    if reached:
        os.kill(os.getpid(), number)
        time.sleep(20)
def before(owner, name, action):
    original = getattr(owner, name)
    setattr(owner, name, lambda *args, **options: (action(*args), original(*args, **options))[1])
changes = itertools.count()
def watch_changes(_):
    for name in ("rename", "unlink", "rmdir"):
        before(pathlib.Path, name, lambda *_: stop_if(str(next(changes)) == point))
before(Journal, "advance", lambda journal, rows, _: stop_if(journal.current == point and (rows or point != "rows")))
before(Staging, "publish", watch_changes)
main()
"""


@pytest.fixture
def out(tmp_path):
    """A folder with a result, and a file of the user's."""
    simulated(0).write_csv(tmp_path / "data.csv")
    regpipe.fit(tmp_path / "data.csv", "y ~ a", tmp_path / "out", segment="k")
    (tmp_path / "out" / "notes.txt").write_text("mine")
    return tmp_path / "out"


def interrupted(out, point, number, source="data.csv"):
    arguments = [point, int(number), "fit", source, "y ~ a + b", "--out", out, "--se", "hc1"]
    return subprocess.run(
        [sys.executable, "-c", INTERRUPTED, *map(str, arguments)],
        cwd=out.parent,
        capture_output=True,
        text=True,
    )


def visible(out):
    return {name: content for name, content in snapshot(out).items() if not name.startswith(".")}


@pytest.mark.parametrize("point", ["open", "pilot", "moments", "refine", "covariance", "rows", 0])
def test_a_kill_before_the_commit_leaves_the_previous_result(out, point):
    before = snapshot(out)
    assert interrupted(out, point, signal.SIGKILL).returncode == -signal.SIGKILL
    assert visible(out) == before
    regpipe.fit(out.parent / "data.csv", "y ~ b", out)
    assert snapshot(out) == visible(out) and sorted(path.name for path in out.glob(".*")) in (
        [],
        [".regpipe-lock"],
    )


@pytest.mark.parametrize("change", [1, 3, 7, 8, 9, 11, 13, 14])
def test_a_kill_within_the_switch_is_completed_by_the_next_command(out, change):
    assert interrupted(out, change, signal.SIGKILL).returncode == -signal.SIGKILL
    result = regpipe.load(out)
    assert (
        result.coefficients.height
        == result.models["rank"].item()
        == round(result.diagnostics.collect()["leverage"].sum())
        == 3
    )
    assert {path.name for path in out.glob("[!.]*")} == {*result.run["files"], "history", "notes.txt"}
    assert result.query("SELECT rank FROM history_models")["rank"].to_list() == [2, 3]


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_cleans_up(out, number):
    simulated(0, 500_000).write_parquet(out.parent / "large.parquet")
    before, done = snapshot(out), interrupted(out, "rows", number, "large.parquet")
    assert (done.returncode, snapshot(out)) == (3, before) and done.stderr.startswith("Error: Interrupted")


@pytest.mark.parametrize(("rows", "most_bytes"), [(60, 1000), (500_000, 5_000_000)])
def test_a_full_disk(out, rows, most_bytes):
    simulated(0, rows).write_parquet(out.parent / "new.parquet")
    before = snapshot(out)

    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (most_bytes, most_bytes))

    done = cli("fit", out.parent / "new.parquet", "y ~ a + b", "--out", out, code=3, preexec_fn=limit, timeout=60)
    assert "File too large" in done.stderr and "Unexpected" not in done.stderr and snapshot(out) == before


def test_a_second_run_is_refused_at_once(out):
    with staging(out):
        assert "Another run" in cli("fit", out.parent / "data.csv", "y ~ a", "--out", out, code=2, timeout=20).stderr
        assert cli("query", out, "SELECT rank FROM models", "--format", "csv").stdout == "rank\n2\n"


def test_earlier_tables_do_not_linger_and_other_files_stay(out):
    regpipe.fit(out.parent / "data.csv", "y ~ a", out, no_rows=True)
    assert sorted(path.name for path in out.glob("[!.]*.*")) == [
        "coefficients.parquet",
        "model.json",
        "models.parquet",
        "notes.txt",
        "run.json",
    ]


@pytest.mark.parametrize("name", ["models.parquet", "run.json", "segments.parquet", "history"])
def test_a_file_that_regpipe_did_not_write_is_never_replaced(tmp_path, name):
    (tmp_path / name).write_text(json.dumps({"files": ["models.parquet"]}))
    before = snapshot(tmp_path)
    with pytest.raises(InputError, match="not written by regpipe"):
        regpipe.fit(simulated(0), "y ~ a", tmp_path, segment="k")
    assert snapshot(tmp_path) == before


def test_the_input_is_never_replaced(out):
    before = snapshot(out)
    for source in (out / "diagnostics.parquet", f"{out}/d*.parquet", out.parent):
        with pytest.raises(InputError, match="Choose another --out"):
            regpipe.fit(source, "y ~ a", out)
    assert snapshot(out) == before


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    path, index = tmp_path_factory.mktemp("large") / "data.parquet", np.arange(2_100_000)
    columns = {
        "id": index,
        "x": np.sin(index),
        "y": np.cos(index),
        "shop": index % 9973,
        "f": index % 200,
        "k": index % 199,
    }
    pl.DataFrame(columns).with_columns(name=pl.format("n{}", "id")).write_parquet(path, row_group_size=100_000)
    return path


def measured(*arguments):
    """The exit code, standard error and peak memory in MB of a run that gets 30 seconds."""
    watch = "import resource, subprocess, sys; done = subprocess.run(sys.argv[1:], timeout=30); "
    watch += "print(done.returncode, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    done = subprocess.run(
        [sys.executable, "-c", watch, *command(*arguments, "--quiet")],
        capture_output=True,
        text=True,
        check=True,
    )
    code, peak = map(int, done.stdout.split())
    return code, done.stderr, peak / (1e6 if sys.platform == "darwin" else 1e3)


@pytest.mark.parametrize(
    ("formula", "options", "words"),
    [
        ("y ~ name", [], "'name' has more than 5,000 levels"),
        ("y ~ C(f):C(k)", [], "'C(f):C(k)', and the limit is 5,000"),
        ("y ~ x", ["--by", "id"], "'id' makes more than the limit of 2,000,000 groups"),
        ("y ~ C(f)", ["--by", "shop"], "groups of 'shop'"),
        ("y ~ x", ["--segment", "id"], "'id' makes more than the limit"),
        (
            "y ~ C(f) * (x + I(x^2) + I(x^3) + I(x^4) + I(x^5) + I(x^6) + I(x^7))",
            ["--memory-limit", "500MB"],
            "Raise --memory-limit",
        ),
        ("y ~ x", ["--by", "shop,k", "--where", "id < 300000", "--memory-limit", "500MB"], "Raise --memory-limit"),
        ("y ~ " + "x + " * 26_000 + "x", [], "limit of 100,000 characters"),
        ("y ~ " + "(" * 2000 + "x" + ")" * 2000, [], "nested deeper"),
        ("y ~ I(" + "x + " * 300 + "x)", [], "limit of 200 parts"),
        ("y ~ (" + " + ".join(f"I(x^{power})" for power in range(40)) + ")^40", [], "limit of 5,000 columns"),
    ],
    ids=range(11),
)
def test_past_a_limit_the_refusal_is_quick_and_small(large, tmp_path, formula, options, words):
    code, message, peak = measured("fit", large, formula, "--out", tmp_path / "out", *options)
    assert (code, words in message) == (2, True), message
    assert peak < 900


def test_the_memory_limit_holds(large, tmp_path):
    code, _, peak = measured("fit", large, "y ~ x + C(f)", "--out", tmp_path, "--memory-limit", "500MB", "--threads", 8)
    assert code == 0 and peak < 500


def test_a_wide_model_with_many_clusters_fits_in_little_memory(tmp_path):
    data = pl.DataFrame(np.random.default_rng(0).normal(size=(300_000, 40))).with_row_index("id")
    data.write_parquet(tmp_path / "data.parquet", compression="snappy")
    arguments = ["--out", tmp_path / "out", "--cluster", "id", "--no-rows", "--memory-limit", "500MB"]
    code, message, peak = measured("fit", tmp_path / "data.parquet", "column_0 ~ . - id", *arguments)
    assert (code, message) == (0, "") and peak < 600


def test_the_default_memory_limit_is_the_containers(tmp_path, monkeypatch):
    (tmp_path / "v2").write_text("max\n")
    (tmp_path / "v1").write_text("500000000\n")
    monkeypatch.setattr(limits, "_CGROUP_FILES", [tmp_path / name for name in ("v2", "v1", "none")])
    assert limits.available_memory() == 500_000_000


def test_a_stalled_disk_holds_back_the_rows(tmp_path):
    os.mkfifo(tmp_path / "rows")
    chunk, made = pl.DataFrame({"x": np.random.default_rng(0).normal(size=50_000)}), []
    chunks = (made.append(index) or chunk for index in range(40))
    with ThreadPoolExecutor(1) as pool:
        writing = pool.submit(sink_parquet, chunks, tmp_path / "rows")
        with (tmp_path / "rows").open("rb") as disk:
            time.sleep(0.5)
            held, written = len(made), pl.read_parquet(disk.read())
    writing.result()
    assert held <= 6
    assert written.equals(pl.concat([chunk] * 40))
