# macOS's own python3 is too old, so a newer one is looked for under its usual names.
NEW_ENOUGH = -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null
PYTHON ?= $(shell for name in python3 python3.13 python3.12 python3.11; do $$name $(NEW_ENOUGH) && echo $$name && break; done)
BIN := .venv/bin

# spaCy's English model is not on PyPI. It comes from conda-forge if micromamba is here, or else from spaCy's releases.
SPACY_MODEL = $(BIN)/python -c "import importlib.util as u, sys; sys.exit(not u.find_spec('en_core_web_sm'))" \
	|| { command -v micromamba >/dev/null \
		&& micromamba create -y -q -p "$(CURDIR)/.venv/spacy" -c conda-forge --no-deps 'spacy-model-en_core_web_sm=3.8' \
		&& cp -R "$$(dirname "$$(find .venv/spacy -type d -name en_core_web_sm | head -1)")"/en_core_web_sm* \
			.venv/lib/python3*/site-packages/; } \
	|| $(BIN)/python -m spacy download en_core_web_sm

# pip compiles on one core, and compileall on all. Some packages ship files that are not meant to compile.
INSTALL = $(BIN)/python -m pip install --quiet --no-compile --editable $(1) \
	&& { $(BIN)/python -W ignore -m compileall -qq -j0 -x '/(tests?|transformers/models)/' .venv/lib || true; }

.PHONY: demo test test-slow gpu lint docs

demo: .venv/installed
	$(BIN)/labelmill demo

test: .venv/installed-dev
	$(BIN)/pytest -m "not slow"

# Needs minio and chromium on PATH or in .tools/bin; the tests that lack one are skipped.
test-slow: .venv/installed-dev
	$(BIN)/pytest -m slow

# Needs only the models' libraries and pytest, so a bare GPU machine can pass its own PYTHON.
gpu: PYTHON = $(or $(wildcard $(BIN)/python),python3)
gpu:
	$(PYTHON) -m pytest --confcutdir tests/gpu tests/gpu
	$(PYTHON) -m benchmarks.gpu

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/installed
	$(BIN)/python -m labelmill.settings.manual > docs/settings.md

$(BIN)/python:
	$(or $(PYTHON),$(error labelmill needs Python 3.11 or later: install it, or name it with PYTHON=)) -m venv .venv

.venv/installed: pyproject.toml | $(BIN)/python
	$(call INSTALL,.)
	$(SPACY_MODEL)
	touch $@

.venv/installed-dev: pyproject.toml | $(BIN)/python
	$(call INSTALL,".[dev]")
	$(SPACY_MODEL)
	touch $@ .venv/installed
