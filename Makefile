# Each target makes the virtual environment that it needs. Python 3.11 or later is all that must be installed,
# except for test-engines (PostgreSQL's server and Java 17) and test-browser (Chromium).
PYTHON ?= python3
BIN = .venv/bin
SUITES ?= main

.PHONY: demo test test-engines test-browser lint docs bench

demo: .venv/has-core
	@$(BIN)/regpipe run pipelines/diamonds.toml

test: .venv/has-test
	$(BIN)/pytest

test-engines: .venv/has-test .venv/has-postgres .venv/has-spark
	$(BIN)/pytest -m server

test-browser: .venv/has-test .venv/has-browser
	$(BIN)/pytest -m browser

lint: .venv/has-lint .venv/has-postgres .venv/has-spark
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/has-core
	$(BIN)/python docs/generate.py

bench: .venv/has-bench $(if $(filter all postgres spark,$(SUITES)),.venv/has-test .venv/has-postgres .venv/has-spark)
	$(BIN)/python -m benchmarks $(SUITES)

.venv/has-core: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable .
	@touch $@

.venv/has-%: .venv/has-core
	$(BIN)/pip install --quiet --editable ".[$*]"
	@touch $@
