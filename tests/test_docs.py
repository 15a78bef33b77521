"""The manual's examples run, and it has every command, option, column and limit."""

import os
import re
import runpy
import shutil
import subprocess
import sys
from dataclasses import fields
from pathlib import Path

import pytest

import regpipe
from regpipe import limits
from regpipe.audit.explanation import Explanation
from regpipe.glossary import TABLES, describe
from tests import servers
from tests.support import ROOT, simulated

DOCS = ROOT / "docs"
PAGES = [ROOT / "README.md", *sorted(DOCS.glob("*.md"))]
GENERATED = runpy.run_path(str(DOCS / "generate.py"))["PAGES"]


def examples(page):
    return re.findall(r"^```(sh|python|toml)\n(.*?)^```", page.read_text("utf-8"), re.MULTILINE | re.DOTALL)


def run_examples(page, folder, **variables):
    for name in ("data", "pipelines"):
        shutil.copytree(ROOT / name, folder / name)
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}", **variables}
    for language, code in examples(page):
        (folder / "example").write_text(code)
        runner = {"sh": "bash -e -o pipefail", "python": sys.executable, "toml": "regpipe run --set MONTH=2026-10"}[
            language
        ]
        done = subprocess.run(
            f"{runner} example", shell=True, cwd=folder, env=environment, capture_output=True, text=True
        )
        assert done.returncode == 0, code + done.stderr


@pytest.mark.parametrize("page", [p for p in PAGES if examples(p) and p.stem != "warehouses"], ids=lambda p: p.stem)
def test_examples_run(page, tmp_path):
    run_examples(page, tmp_path)


@pytest.mark.server
def test_warehouse_examples_run(postgres, tmp_path):
    postgres.execute(f"CREATE TABLE deliveries AS TABLE {postgres.load(ROOT / 'data' / 'deliveries.csv')}")
    run_examples(DOCS / "warehouses.md", tmp_path, DATABASE=postgres.url, **servers.SPARK_ENVIRONMENT)


@pytest.mark.parametrize("name", GENERATED)
def test_every_command_option_and_column_is_listed(name):
    assert (DOCS / name).read_text("utf-8") == GENERATED[name](), "Run make docs."


def test_every_column_that_is_written_is_in_the_glossary():
    data = simulated(0)
    fit = regpipe.fit(data, "y ~ a + f", keep=[], audit=True, segment="k", stats="all")
    for table in TABLES:
        columns = (fit.score(data, keep=[]) if table == "predictions" else fit).table(table).collect_schema().names()
        assert all(describe(table, column) for column in columns) and set(TABLES[table]) <= set(columns)


def test_the_python_interface_and_the_limits_are_documented():
    text = "".join(page.read_text("utf-8") for page in PAGES)
    names = [*regpipe.__all__, *vars(regpipe.Result), *(item.name for item in fields(Explanation))]
    assert [name for name in names if name[0] != "_" and not re.search(rf"`{name}\b", text)] == []
    stated = (DOCS / "limits.md").read_text("utf-8")
    assert all(f"| {value:,}" in stated for name, value in vars(limits).items() if name.startswith("MAX_"))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_and_options_exist(page):
    text = page.read_text("utf-8")
    for file, anchor in re.findall(r"\]\((?!http)([^)#]+)#?([^)]*)\)", text):
        assert (page.parent / file).exists()
        assert not anchor or f"# {anchor.replace('-', ' ')}\n" in (page.parent / file).read_text("utf-8").lower()
    assert set(re.findall(r"(?<![-\w])--[a-z][-a-z]*", text)) <= set(
        re.findall(r"--[-a-z]+", GENERATED["commands.md"]())
    )
