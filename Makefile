# Each target makes the virtual environment that it needs.
PYTHON ?= python3
DEMO := .venv-demo
DEV := .venv

.PHONY: demo quick test lint

demo: $(DEMO)/.installed
	$(DEMO)/bin/onnxscope demo

quick: $(DEV)/.installed
	$(DEV)/bin/pytest -n 2 -m "not network" tests/core tests/graph tests/provenance \
		tests/diagnosis/test_cases.py tests/docs/test_links.py

# Two workers: each onnxruntime session has threads of its own.
test: $(DEV)/.installed
	$(DEV)/bin/pytest -n 2 --dist loadfile $(ARGS)

lint: $(DEV)/.installed
	$(DEV)/bin/ruff check .
	$(DEV)/bin/ruff format --check .
	$(DEV)/bin/mypy
	$(DEV)/bin/lint-imports
	npm install --no-audit --no-fund
	npm run check

$(DEMO)/.installed: pyproject.toml
	$(PYTHON) -m venv $(DEMO)
	$(DEMO)/bin/pip install --quiet --editable .
	touch $@

$(DEV)/.installed: pyproject.toml
	$(PYTHON) -m venv $(DEV)
	$(DEV)/bin/pip install --quiet --no-compile --editable ".[test,lint]"
	touch $@
