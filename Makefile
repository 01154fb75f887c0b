PYTHON ?= python3
OF ?= operators
BIN := .venv/bin
PYTEST := $(BIN)/pytest -q -n auto --maxprocesses 4 --dist worksteal

.PHONY: install demo test test-all lint bench bench-tvm lock

install: .venv/installed

.venv/installed: pyproject.toml requirements.lock
	$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("Python 3.11 or later is needed; set PYTHON")'
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --disable-pip-version-check -r requirements.lock
	$(BIN)/pip install --quiet --disable-pip-version-check --no-deps --editable .
	touch $@

demo: install
	$(BIN)/python examples/demo.py

test: install
	$(PYTEST) -m "not slow"

test-all: install
	$(PYTEST)

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: install
	$(BIN)/pip install --quiet --disable-pip-version-check -r benchmarks/requirements.txt
	$(BIN)/python benchmarks/$(OF).py $(ARGS)

bench-tvm:
	test -x .venv-tvm/bin/pip || $(PYTHON) -m venv .venv-tvm
	.venv-tvm/bin/pip install --quiet --disable-pip-version-check \
		-r requirements.lock -r benchmarks/requirements-tvm.txt --editable .
	.venv-tvm/bin/python benchmarks/metaschedule.py $(ARGS)

lock:
	uv pip compile --quiet --universal --python-version 3.11 --no-header --no-annotate \
		--all-extras pyproject.toml -o requirements.lock
