PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/installed
DEV_INSTALLED := .venv/dev-installed
OLDEST ?= .venv/oldest
SITE := import sysconfig; print(sysconfig.get_path("purelib"))

.PHONY: run test test-oldest gpu-check docs lint setup

run: $(INSTALLED)
	$(BIN)/hard-bench demo

# Sorting the files by their number of tests would leave the slow, short ones to the end.
test: $(DEV_INSTALLED)
	$(BIN)/pytest -n 2 --dist loadfile --no-loadscope-reorder

# The tests, with each library at the lower bound that setup.cfg gives it. PyTorch is linked from
# .venv as it is, because another copy is a download of gigabytes.
test-oldest: $(DEV_INSTALLED)
	$(BIN)/python -m venv $(OLDEST)
	for each in "$$($(BIN)/python -c '$(SITE)')"/*; do case "$${each##*/}" in \
	  torch|torch-*|torchgen|torchvision*|functorch|triton*|nvidia*|cuda*) ln -sf "$$each" "$$($(OLDEST)/bin/python -c '$(SITE)')";; \
	esac; done
	sed -nE '/^ +torch/d; s/^ +([a-z0-9_-]+)>=([0-9a-z.]+).*/\1==\2/p' setup.cfg > $(OLDEST)/bounds.txt
	$(OLDEST)/bin/python -m pip install --quiet --constraint $(OLDEST)/bounds.txt --editable ".[dev]"
	$(OLDEST)/bin/python -m pytest $(or $(TESTS),-n 2 --dist loadfile)

# It installs nothing, so that it works with no network and in an environment of your own.
gpu-check:
	$(or $(wildcard $(BIN)/python),$(PYTHON)) benchmarks/gpu_check.py

# A warning, such as a broken link, fails the build.
docs: $(DEV_INSTALLED)
	$(BIN)/python docs/write_reference.py
	$(BIN)/sphinx-build --quiet --fail-on-warning --fresh-env docs build/site
	@echo "Open build/site/index.html"

lint: $(DEV_INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

setup: $(DEV_INSTALLED)

$(INSTALLED): setup.cfg pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --editable .
	$(BIN)/hard-bench register
	touch $@

$(DEV_INSTALLED): $(INSTALLED)
	$(BIN)/python -m pip install --quiet --editable ".[dev]"
	touch $@
