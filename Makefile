PYTHON ?= python3
BIN := .venv/bin
TORCH ?= torch==2.13.0
# On Linux the public index has only torch's CUDA build, of several GB. Without an NVIDIA GPU, PyTorch's own CPU build
# is tried first. `make CPU_INDEX=` does not.
CPU_INDEX ?= $(if $(shell command -v nvidia-smi),,https://download.pytorch.org/whl/cpu)
cpu_torch = $(if $(CPU_INDEX),$(1)/pip install --quiet --no-deps --retries 1 --index-url $(CPU_INDEX) "$(2)" \
	|| echo "No CPU build of torch could be had. Taking the default one.")

.PHONY: demo test lint test-slow test-e2e test-seaweedfs test-install test-lowest

demo: .venv/installed
	$(BIN)/qtuning demo

test: .venv/installed-dev
	$(BIN)/pytest -n 2 --dist worksteal

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# Every architecture in every attention mode.
test-slow: .venv/installed-dev
	$(BIN)/pytest -n 2 -m slow --ignore tests/flows --ignore tests/test_install.py --ignore tests/test_dockerfile.py

# A Prefect server, two workers and an S3 server.
test-e2e: .venv/installed-dev
	$(BIN)/pytest -m slow tests/flows

# The demo, from the built wheel and from a git URL; and the Dockerfile's steps, with the server's small install.
test-install: .venv/installed-dev
	$(BIN)/pytest -m slow tests/test_install.py tests/test_dockerfile.py

# The tests, with every dependency at its lower bound.
LOWEST ?= .venv-lowest
test-lowest:
	$(PYTHON) -m venv $(LOWEST)
	sed -nE 's/^    "([a-z0-9-]+)(\[s3\])?>=([0-9.]+).*/\1==\3/p' pyproject.toml > $(LOWEST)/bounds.txt
	$(LOWEST)/bin/pip install --quiet --upgrade pip
	$(call cpu_torch,$(LOWEST)/bin,$$(grep ^torch= $(LOWEST)/bounds.txt))
	$(LOWEST)/bin/pip install --quiet --constraint $(LOWEST)/bounds.txt --editable ".[dev]"
	$(LOWEST)/bin/pytest -n 2 --dist worksteal

# Needs `weed` on the PATH. conda-forge has it as `seaweedfs`.
test-seaweedfs: .venv/installed-dev
	QTUNING_TEST_S3=seaweedfs $(BIN)/pytest tests/store tests/lineage tests/operations -k "s3 or fresh_clone"

.venv/pyvenv.cfg:
	$(PYTHON) -m venv .venv

# An old pip takes many minutes to resolve boto3 against aiobotocore.
.venv/installed: pyproject.toml | .venv/pyvenv.cfg
	$(BIN)/pip install --quiet --upgrade pip
	$(call cpu_torch,$(BIN),$(TORCH))
	$(BIN)/pip install --quiet "$(TORCH)" --editable .
	touch $@

.venv/installed-dev: .venv/installed
	$(BIN)/pip install --quiet --editable ".[dev]"
	touch $@
