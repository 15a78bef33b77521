"""python -m benchmarks [SUITE ...] prints the tables of docs/benchmarks.md. The default suite is "main"."""

import compileall
import os
import platform
import sys
from importlib.metadata import version
from pathlib import Path

import regpipe
from benchmarks import embedded, warehouses

SUITES = {
    "main": embedded.main,
    "scale": embedded.scale,
    "features": embedded.features,
    "shapes": embedded.shapes,
    "interfaces": embedded.interfaces,
    "postgres": warehouses.postgres,
    "spark": warehouses.spark,
}

compileall.compile_dir(Path(regpipe.__file__).parent, quiet=1)  # As an installer does, and has done for the peers.
libraries = ", ".join(
    f"{name} {version(name)}" for name in ("polars", "duckdb", "numpy", "pyarrow", "statsmodels", "polars-ds")
)
print(
    f"{os.cpu_count()} cores, {platform.system()} {platform.machine()}, Python {platform.python_version()}, {libraries}"
)
for name in SUITES if sys.argv[1:] == ["all"] else sys.argv[1:] or ["main"]:
    suite, _, only = name.partition(":")  # main:tall runs one row.
    SUITES[suite](*filter(None, [only]))
