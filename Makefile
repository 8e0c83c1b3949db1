PYTHON ?= python3
BIN := .venv/bin
# pip would otherwise take the newest torch, which on Linux is a CUDA build of several GB. `make TORCH=torch` does.
TORCH ?= torch==2.13.0

.PHONY: demo test lint test-slow test-e2e test-seaweedfs test-install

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
	$(BIN)/pytest -n 2 -m slow --ignore tests/flows --ignore tests/test_install.py

# A Prefect server, two workers and an S3 server.
test-e2e: .venv/installed-dev
	$(BIN)/pytest -m slow tests/flows

# The demo, from the built wheel and from a git URL.
test-install: .venv/installed-dev
	$(BIN)/pytest -m slow tests/test_install.py

# Needs `weed` on the PATH. conda-forge has it as `seaweedfs`.
test-seaweedfs: .venv/installed-dev
	QTUNING_TEST_S3=seaweedfs $(BIN)/pytest tests/store tests/lineage tests/operations -k "s3 or fresh_clone"

.venv/pyvenv.cfg:
	$(PYTHON) -m venv .venv

# An old pip takes many minutes to resolve boto3 against aiobotocore.
.venv/installed: pyproject.toml | .venv/pyvenv.cfg
	$(BIN)/pip install --quiet --upgrade pip
	$(BIN)/pip install --quiet "$(TORCH)" --editable .
	touch $@

.venv/installed-dev: .venv/installed
	$(BIN)/pip install --quiet --editable ".[dev]"
	touch $@
