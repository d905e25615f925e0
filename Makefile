# Each target sets up what it needs. Only Python 3.11 or later and make must be there.
PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/uv pip install --quiet --compile-bytecode --python $(BIN)/python --constraints constraints.txt

.PHONY: demo test test-slow lint test-wheel test-lowest test-integration test-readers cluster fuzz chaos bench constraints

demo: .venv/product
	$(BIN)/tarloom demo

test: .venv/development
	$(BIN)/pytest --numprocesses auto --maxprocesses 8 --dist loadfile

test-slow: .venv/development
	$(BIN)/pytest --numprocesses auto --maxprocesses 8 --dist loadfile -m slow

lint: .venv/development
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-cache
	$(BIN)/mypy

# Installs the built wheel in a fresh environment, and runs the demo outside the checkout.
test-wheel: .venv/development
	scripts/test-wheel

# Runs the demo's job in every format on the lowest versions that pyproject.toml allows.
test-lowest: | $(BIN)/uv
	scripts/test-lowest

# Also needs Go, a JDK, Maven and micromamba.
test-integration: .venv/development
	scripts/install-integration-tools
	$(BIN)/pytest --numprocesses 2 --dist loadfile -m integration tests/integration

# Starts a Flink cluster in Linux namespaces, and runs all of its tests. Needs the same, and iproute2.
cluster: .venv/development
	scripts/install-integration-tools
	$(BIN)/pytest --verbose -m cluster tests/integration/cluster

# Opens the output with Energon, DALI, open_clip, DuckDB and Polars. Needs micromamba, and 2.9 GB in .tools/readers.
test-readers: .venv/development
	scripts/test-readers

fuzz: .venv/development
	FUZZ_ROUNDS=20000 $(BIN)/pytest --numprocesses auto tests/test_fuzz.py

chaos: .venv/development
	CHAOS_ROUNDS=100 $(BIN)/pytest --numprocesses 2 -m slow tests/test_chaos.py

# ARGS takes the options of `python -m benchmarks`. Without cargo, the figures that need wds are skipped.
bench: export PATH := $(PATH):$(CURDIR)/.tools/bin
bench: .venv/development
	if ! command -v wds >/dev/null && command -v cargo >/dev/null; then cargo install webdataset-cli --root .tools; fi
	$(BIN)/python -m compileall -q tarloom pipeline transforms benchmarks
	$(BIN)/python -m benchmarks $(ONLY) $(ARGS)

# Pins the newest versions that fit pyproject.toml.
constraints: $(BIN)/uv
	$(BIN)/uv pip compile --quiet --upgrade --universal --python-version 3.11 --no-header --no-annotate \
		--extra dev pyproject.toml --output-file constraints.txt

$(BIN)/uv:
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --disable-pip-version-check uv

.venv/product: pyproject.toml setup.py constraints.txt | $(BIN)/uv
	$(INSTALL) --editable .
	touch $@

.venv/development: pyproject.toml setup.py constraints.txt | $(BIN)/uv
	$(INSTALL) --editable '.[dev]'
	touch $@
