"""Every mutant, from each module of this package that lists some."""

from importlib import import_module
from pathlib import Path

_NOT_LISTS = {"__main__", "catalog", "guards", "mutant", "test_mutants"}
_MODULES = sorted({path.stem for path in Path(__file__).parent.glob("*.py")} - _NOT_LISTS)

MUTANTS = [mutant for name in _MODULES for mutant in import_module(f"tests.mutants.{name}").MUTANTS]
