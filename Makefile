PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo test tutorials docs benchmark-setup

demo: $(VENV)/installed
	$(BIN)/captum-api image --out out/demo

test: $(VENV)/installed-test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/pytest

# Runs every notebook from top to bottom and stores its outputs in it.
tutorials: $(VENV)/installed-test
	for notebook in tutorials/*.ipynb; do \
		PATH="$(abspath $(BIN)):$$PATH" jupyter execute --inplace "$$notebook" || exit 1; \
	done

docs: $(VENV)/installed-docs
	$(BIN)/sphinx-build -W --keep-going -b html docs site

benchmark-setup: $(VENV)/installed-benchmarks

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

$(VENV)/installed-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[$*]"
	touch $@
