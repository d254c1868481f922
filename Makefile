# Every target sets up what it needs in $(VENV). Only Python 3.11 or later must be installed.

VENV ?= .venv
PYTHON ?= $(shell for python in python3 python3.14 python3.13 python3.12 python3.11 python; do \
	$$python -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null \
	&& echo $$python && break; done)

# Most tests wait on other processes, so a few run at once even on two cores.
PYTEST_ARGS ?= --numprocesses 3 --dist worksteal

# Tests start many processes, and each would compile the whole package again.
unexport PYTHONDONTWRITEBYTECODE

# Stamp files: the package with its required dependencies, and the same with the `dev` extra.
INSTALLED_PACKAGE := $(VENV)/.installed-package
INSTALLED := $(VENV)/.installed

CODEC := tinylog_raft/records/_loops
INSTALL_INPUTS := pyproject.toml constraints.txt setup.py $(CODEC).py $(CODEC).pxd

.PHONY: test test-long demo lint install

# Both installs write to the same $(VENV).
.NOTPARALLEL:

test: $(INSTALLED)
	$(VENV)/bin/python -m pytest $(PYTEST_ARGS)

test-long: $(INSTALLED)
	$(VENV)/bin/python -m pytest -m long

demo: $(INSTALLED_PACKAGE)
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
define install_editable
rm -f $(CODEC).*.so $(INSTALLED_PACKAGE)
$(VENV)/bin/python -m pip install --quiet --disable-pip-version-check \
	--constraint constraints.txt --editable '$(1)'
touch $(INSTALLED_PACKAGE)
endef

$(INSTALLED_PACKAGE): $(INSTALL_INPUTS) | $(VENV)/bin/pip
	$(call install_editable,.)

# This does not depend on $(INSTALLED_PACKAGE), which would compile the codec twice.
$(INSTALLED): $(INSTALL_INPUTS) | $(VENV)/bin/pip
	$(call install_editable,.[dev])
	touch $@
