# VENV and LOCK choose the environment. BUILD_NOTES.md describes each target.
PYTHON ?= python3
VENV ?= .venv
LOCK ?= requirements/tf222.txt
BIN = $(VENV)/bin
# Installing compiles nothing, as most modules are never imported. The rest are compiled at first use.
unexport PYTHONDONTWRITEBYTECODE
export PIP_DISABLE_PIP_VERSION_CHECK = 1

.PHONY: demo test test-quick test-tf215 test-by-version libraries-tf215 lint docs bench matrix lock

demo: $(VENV)/installed
	@rm -rf runs/demo
	$(BIN)/input-gen train --gin_file=quickstart.gin --model_dir=runs/demo

test: $(VENV)/installed
	$(BIN)/pytest -n auto --dist worksteal $(PYTEST_FLAGS)

test-quick:
	$(MAKE) test PYTEST_FLAGS="-m 'not slow' $(PYTEST_FLAGS)"

test-by-version:
	$(MAKE) test-tf215 PYTEST_FLAGS="-m by_version $(PYTEST_FLAGS)"

test-tf215:
	$(MAKE) test VENV=.venv-tf215 LOCK=requirements/tf215.txt

libraries-tf215:
	$(MAKE) .venv-tf215/locked VENV=.venv-tf215 LOCK=requirements/tf215.txt

lint: $(VENV)/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# The pages link to files all over the repository, so the site is made from a copy of those.
docs: .venv-docs/installed
	rm -rf build/manual build/api
	mkdir -p build/manual build/api
	tar -c $(MANUAL) | tar -x -C build/manual
	ln -s ../../input_gen build/api/input_gen
	ln -s ../../models build/api/input_gen_models
	NO_MKDOCS_2_WARNING=1 .venv-docs/bin/mkdocs build --strict
	@echo "To read it: $(PYTHON) -m http.server --bind 127.0.0.1 --directory build/site"

MANUAL = README.md CHANGELOG.md BUILD_NOTES.md docs examples/*.py benchmarks/*.py models/*/README.md \
	models/*/LICENSE

bench: $(VENV)/installed
	$(BIN)/pip install --quiet -r requirements/bench.txt
	TF_CPP_MIN_LOG_LEVEL=3 $(BIN)/python -m benchmarks --chart=docs/speed.png $(BENCH_FLAGS)

matrix:
	scripts/matrix.sh

lock:
	uv pip compile setup.py $(LOCK_FLAGS) -o requirements/tf222.txt
	uv pip compile setup.py $(LOCK_FLAGS) --extra tf215 -o requirements/tf215.txt
	uv pip compile requirements/docs.in --quiet --no-header --no-annotate -o requirements/docs.txt

LOCK_FLAGS = --quiet --no-header --no-annotate --universal --python-version 3.10 \
	--extra test --extra tfds --extra show --extra delta --extra iceberg

$(VENV)/locked: $(LOCK)
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --no-compile --no-deps -r $(LOCK)
	touch $@

$(VENV)/installed: $(VENV)/locked setup.py
	$(BIN)/pip install --quiet --no-deps --editable .
	touch $@

.venv-docs/installed: requirements/docs.txt
	$(PYTHON) -m venv .venv-docs
	.venv-docs/bin/pip install --quiet --no-compile --no-deps -r $<
	touch $@
