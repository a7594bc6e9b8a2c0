PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test test-gpu benchmarks

demo: .venv/has-examples
	$(BIN)/python examples/quickstart.py

test: .venv/has-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/pytest -n 2 --dist worksteal -q

test-gpu: .venv/has-dev
	$(BIN)/pytest -m gpu -rs

benchmarks: .venv/has-dev
	$(BIN)/python -m benchmarks.overhead

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/has-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet -e '.[$*]'
	touch $@
