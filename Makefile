PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

# Two processes of one thread each: the tests' models are too small to gain from threads.
PYTEST = OMP_NUM_THREADS=1 $(BIN)/pytest -n 2 --dist worksteal

.PHONY: demo lint test test-offline test-oldest test-llama-cpp tutorials docs benchmark-setup peers-setup

demo: $(VENV)/installed
	$(BIN)/captum-api image --maps class,api --grid 7 --out out/demo

lint: $(VENV)/installed-test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-logo
	$(BIN)/mypy

test: lint
	$(PYTEST)

# The model caches are empty here, so a test that lacks its `network` mark fails.
OFFLINE = cache=$$(mktemp -d) && trap 'rm -rf "$$cache"' EXIT && \
	HF_HUB_OFFLINE=1 HF_HOME="$$cache" TORCH_HOME="$$cache" $(PYTEST) -m "not network"

test-offline: lint
	$(OFFLINE)

# The offline tests, on the oldest version of each dependency that pyproject.toml allows.
test-oldest: BIN := .venv-oldest/bin
test-oldest: .venv-oldest/installed
	$(OFFLINE)

.venv-oldest/installed: pyproject.toml
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/python -m pip install --quiet uv
	$(@D)/bin/uv pip compile --quiet --python $(@D) --resolution lowest-direct --no-deps $< > $(@D)/oldest.txt
	$(@D)/bin/uv pip install --quiet --python $(@D) --constraint $(@D)/oldest.txt --editable ".[test]"
	touch $@

# A real server from conda-forge, against the same weights in PyTorch. CONDA may be conda or mamba.
CONDA ?= micromamba
LLAMA_CPP ?= .venv-llama-cpp
test-llama-cpp: $(VENV)/installed-test $(LLAMA_CPP)/bin/python
	LLAMA_CPP_PYTHON=$(abspath $(LLAMA_CPP))/bin/python $(BIN)/pytest -s tests/text/test_llama_cpp.py

$(LLAMA_CPP)/bin/python:
	$(CONDA) create --yes --prefix $(abspath $(LLAMA_CPP)) --override-channels --channel conda-forge \
		llama-cpp-python=0.3.16 "llama.cpp=*=cpu*"

# Runs every notebook from top to bottom and stores its outputs in it.
tutorials: $(VENV)/installed-test
	for notebook in tutorials/*.ipynb; do \
		PATH="$(abspath $(BIN)):$$PATH" jupyter execute --inplace "$$notebook" || exit 1; \
	done

docs: $(VENV)/installed-docs
	$(BIN)/sphinx-build -W --keep-going -b html docs site

benchmark-setup: $(VENV)/installed-benchmarks

# shapiq needs Python 3.12.
PEERS_PYTHON ?= python3.12
peers-setup:
	$(PEERS_PYTHON) -m venv .venv-peers
	.venv-peers/bin/python -m pip install --quiet "shapiq>=1.8" shap xgboost-cpu lightgbm

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

$(VENV)/installed-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[$*]"
	touch $@
