PYTHON ?= python3
BIN := .venv/bin
# The library must be preloaded into pytest itself, so the GPU tests have a run of their own.
ON_SIMULATED_GPUS := PYTHONPATH=tests $(BIN)/python -m support.simulated_cuda
PYTHONS ?= 3.12 3.13 3.14
# Biome lints and formats the report's JavaScript. Each version gets a folder of its own.
BIOME_VERSION := 2.6.12
BIOME_HOME := .tools/biome-$(BIOME_VERSION)
BIOME := $(BIOME_HOME)/node_modules/.bin/biome

.PHONY: demo docs lint-js format-js test test-all test-pythons test-gpu benchmarks programs

demo: .venv/has-examples
	$(BIN)/python examples/quickstart.py
	@echo "Open this report in a browser:"
	@$(BIN)/procpool-tune report "$$(ls -dt sweeps/train-* | head -n 1)"

docs: .venv/has-docs
	$(BIN)/mkdocs build --strict
	@echo "To read the site, run: $(BIN)/mkdocs serve"

lint-js: $(BIOME)
	$(BIOME) ci --error-on-warnings

format-js: $(BIOME)
	$(BIOME) check --write

test: programs lint-js .venv/has-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/python -m compileall -q procpool_tune tests/support
	$(BIN)/pytest -n 3 --dist worksteal -q -m 'not slow and not gpu'
	$(ON_SIMULATED_GPUS) $(BIN)/pytest -n 2 --dist worksteal -q \
		-m 'gpu and not slow and not needs_kernels'

test-all: test docs
	$(BIN)/pytest -n 2 --dist worksteal -q -m 'slow and not gpu'
	$(ON_SIMULATED_GPUS) $(BIN)/pytest -n 2 --dist worksteal -q \
		-m 'gpu and slow and not needs_kernels'

test-pythons:
	tests/support/run_on_pythons.sh $(PYTHONS)

test-gpu: .venv/has-dev
	$(BIN)/pytest -m gpu -rs

benchmarks: programs .venv/has-dev
	$(BIN)/python -m benchmarks.overhead

programs:
	PYTHON=$(PYTHON) tests/support/install_programs.sh

$(BIOME): | programs
	npm install --prefix $(BIOME_HOME) --no-save --no-package-lock --ignore-scripts \
		--no-audit --no-fund --no-update-notifier @biomejs/biome@$(BIOME_VERSION)

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/has-%: pyproject.toml | $(BIN)/pip
	$(BIN)/python -m pip install --quiet -e '.[$*]'
	touch $@
