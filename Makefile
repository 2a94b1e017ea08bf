# Each target sets up what it needs in .venv, at the versions in constraints.txt.
PYTHON ?= python3
BIN := .venv/bin
# Compiling only the modules that get imported, and keeping those, halves the time to install.
INSTALL := $(BIN)/python -m pip install --quiet --no-compile --constraint constraints.txt
unexport PYTHONDONTWRITEBYTECODE
PEERS := .venv-peers

.PHONY: demo test lint pytest test-install test-cpus bench lab docs

demo: .venv/core
	$(BIN)/python examples/demo.py

lab: .venv/lab
	$(BIN)/conca lab

# mypy uses one core for a minute, so the tests run beside it.
test: .venv/dev
	$(MAKE) --no-print-directory --jobs=2 lint pytest

lint: .venv/dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

pytest: .venv/dev
	OMP_NUM_THREADS=1 $(BIN)/pytest -n auto --dist worksteal -p support.collection_lock

test-install: .venv/dev
	.ci/install

# The kernels, compiled for AVX2 and for a CPU with no vector extensions.
KERNEL_TESTS := tests/kernels tests/ising tests/constrained tests/polynomial tests/potts tests/sequences \
	tests/boltzmann tests/hopfield tests/tables
test-cpus: .venv/dev
	NUMBA_CPU_NAME=haswell NUMBA_CPU_FEATURES=+avx2,+fma OMP_NUM_THREADS=1 $(BIN)/pytest -n auto $(KERNEL_TESTS)
	NUMBA_CPU_NAME=generic NUMBA_CPU_FEATURES= OMP_NUM_THREADS=1 $(BIN)/pytest -n auto $(KERNEL_TESTS)

bench: .venv/dev $(PEERS)/installed
	env -u OPENBLAS_CORETYPE -u OPENBLAS_L2_SIZE PYTHONPATH=$(PEERS) $(BIN)/python benchmarks/run.py $(ONLY)

docs: .venv/dev
	$(BIN)/python tools/api_reference.py docs/api.md
	$(BIN)/python tools/readme_figure.py docs/images/overview.png

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/core: pyproject.toml constraints.txt | $(BIN)/python
	@echo "Installing conca and its libraries in .venv ..."
	$(INSTALL) --editable .
	@touch $@

.venv/lab: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) --editable ".[lab]"
	@touch $@ .venv/core

.venv/dev: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) --editable ".[dask,dev,lab,neural]"
	@touch $@ .venv/core .venv/lab

# Peers live apart, so that none can change the versions that conca runs on.
$(PEERS)/installed: benchmarks/peers.txt | $(BIN)/python
	$(BIN)/python -m pip install --quiet --no-deps --ignore-requires-python --upgrade \
		--target $(PEERS) --requirement $<
	@touch $@
