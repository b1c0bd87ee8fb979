PYTHON ?= python3
BIN := .venv/bin
# Other people's programs, which the tests and benchmarks talk to.
PEERS := $(if $(shell command -v npm),$(addsuffix /node_modules/.installed,tests/interop tests/interop/ndn))
PEERS += tests/interop/ndn/.venv/installed

.PHONY: install demo test test-slow lint bench lock

install: .venv/installed

demo: .venv/installed
	@$(BIN)/factmesh demo

test: .venv/installed-dev
	$(BIN)/pytest -n 2 --dist loadfile -m "not slow"

test-slow: .venv/installed-dev $(PEERS)
	-PYTHON=$(PYTHON) .ci/released
	$(BIN)/pytest -n 2 --dist loadfile -m slow

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/installed-dev $(PEERS)
	for name in main_job single disk latency entry series fanout hub receipts startup crawl ndn cluster scale limits idle sizes queries datasets console; do $(BIN)/python -m bench.$$name || exit; done

# --no-deps lets the pins overrule libp2p's wish for a package that needs a compiler.
.venv/installed: requirements.txt pyproject.toml
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "factmesh needs Python 3.11 or later. Try: make PYTHON=python3.11")'
	@echo "Installing into .venv ..." >&2
	@test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	@$(BIN)/pip install -qq --disable-pip-version-check --no-deps -r requirements.txt -e .
	@touch $@

.venv/installed-dev: .venv/installed requirements-dev.txt
	@$(BIN)/pip install -qq --disable-pip-version-check --no-deps -r requirements-dev.txt
	@touch $@

# Without these, the tests that need them skip, so a failure here does not stop the rest.
%/node_modules/.installed: %/package.json
	-cd $* && npm install --silent --no-package-lock --ignore-scripts --no-audit --no-fund \
		&& touch node_modules/.installed

%/.venv/installed: %/requirements.txt
	-$(PYTHON) -m venv $*/.venv \
		&& $*/.venv/bin/pip install -qq --disable-pip-version-check --no-deps -r $< && touch $@

COMPILE := $(BIN)/uv pip compile --quiet --universal --python-version 3.11 --no-header --no-annotate
lock:
	$(COMPILE) pyproject.toml -o requirements.txt
	$(COMPILE) --group dev -c requirements.txt -o requirements-dev.txt
