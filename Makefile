# Each target sets up all that it needs, in .venv and .tools.
PYTHON ?= python3
export PATH := $(CURDIR)/.venv/bin:$(PATH):$(CURDIR)/.tools/bin
PIP := .venv/bin/python -m pip install --quiet --constraint constraints.txt

.PHONY: demo test lint benchmark redis

demo: .venv/.installed redis
	.venv/bin/smoothcert demo

# A test that needs a missing program skips, and says so. In CI a missing program is an error.
test: lint redis
	scripts/install-programs.sh chromium weed docker-compose || test -z "$$CI"
	OMP_NUM_THREADS=1 .venv/bin/pytest -q -n auto --maxprocesses 8 --dist loadfile -rs

lint: .venv/.installed-test
	.venv/bin/ruff check
	.venv/bin/ruff format --check
	.venv/bin/mypy
	.venv/bin/lint-imports

benchmark: .venv/.installed-benchmark redis
	.venv/bin/python -m benchmarks $(ONLY)

redis:
	@scripts/install-programs.sh redis-server

.venv/.installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(PIP) 'pip>=25.1'
	$(PIP) --editable .
	touch $@

.venv/.installed-%: .venv/.installed
	$(PIP) --editable '.[onnx,huggingface,s3]' --group $*
	touch $@
