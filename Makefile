# Ray, ONNX Runtime and scikit-image have no build for 3.15 yet.
PYTHON_VERSION := $(shell cat .python-version)
PYTHON ?= $(shell command -v python$(PYTHON_VERSION))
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
	$(or $(PYTHON),$(error labelmill needs Python $(PYTHON_VERSION): install it, or name it with PYTHON=)) -m venv .venv

.venv/installed: pyproject.toml | $(BIN)/python
	$(call INSTALL,.)
	$(SPACY_MODEL)
	touch $@

# pydensecrf2, our CRF's oracle, asks for a Cython that is too old for this Python. Without isolation, it gets ours.
.venv/installed-dev: pyproject.toml | $(BIN)/python
	$(call INSTALL,".[dev]")
	$(BIN)/python -m pip install --quiet --no-build-isolation pydensecrf2
	$(SPACY_MODEL)
	touch $@ .venv/installed
