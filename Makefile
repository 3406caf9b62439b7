PYTHON ?= python3
BIN := .venv/bin

# spaCy's English model is not on PyPI. It comes from conda-forge if micromamba is here, or else from spaCy's releases.
SPACY_MODEL = $(BIN)/python -c "import importlib.util as u, sys; sys.exit(not u.find_spec('en_core_web_sm'))" \
	|| { command -v micromamba >/dev/null \
		&& micromamba create -y -q -p "$(CURDIR)/.venv/spacy" -c conda-forge --no-deps 'spacy-model-en_core_web_sm=3.8' \
		&& cp -R "$$(dirname "$$(find .venv/spacy -type d -name en_core_web_sm | head -1)")"/en_core_web_sm* \
			.venv/lib/python3*/site-packages/; } \
	|| $(BIN)/python -m spacy download en_core_web_sm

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
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	$(SPACY_MODEL)
	touch $@

.venv/installed-dev: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[dev]"
	$(SPACY_MODEL)
	touch $@ .venv/installed
