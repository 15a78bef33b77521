"""Timing whole processes side by side, and checking that they agree."""

import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import polars as pl

REPEATS = int(os.environ.get("REPEATS", 3))
# A fresh parent, since on Linux a child's peak memory starts at its parent's.
_TIMER = """
import resource, subprocess, sys, time
start = time.perf_counter()
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


@dataclass(frozen=True)
class Timing:
    seconds: float
    megabytes: float | None = None

    def __str__(self):
        return f"{self.seconds:.3g} s" + (f", {self.megabytes:,.0f} MB" if self.megabytes else "")

    def against(self, ours):
        return f"{self} (**{self.seconds / ours.seconds:.1f}×**)"


@contextmanager
def scratch():
    with tempfile.TemporaryDirectory(prefix="regpipe-bench-") as folder:
        yield Path(folder)


def regpipe(*arguments):
    return [Path(sys.executable).with_name("regpipe"), *arguments]


def peer(name, source, out, spec):
    return [sys.executable, Path(__file__).with_name("peers.py"), name, source, out, json.dumps(spec)]


def process(command, output=None):
    """A contender that runs the command, after removing its earlier output."""

    def run():
        if output and output.exists():
            shutil.rmtree(output) if output.is_dir() else output.unlink()
        os.sync()  # Or the last contender's files would still be going to disk.
        done = subprocess.run([sys.executable, "-c", _TIMER, *map(str, command)], check=True, stdout=subprocess.PIPE)
        seconds, peak = map(float, done.stdout.split())
        return Timing(seconds, peak / 1e6 * (1 if sys.platform == "darwin" else 1024))

    return run


def call(function):
    def run():
        start = time.perf_counter()
        function()
        return Timing(time.perf_counter() - start)

    return run


def side_by_side(contenders, repeats=REPEATS, warm_up=1):
    """Each contender's median, from rounds in which all take a turn."""
    rounds = [{name: run() for name, run in contenders.items()} for _ in range(warm_up + repeats)][warm_up:]
    return {
        name: Timing(
            statistics.median(each[name].seconds for each in rounds),
            max(each[name].megabytes or 0 for each in rounds),
        )
        for name in contenders
    }


def assert_agree(ours, theirs):
    """Every column that the peer has must match, in every row."""
    for name, dtype in theirs.collect_schema().items():
        one, other = (frame.select(name).collect().to_series() for frame in (ours, theirs))
        if one.null_count() > other.null_count():
            raise AssertionError(f"regpipe has more NULLs in {name}")
        is_same = (one - other).abs() <= 1e-5 * (1 + other.abs()) if dtype == pl.Float64 else one == other
        if not is_same.all():
            raise AssertionError(f"{name} differs in {(~is_same).sum()} rows")


def print_table(header, rows):
    print(f"\n| {' | '.join(header)} |\n|{'---|' * len(header)}", flush=True)
    for row in rows:
        print(f"| {' | '.join(map(str, row))} |", flush=True)
