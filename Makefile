PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/installed

.PHONY: demo test test-slow test-gpu test-install lint

demo: $(INSTALLED)
	$(BIN)/keras-shift compare

test: lint
	$(BIN)/pytest -q -n 2 --dist loadfile

test-slow: $(INSTALLED)
	$(BIN)/pytest -q -m slow

test-gpu: $(INSTALLED)
	$(BIN)/pip install --quiet --editable ".[gpu]"
	$(BIN)/pytest -q -rs -m gpu

test-install:
	PYTHON=$(PYTHON) tools/check_installs.sh

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(INSTALLED): requirements.txt pyproject.toml setup.py
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable ".[test]"
	touch $@
