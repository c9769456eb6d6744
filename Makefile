PYTHON ?= python3
VENV ?= .venv
JOBS ?= 2
BIN := $(VENV)/bin

.PHONY: demo test lint dist clean

demo: $(VENV)/.run  ## segment the bundled head into out/
	$(BIN)/mrseg demo -o out

test: $(VENV)/.dev  ## run the tests; ARGS='-k nifti' chooses some
	$(BIN)/python -m pytest --numprocesses $(JOBS) --dist loadfile $(ARGS)

lint: $(VENV)/.dev  ## style, types and the layering of imports
	$(BIN)/ruff format --check .
	$(BIN)/ruff check .
	$(BIN)/mypy
	$(BIN)/lint-imports

dist: $(VENV)/.dev  ## the sdist, and the wheel built from it
	$(BIN)/python -m build

clean:
	rm -rf $(VENV) build dist .hypothesis .import_linter_cache .mypy_cache .pytest_cache .ruff_cache

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.version_info < (3, 11) and sys.exit("mrseg needs Python 3.11 or later: make PYTHON=/path/to/it")'
	$(PYTHON) -m venv $(VENV)

$(VENV)/.run: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --disable-pip-version-check --editable .
	touch $@

$(VENV)/.dev: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --disable-pip-version-check --editable '.[dev]'
	touch $@ $(VENV)/.run

.PHONY: check-slurm check-image check-bids check-mrtrix check-transforms pins

check-slurm check-image check-bids check-mrtrix check-transforms: check-%: $(VENV)/.run  ## STUDY=DIR gives your own BIDS data
	BIN=$(BIN) checks/$*.sh

pins:  ## the image's dependencies, anew from pyproject.toml; needs uv
	uv pip compile --quiet --no-header --no-annotate --python-version 3.11 --python-platform linux \
		pyproject.toml --output-file docker/requirements.txt
