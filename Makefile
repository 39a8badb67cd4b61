UV := .venv-uv/bin/uv
BIN := .venv/bin
INSTALL := $(UV) pip install --quiet

.PHONY: demo test lint

demo: .venv/.installed
	@$(BIN)/sayso demo

test: .venv/.installed-dev .venv-langgraph/.installed $(if $(shell command -v npm),tests/node_modules/.installed)
	$(BIN)/python -m compileall -q agent guard lm scenarios
	$(BIN)/pytest -n auto --maxprocesses 4 --dist loadfile

lint: .venv/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(UV):
	python3 -m venv .venv-uv
	.venv-uv/bin/python -m pip install --quiet uv

# The demo runs on any Python that the package supports.
.venv/.installed: pyproject.toml | $(UV)
	test -d .venv || $(UV) venv --quiet --python '>=3.14'
	$(INSTALL) --python .venv --editable .
	@touch $@

# The tests need the one in .python-version, until onnxruntime and LangGraph's development server
# have builds for a later one. uv fetches it if the machine has none.
.venv/.installed-dev: pyproject.toml .python-version | $(UV)
	$(UV) venv --quiet --clear
	$(INSTALL) --python .venv --editable '.[dev]' --compile-bytecode
	@touch $@ .venv/.installed

# LangGraph's development server pins packages that the test tools cannot use, so it lives apart.
.venv-langgraph/.installed: pyproject.toml .python-version | $(UV)
	$(UV) venv --quiet --clear .venv-langgraph
	$(INSTALL) --python .venv-langgraph --editable . 'langgraph-cli[inmem]' 'langgraph-api[inmem]'
	@touch $@

# A lock file would record the registry's host, so there is none.
tests/node_modules/.installed: tests/package.json
	npm install --prefix tests --no-package-lock --no-audit --no-fund --loglevel error
	@touch $@
