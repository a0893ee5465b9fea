PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
# Work stealing keeps a module, and so the programs that its tests share, in one worker.
PYTEST := $(BIN)/python -m pytest -q --numprocesses=auto --maxprocesses=4 --dist=worksteal

.PHONY: demo test test-all durations lint notebooks docs package bench

demo: $(VENV)/.installed-core
	$(BIN)/python examples/eight_schools.py

test: $(VENV)/.installed-test
	$(PYTEST) -m "not manual" --quick

test-all: $(VENV)/.installed-test
	$(PYTEST) -m "not manual"

# Records how long each test takes with an empty cache, by which `make test` chooses.
durations: $(VENV)/.installed-test
	cache=$$(mktemp -d) && trap 'rm -r "$$cache"' EXIT && \
		JAX_COMPILATION_CACHE_DIR="$$cache" $(PYTEST) -m "not manual" --record-durations

lint: $(VENV)/.installed-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

notebooks: $(VENV)/.installed-notebooks
	PATH="$(abspath $(BIN)):$$PATH" $(BIN)/jupyter execute --timeout=300 notebooks/*.ipynb

docs: $(VENV)/.installed-docs
	$(PYTEST) tests/test_docs.py -m manual
	$(BIN)/python docs/reference.py build/reference

package: $(VENV)/.installed-docs
	$(BIN)/python -m build --outdir dist .

bench: $(VENV)/.installed-bench
	$(BIN)/python benchmarks/exclude_unused.py
	$(BIN)/python benchmarks/log_prob.py
	$(BIN)/python benchmarks/variates.py
	$(BIN)/python benchmarks/scaling.py
	$(BIN)/python benchmarks/race.py $(or $(DATA),$(error Set DATA: see docs/benchmarks.md))
	$(BIN)/python benchmarks/race.py $(DATA) --libraries jaxprob numpyro --posteriors hierarchical by_hand
	$(BIN)/python benchmarks/large.py $(DATA) --methods jaxprob laplace stan
	for name in counts drift crossed areas sparse; do $(BIN)/python benchmarks/large_simulated.py $$name || exit; done
	for part in growth calibration; do $(BIN)/python benchmarks/latent.py $$part || exit; done
	for part in laplace vi potential lme4; do $(BIN)/python benchmarks/approximations.py $$part $(DATA) || exit; done
	$(BIN)/python benchmarks/fitting.py gammas
	$(BIN)/python benchmarks/fitting.py accuracy $(DATA)
	$(BIN)/python benchmarks/fitting.py race $(DATA)
	for part in known race speed guide; do $(BIN)/python benchmarks/flows.py $$part || exit; done
	$(BIN)/python benchmarks/warm.py overhead $(DATA)
	$(BIN)/python benchmarks/warm.py metrics $(DATA)
	$(BIN)/python benchmarks/growth.py
	$(BIN)/python benchmarks/overheads.py
	$(BIN)/python benchmarks/funnels.py
	$(BIN)/python benchmarks/modes.py
	$(BIN)/python benchmarks/effects.py
	$(BIN)/python benchmarks/terms.py coverage
	$(BIN)/python benchmarks/frames.py
	$(BIN)/python benchmarks/discrete.py gradients
	$(BIN)/python benchmarks/discrete.py scaling
	$(BIN)/python benchmarks/discrete.py race

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

# One stamp for each extra, so that the demo waits for nothing but jaxprob's own dependencies.
$(VENV)/.installed-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".$(if $(filter core,$*),,[$*])"
	touch $@
