PYTHON ?= python3
OF ?= operators
BIN := .venv/bin
INSTALL := install --quiet --disable-pip-version-check
PYTEST := $(BIN)/pytest -q -n auto --maxprocesses 4 --dist worksteal

.PHONY: install install-tests demo test test-all lint bench bench-tvm bench-vision lock

install: .venv/installed

.venv/installed: pyproject.toml requirements.lock
	$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("Python 3.11 or later is needed; set PYTHON")'
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip $(INSTALL) -r requirements.lock
	$(BIN)/pip $(INSTALL) --no-deps --editable .
	touch $@

install-tests: .venv/installed-torch

.venv/installed-torch: .venv/installed requirements-torch.txt
	$(BIN)/pip $(INSTALL) -r requirements-torch.txt
	touch $@

demo: install
	$(BIN)/python examples/demo.py

test: install-tests
	$(PYTEST) -m "not slow"

test-all: install-tests
	$(PYTEST)

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: install-tests
	$(BIN)/pip $(INSTALL) -r benchmarks/requirements.txt
	$(BIN)/python benchmarks/$(OF).py $(ARGS)

bench-tvm:
	test -x .venv-tvm/bin/pip || $(PYTHON) -m venv .venv-tvm
	.venv-tvm/bin/pip $(INSTALL) -r requirements.lock -r benchmarks/requirements.txt \
		-r benchmarks/requirements-tvm.txt --editable .
	.venv-tvm/bin/python benchmarks/metaschedule.py $(ARGS)

# torchvision needs its own build of PyTorch, whose CUDA packages conflict with the lock file.
# OF is vision or detectors.
bench-vision:
	test -x .venv-vision/bin/pip || $(PYTHON) -m venv .venv-vision
	.venv-vision/bin/pip $(INSTALL) -r requirements.lock --editable .
	.venv-vision/bin/pip $(INSTALL) -r benchmarks/requirements-vision.txt
	.venv-vision/bin/python benchmarks/$(OF).py $(ARGS)

lock:
	uv pip compile --quiet --universal --python-version 3.11 --no-header --no-annotate \
		--all-extras pyproject.toml -o requirements.lock
