PYTHON ?= python3
BIN := .venv/bin
BENCHMARKS := speed time_to_quality overheads memory controller outside_workers growth large_data baskets gym_tasks \
	ablations verdicts failures search portfolio few_dimensions false_gains fronts tuning suites warm_start chaos api_scale

.PHONY: setup demo test test-gpu lint docs bench

setup: .venv/.ready

.venv/.ready: pyproject.toml
	$(PYTHON) -m venv .venv
	sh scripts/install-torch.sh $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable '.[dev]'
	$(BIN)/python -m trials.rl.agents.rainbow.compiled
	touch $@

demo: setup
	$(BIN)/hpo demo

# The tests start hundreds of processes, so they need bytecode, and they often wait for one.
test: setup
	env -u PYTHONDONTWRITEBYTECODE $(BIN)/python -m pytest --numprocesses 4 --dist loadfile --no-loadscope-reorder

# It installs nothing, since a GPU box often has its own torch and no network.
test-gpu: GPU_PYTHON = $(or $(wildcard $(BIN)/python),$(PYTHON))
test-gpu:
	$(GPU_PYTHON) -m benchmarks.gpu; measured=$$?; \
		PYTHONPATH=$(CURDIR):$$PYTHONPATH $(GPU_PYTHON) -m pytest -m gpu tests/gpu && exit $$measured

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

docs: setup
	$(BIN)/python scripts/reference.py

bench: setup
	$(BIN)/python -m pip install --quiet --editable '.[bench]'
	@missed=0; for name in $(BENCHMARKS); do \
		echo "== $$name"; $(BIN)/python -m benchmarks.$$name || missed=1; \
	done; exit $$missed
