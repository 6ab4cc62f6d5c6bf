PYTHON ?= python3
BIN := .venv/bin
CONDA := $(firstword $(foreach tool,micromamba conda,$(shell command -v $(tool))))

.PHONY: setup run test test-all lint format minio constraints

setup: .venv/ready

.venv/ready: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[grpo,dev]'
	$(BIN)/python -m compileall -q src/branchwork src/branchwork/flows/ src/branchwork/tasks/
	touch $@

run: setup
	$(BIN)/branchwork run example:metabbo

test: setup minio
	$(BIN)/pytest -m 'not slow'

test-all: setup minio
	$(BIN)/pytest --durations=15

lint: setup
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

format: setup
	$(BIN)/ruff check --fix-only
	$(BIN)/ruff format

# Without MinIO, and without a way to install it, the S3 tests skip and say so.
minio:
ifneq ($(CONDA),)
	@command -v minio >/dev/null || test -x .tools/minio/bin/minio || \
		$(CONDA) create --yes --quiet --prefix $(CURDIR)/.tools/minio --override-channels -c conda-forge minio-server
endif

# Pins what .venv holds now. `+cpu` is cut so that the pin also admits a CUDA build.
constraints:
	$(BIN)/pip list --format=freeze --exclude-editable --exclude pip | sed 's/+cpu$$//' > constraints.txt
