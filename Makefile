PYTHON ?= python3
DEVICE ?= cuda
BIN := .venv/bin
GPU_ENV := build/gpu-env
SAE_ENV := build/sae-env
INSTALL := $(BIN)/python -m pip install --quiet $(PIP_FLAGS) --constraint constraints.txt
# setup.cfg's requirements less torch, which gpu-check takes as it finds it, and accelerate, which would fetch it.
REQUIREMENTS = $(PYTHON) -c 'import configparser; c = configparser.ConfigParser(); c.read("setup.cfg"); \
	print(*(r for r in c["options"]["install_requires"].split() if not r.startswith(("torch", "accelerate"))), \
	"pytest>=8", sep="\n")'

.PHONY: demo test test-slow test-sae test-all lint benchmark gpu-check wheels

demo: .venv/.installed
	$(BIN)/layerbank demo

test: .venv/.installed-dev
	$(BIN)/pytest --numprocesses 2 --dist worksteal -m "not (slow or hub or sae)"

# Three workers on two cores, since many of these tests wait for servers and downloads.
test-slow: .venv/.installed-dev
	$(BIN)/pytest --numprocesses 3 --dist worksteal -m "slow or hub"

# The import stops a run in which every test would skip.
test-sae: $(SAE_ENV)/.installed
	$(SAE_ENV)/bin/python -c 'import sae_lens, sys, pytest; sys.exit(pytest.main())' -m sae \
		-W ignore::pytest.PytestAssertRewriteWarning tests/store/test_sae.py tests/test_docs.py

test-all: test test-slow test-sae

lint: .venv/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

benchmark: .venv/.installed
	$(BIN)/python -m benchmarks $(ARGS)

gpu-check: $(GPU_ENV)/.installed
	$(GPU_ENV)/bin/python -m benchmarks gpu --device $(DEVICE) $(ARGS)

wheels:
	$(REQUIREMENTS) | $(PYTHON) -m pip download --quiet --only-binary :all: --dest $(or $(WHEELS),build/wheels) \
		--requirement /dev/stdin $(ARGS)
	$(PYTHON) -m pip download --quiet --no-deps --dest $(or $(WHEELS),build/wheels) accelerate $(ARGS)

# An environment on top of PYTHON's, which it leaves as it is. --system-site-packages would miss a torch that
# is itself in a virtual environment.
$(GPU_ENV)/.installed: setup.cfg
	@$(PYTHON) -c 'import torch' || { echo "Set PYTHON to a Python that has torch." >&2; exit 1; }
	$(PYTHON) -m venv --clear --without-pip $(GPU_ENV)
	$(PYTHON) -c 'import sys; print(*sys.path[1:], sep="\n")' > $$(echo $(GPU_ENV)/lib/python*/site-packages)/host.pth
	$(REQUIREMENTS) | $(GPU_ENV)/bin/python -m pip install --quiet --requirement /dev/stdin \
		$(if $(WHEELS),--no-index --find-links $(WHEELS))
	$(GPU_ENV)/bin/python -m pip install --quiet --no-deps accelerate $(if $(WHEELS),--no-index --find-links $(WHEELS))
	@touch $@

# SAELens needs an older transformers. So the extra goes into an environment on top of .venv, which keeps its own.
$(SAE_ENV)/.installed: .venv/.installed-dev
	$(BIN)/python -m venv --clear --without-pip $(SAE_ENV)
	$(BIN)/python -c 'import site; print(*site.getsitepackages())' > $$(echo $(SAE_ENV)/lib/python*/site-packages)/host.pth
	grep -v '^transformers==' constraints.txt > $(SAE_ENV)/constraints.txt
	$(SAE_ENV)/bin/python -m pip install --quiet $(PIP_FLAGS) --constraint $(SAE_ENV)/constraints.txt --editable ".[sae]"
	@touch $@

# The pip that comes with Python 3.11 takes twice as long to install.
$(BIN)/python:
	$(PYTHON) -m venv --upgrade-deps .venv

.venv/.installed: setup.cfg constraints.txt | $(BIN)/python
	$(INSTALL) --editable .
	@touch $@

.venv/.installed-dev: setup.cfg constraints.txt | $(BIN)/python
	$(INSTALL) --editable ".[dev]"
	@touch $@ .venv/.installed
