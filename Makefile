PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt

.PHONY: demo test lint benchmark

demo: .venv/.installed
	$(BIN)/layerbank demo

test: .venv/.installed-dev
	$(BIN)/pytest --numprocesses 2 --dist worksteal

lint: .venv/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

benchmark: .venv/.installed
	$(BIN)/python -m benchmarks $(ARGS)

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.installed: setup.cfg constraints.txt | $(BIN)/python
	$(INSTALL) --editable .
	@touch $@

.venv/.installed-dev: setup.cfg constraints.txt | $(BIN)/python
	$(INSTALL) --editable ".[dev]"
	@touch $@ .venv/.installed
