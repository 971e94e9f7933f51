PYTHON ?= python3
VENV ?= .venv
TORCH ?= 2.13.0
BIN := $(VENV)/bin
BUILD_INPUTS := pyproject.toml CMakeLists.txt $(shell find native -type f)

# Modules are compiled when they are first used, since most of those installed never are.
unexport PYTHONDONTWRITEBYTECODE

# OpenBLAS's idle threads spin for up to a quarter of the time that a short process takes, and the tests start many.
TEST_VARIABLES := OPENBLAS_NUM_THREADS=1 PATH="$(abspath $(BIN)):$$PATH"
TORCH_INSTALLED := build/torch/.torch-$(TORCH)

.PHONY: demo test environments lint test-main test-torch sanitize clean

demo: $(VENV)/.base
	$(BIN)/rooftune analyze examples/recordings/bottlenecks
	$(BIN)/rooftune report $(addprefix examples/recordings/,bottlenecks limits vector_add transpose) -o build/report.html

test: lint test-main

environments: $(VENV)/.test $(TORCH_INSTALLED)

lint: $(VENV)/.test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

test-main: $(VENV)/.test
	$(TEST_VARIABLES) $(BIN)/pytest -n 2

# In an environment of its own, which sees the other: from PyPI, PyTorch takes several GB.
test-torch: environments
	$(BIN)/python -c 'import site; print(f"import site; site.addsitedir({site.getsitepackages()[0]!r})")' \
		> "$$(echo build/torch/lib/*/site-packages)/project.pth"
	OPENBLAS_NUM_THREADS=1 build/torch/bin/python -m pytest -n 2 --dist worksteal \
		tests/gemm/test_torch.py tests/fusion/test_pass.py tests/fusion/test_native_path.py \
		tests/trace/test_floors_torch.py tests/trace/test_pytorch.py \
		tests/gemm/test_library_kinds.py::test_pytorchs_lazy_conjugates_and_negatives_are_honoured

sanitize: $(VENV)/.test
	PYTHON=$(BIN)/python scripts/sanitize address
	PYTHON=$(BIN)/python scripts/sanitize thread

clean:
	rm -rf $(VENV) build

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(TORCH_INSTALLED): | $(BIN)/python
	$(BIN)/python -m venv build/torch
	build/torch/bin/python -m pip install --quiet --no-compile torch==$(TORCH)
	touch $@

$(VENV)/.base: $(BUILD_INPUTS) | $(BIN)/python
	$(BIN)/python -m pip install --quiet --no-compile -e .
	touch $@

$(VENV)/.test: $(BUILD_INPUTS) | $(BIN)/python
	$(BIN)/python -m pip install --quiet --no-compile -e ".[all,test]"
	touch $@ $(VENV)/.base
