PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/installed

.PHONY: demo test test-quick test-slow test-gpu test-install lint

demo: $(INSTALLED)
	$(BIN)/keras-shift compare

# Linting keeps only one core busy, so the tests start beside it.
test: $(INSTALLED)
	$(MAKE) --no-print-directory -j 2 lint test-quick

test-quick: $(INSTALLED)
	$(BIN)/pytest -q -n 2 --dist loadfile --no-loadscope-reorder

test-slow: $(INSTALLED)
	$(BIN)/pip install --quiet --editable ".[flower]"
	$(BIN)/pytest -q -m slow

test-gpu: $(INSTALLED)
	$(BIN)/pip install --quiet --editable ".[gpu]"
	TEST_ON_GPUS=1 $(BIN)/pytest -q --tb=short -m gpu

test-install:
	PYTHON=$(PYTHON) tools/check_installs.sh

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# pip would compile the bytecode on one core, and that of the packages' own tests too.
$(INSTALLED): requirements.txt pyproject.toml setup.py
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --no-compile --editable ".[test]"
	-$(BIN)/python -W ignore -m compileall -qq -j 0 -x /tests/ .venv/lib keras_shift benchmarks
	touch $@
