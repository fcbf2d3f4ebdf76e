PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.ready
# Most tests use tiny models or start processes, so they gain from processes and not from threads.
PYTEST := OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses auto

.PHONY: demo test test-slow test-extended fuzz check-weights benchmark lint format setup

demo: $(READY)  ## Score the detector on the bundled sample
	$(BIN)/python evaluate.py --config configs/detr.yaml

test: $(READY)  ## The tests that need no network
	$(PYTEST) --maxprocesses 4

test-slow: $(READY)  ## Subprocesses, real SmolVLM and DETR weights
	$(PYTEST) --maxprocesses 2 -m slow

test-extended: $(READY)  ## Full-size models and long runs, which do not fit the time of .ci/run
	$(PYTEST) --maxprocesses 2 -m extended

fuzz: $(READY)  ## Feed the readers and the answer parsers many more random inputs
	$(BIN)/pytest tests/data/test_fuzzing.py --hypothesis-profile fuzz

check-weights: $(READY)  ## Download the published Kosmos-2 and CogVLM and test against them
	$(BIN)/pytest -m real_weights

benchmark: $(READY)  ## Time wmir and its baselines side by side
	$(BIN)/python -m benchmarks $(OPTIONS)

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

format: $(READY)
	$(BIN)/ruff check --fix-only .
	$(BIN)/ruff format .

setup: $(READY)

$(READY): pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --constraint constraints.txt --editable '.[dev]'
	touch $@
