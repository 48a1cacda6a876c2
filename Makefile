PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt

# The development install leaves it to Python to compile, and keep, only the modules that are used.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo install test bounds lint reference
.SECONDARY: .venv/extras .venv/wheels

demo: .venv/scoring
	$(BIN)/score run examples/reviews.csv --overwrite
	@cat examples/reviews.scored.csv

install: .venv/development

test: .venv/development
	$(BIN)/python -m pytest --numprocesses=2 --dist=worksteal

# Kernels check no bounds, so their tests run again with Numba's checks on.
bounds: .venv/development
	NUMBA_BOUNDSCHECK=1 $(BIN)/python -m pytest -m kernels \
		$$(grep -rl --include='test_*.py' mark.kernels tests)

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

# fastText is compiled from source. With --jobs=2, that happens while the large packages install.
.venv/wheels: constraints.txt | $(BIN)/python
	rm -rf $@
	$(BIN)/python -m pip wheel --quiet --constraint constraints.txt --no-deps --wheel-dir $@ fasttext

.venv/extras: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) --no-compile --editable '.[transformers,ray,xlsx]'
	touch $@

.venv/development: .venv/extras .venv/wheels
	$(INSTALL) --no-compile --editable '.[transformers,ray,xlsx,dev]' .venv/wheels/*.whl
	touch $@ .venv/scoring
