PYTHON ?= python$(file < .python-version)
BIN := .venv/bin
INSTALL := $(BIN)/pip install --quiet --constraint constraints.txt

.PHONY: demo install test lint

demo: install
	$(BIN)/card run
	@echo 'To put `card` on your PATH: source .venv/bin/activate'

install: .venv/installed

# Two files at a time, with a thread each: the tests' models are too small to gain from more.
# They start hundreds of processes, which should not each compile the source.
test: .venv/installed-dev
	OMP_NUM_THREADS=1 PYTHONDONTWRITEBYTECODE= $(BIN)/pytest --numprocesses 2 --dist loadscope

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# PyTorch goes first and alone, so that pip takes the pinned build and does not search for another.
.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(INSTALL) $$(grep '^torch==' constraints.txt)
	$(INSTALL) --editable .
	touch $@

.venv/installed-dev: .venv/installed
	$(INSTALL) --editable '.[dev]'
	touch $@
