PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint test-slurm test-gpu

demo: .venv/.installed
	$(BIN)/snakemake --cores all
	@echo "Tables: results/demo/tables    Report: results/demo/report.html"

test: lint
	OMP_NUM_THREADS=1 $(BIN)/pytest -n 2 --dist loadfile

lint: .venv/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/snakefmt --check Snakefile workflow
	$(BIN)/lint-imports

test-slurm: .venv/.installed-dev
	tests/slurm/run

# Installs nothing, since a GPU machine often has its own PyTorch and no network.
test-gpu:
	$(PYTHON) tests/gpu/run.py

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

.venv/.installed-dev: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable '.[dev]'
	touch $@ .venv/.installed
