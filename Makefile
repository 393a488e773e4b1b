# Grain has no build for a Python after that of .python-version.
PYTHON ?= $(shell command -v python$$(cat .python-version) || echo python3)
BIN := .venv/bin
LOCK := requirements.lock
INSTALL := $(BIN)/pip install --quiet --constraint $(LOCK)
# Built with the locked setuptools, where pip would fetch the newest.
# In any other editable mode, the clone's own folder would hide the package from a script beside it.
INSTALL_HERE := $(INSTALL) --use-pep517 --no-build-isolation --config-settings editable_mode=compat --editable

.PHONY: quickstart test test-slow lint upgrade

quickstart: .venv/installed
	$(BIN)/python -m mdajax.main --config=configs/quickstart.py

test: lint
	$(BIN)/pytest -n 2 --dist=loadfile

test-slow: .venv/installed-dev
	$(BIN)/pytest -m slow -n 2

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Locks the newest versions that pyproject.toml admits, for every platform and Python, and tests them.
upgrade: | $(BIN)/pip
	$(INSTALL) uv
	$(BIN)/uv pip compile pyproject.toml --extra dev --extra onnx --universal --python-version 3.12 \
		--upgrade --quiet --no-annotate --custom-compile-command "make upgrade" --output-file $(LOCK)
	$(MAKE) test test-slow

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml setup.py $(LOCK) | $(BIN)/pip
	$(INSTALL) setuptools
	$(INSTALL_HERE) .
	touch $@

.venv/installed-dev: .venv/installed
	$(INSTALL_HERE) '.[dev]'
	touch $@
