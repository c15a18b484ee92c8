PYTHON ?= python3
FUZZ_S ?= 60
BIN := .venv/bin
PYTEST := sh scripts/isolated.sh $(BIN)/pytest
PEERS := .cache/bench-peers
BENCH ?= $(sort $(patsubst benchmarks/bench_%.py,%,$(wildcard benchmarks/bench_*.py)))

.PHONY: setup run quick test lint parts test-replicas test-faults test-bounds test-live test-package fuzz bench lock

setup: .venv/.ready

.venv/.ready: pyproject.toml requirements.lock
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet "$$(grep '^uv==' requirements.lock)"
	$(BIN)/uv pip install --quiet --python $(BIN)/python --compile-bytecode -r requirements.lock -e .
	touch $@

run: setup
	@if [ -t 0 ] && [ -t 1 ]; then $(BIN)/greenroom code; else \
		echo "There is no terminal for the UI, so this is one turn on the mock model." \
			"To add a real one, set ANTHROPIC_API_KEY or OPENAI_API_KEY and run $(BIN)/greenroom init." \
			"For a tour with no key, run $(BIN)/greenroom demo." >&2; \
		$(BIN)/greenroom code -m mock -p Hello </dev/null; fi

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

quick: setup
	$(PYTEST) --quick -n auto --dist worksteal

test: lint
	$(PYTEST) -n auto --dist worksteal

parts: setup
	@set -e; for part in scripts/parts/*.sh; do echo "$$part"; sh "$$part"; done

test-replicas: setup
	$(PYTEST) -n auto --dist worksteal tests/console --replicas

test-faults: setup
	$(PYTEST) tests/faults -m faults -rsP --show-capture=stdout

test-bounds: setup
	$(PYTEST) -n 2 --dist loadfile tests/bounds -m bounds

test-live: setup
	sh scripts/live-model.sh
	$(PYTEST) -m live

test-package: setup
	sh scripts/check-package.sh

# The peers have an environment of their own, so that they change no version that we run on.
$(PEERS)/.ready: benchmarks/peers/requirements.lock | setup
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python $(PEERS)
	$(BIN)/uv pip sync --quiet --python $(PEERS)/bin/python --compile-bytecode $<
	touch $@

fuzz: setup
	$(BIN)/uv pip install --quiet --python $(BIN)/python --group fuzz
	@set -e; for name in shell frontmatter streams templates datasets; do echo "$$name"; \
		$(BIN)/python -m tests.fuzz.run $$name -max_total_time=$(FUZZ_S) -verbosity=0 -print_final_stats=1; done

bench: setup $(PEERS)/.ready
	@set -e; for part in gitea postgres ripgrep; do sh scripts/parts/$$part.sh; done
	@sh scripts/parts/harnesses.sh claude-code
	@set -e; for name in $(BENCH); do sh scripts/isolated.sh $(BIN)/python -u -m benchmarks.bench_$$name; done

lock:
	$(BIN)/uv pip compile --quiet --universal --python-version 3.11 --no-header --no-annotate \
		pyproject.toml --all-extras --group dev -o requirements.lock
	$(BIN)/uv pip compile --quiet --universal --python-version 3.11 --no-header --no-annotate \
		benchmarks/peers/requirements.in -o benchmarks/peers/requirements.lock
