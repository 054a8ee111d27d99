# VENV and LOCK choose the environment. BUILD_NOTES.md describes each target.
PYTHON ?= python3
VENV ?= .venv
LOCK ?= requirements/tf222.txt
BIN = $(VENV)/bin
# Installing compiles nothing, as most modules are never imported. The rest are compiled at first use.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-quick test-tf215 test-by-version lint bench matrix lock

demo: $(VENV)/installed
	rm -rf runs/demo
	$(BIN)/input-gen train --gin_file=quickstart.gin --model_dir=runs/demo

test: $(VENV)/installed
	$(BIN)/pytest -n auto --dist worksteal $(PYTEST_FLAGS)

test-quick:
	$(MAKE) test PYTEST_FLAGS="-m 'not slow' $(PYTEST_FLAGS)"

test-by-version:
	$(MAKE) test-tf215 PYTEST_FLAGS="-m by_version $(PYTEST_FLAGS)"

test-tf215:
	$(MAKE) test VENV=.venv-tf215 LOCK=requirements/tf215.txt

lint: $(VENV)/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

bench: $(VENV)/installed
	$(BIN)/pip install --quiet -r requirements/bench.txt
	TF_CPP_MIN_LOG_LEVEL=3 $(BIN)/python -m benchmarks --chart=docs/speed.png $(BENCH_FLAGS)

matrix:
	scripts/matrix.sh

lock:
	uv pip compile setup.py $(LOCK_FLAGS) -o requirements/tf222.txt
	uv pip compile setup.py $(LOCK_FLAGS) --extra tf215 -o requirements/tf215.txt

LOCK_FLAGS = --quiet --no-header --no-annotate --universal --python-version 3.10 \
	--extra test --extra tfds --extra show --extra delta --extra iceberg

$(VENV)/installed: $(LOCK) setup.py
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --no-compile --no-deps -r $(LOCK)
	$(BIN)/pip install --quiet --no-deps --editable .
	touch $@
