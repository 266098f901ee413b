PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed

.PHONY: install demo test test-slow lint freeze wheel-check gpu-check

install: $(INSTALLED)

$(INSTALLED): pyproject.toml constraints.txt
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@

demo: $(INSTALLED)
	$(BIN)/python examples/demo.py

test: MARKS := not slow
test-slow: MARKS := slow
# Tests start many processes. Where Python may not cache bytecode, each would compile the package.
test test-slow: $(INSTALLED)
	$(BIN)/python -m compileall -q memkernel
	$(BIN)/python -m pytest -m '$(MARKS)' --numprocesses auto --maxprocesses 4 --dist loadfile

lint: $(INSTALLED)
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

freeze: $(INSTALLED)
	$(BIN)/python -m tests.released.surface

wheel-check:
	PYTHON=$(PYTHON) .ci/wheel

# Installs nothing: it needs only torch, triton, numpy, pytest and nvcc.
gpu-check:
	@$(GPU_PYTHON) -c 'import sys, torch; torch.cuda.is_available() or sys.exit("gpu-check: torch sees no GPU")'
	$(GPU_PYTHON) -m pytest tests/gpu -m gpu --noconftest -p no:cacheprovider
	$(GPU_PYTHON) -m benchmarks.gpu

GPU_PYTHON ?= $(if $(wildcard $(INSTALLED)),$(BIN)/python,$(PYTHON))
