PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt

.PHONY: demo test bounds lint reference

demo: .venv/scoring
	$(BIN)/score run examples/reviews.csv --overwrite
	@cat examples/reviews.scored.csv

test: .venv/development
	$(BIN)/python -m pytest --numprocesses=2 --dist=loadfile

# Kernels check no bounds, so their tests run again with Numba's checks on.
bounds: .venv/development
	NUMBA_BOUNDSCHECK=1 $(BIN)/python -m pytest -m kernels

# mypy and import-linter need the packages in their installed shape, with train/ and export/ inside scorer/.
lint: .venv/development
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	rm -rf build/typed && mkdir -p build/typed && cp -R scorer build/typed/
	cp -R train export build/typed/scorer/
	cd build/typed && ../../$(BIN)/lint-imports --no-cache --no-logo ../../pyproject.toml
	cd build/typed && ../../$(BIN)/mypy --config-file ../../pyproject.toml --cache-dir ../mypy scorer

reference: .venv/development
	$(BIN)/python docs/make_reference.py > docs/commands.md
	$(BIN)/python docs/sessions.py

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/scoring: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) --editable .
	touch $@

.venv/development: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) --editable '.[transformers,ray,xlsx,dev]'
	touch $@ .venv/scoring
