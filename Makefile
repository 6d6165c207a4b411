PYTHON ?= python3
VENV ?= .venv
PINS ?= constraints.txt
BIN := $(VENV)/bin
PYTEST := $(BIN)/python -m pytest -n auto --maxprocesses 4

.PHONY: lab test test-all lint notebooks gallery

lab: $(VENV)/.installed
	$(BIN)/tensorglass lab $(ARGS)

test: $(VENV)/.installed-tests
	$(PYTEST) -m "not slow" $(ARGS)

test-all: $(VENV)/.installed-tests
	$(PYTEST) $(ARGS)

lint: $(VENV)/.installed-tests
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

notebooks: $(VENV)/.installed
	$(BIN)/python scripts/build_notebooks.py $(ARGS)

gallery: $(VENV)/.installed
	$(BIN)/python scripts/build_gallery.py

$(VENV)/.installed: pyproject.toml $(PINS)
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --prefer-binary -c $(PINS) -e .
	touch $@

$(VENV)/.installed-tests: $(VENV)/.installed
	$(BIN)/python -m pip install --quiet --prefer-binary -c $(PINS) -e '.[test,lint]'
	touch $@
