PYTHON ?= python3
# One more than two cores, since a test of the control plane often waits for a timer.
WORKERS ?= 3
BIN := .venv/bin
INSTALLED := .venv/installed
INSTALLED_FOR_NODES := .venv/installed-for-nodes

.PHONY: demo test test-nodes lint bench chart

demo: $(INSTALLED)
	$(BIN)/vgpu-extender demo

# The control plane collects its garbage less often, which trades memory for a good part of its CPU.
test: export GOGC ?= 400
# Its programs share the cores, so each spends less on waking its own threads if it has only one.
test: export GOMAXPROCS ?= 1
test: $(INSTALLED)
	$(BIN)/python -m compileall -q extender
	$(BIN)/pytest --numprocesses $(WORKERS) --dist loadfile --no-loadscope-reorder $(or $(ARGS),--cov)

test-nodes: $(INSTALLED_FOR_NODES)
	$(BIN)/python -m tests.nodes $(ARGS)

bench: $(INSTALLED)
	$(BIN)/python -m bench.speed $(ARGS)

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

chart: $(INSTALLED)
	$(BIN)/python deploy/chart/generate.py

$(INSTALLED): pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --constraint constraints.txt --editable '.[dev]'
	touch $@

$(INSTALLED_FOR_NODES): $(INSTALLED)
	$(BIN)/pip install --constraint constraints.txt --editable '.[nodes]'
	touch $@
