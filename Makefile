# Every target sets up what it needs in $(VENV). Only Python 3.11 or later must be installed.

VENV ?= .venv
PYTHON ?= $(shell for python in python3 python3.14 python3.13 python3.12 python3.11 python; do \
	$$python -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null \
	&& echo $$python && break; done)

# Most tests wait on other processes, so a few run at once even on two cores.
PYTEST_ARGS ?= --numprocesses 3 --dist worksteal

# Tests start many processes, and each would compile the whole package again.
unexport PYTHONDONTWRITEBYTECODE

INSTALLED := $(VENV)/.installed
CODEC := tinylog_raft/records/_loops

.PHONY: test test-long demo lint install

test: $(INSTALLED)
	$(VENV)/bin/python -m pytest $(PYTEST_ARGS)

test-long: $(INSTALLED)
	$(VENV)/bin/python -m pytest -m long

demo: $(INSTALLED)
	$(VENV)/bin/python -m tinylog_raft.supervisor.demo

lint: $(INSTALLED)
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check .
	$(VENV)/bin/mypy
	$(VENV)/bin/lint-imports

install: $(INSTALLED)

$(VENV)/bin/pip:
	$(or $(PYTHON),$(error Python 3.11 or later was not found; name it with PYTHON=)) -m venv $(VENV)

# Python prefers a compiled codec to its source, so an old one must not outlive a failed build.
$(INSTALLED): pyproject.toml constraints.txt setup.py $(CODEC).py $(CODEC).pxd | $(VENV)/bin/pip
	rm -f $(CODEC).*.so
	$(VENV)/bin/python -m pip install --quiet --disable-pip-version-check \
		--constraint constraints.txt --editable '.[dev]'
	touch $@
