"""Every mutant, from each module of this package that lists some."""

from importlib import import_module
from pathlib import Path

_MODULES = [
    path.stem
    for path in sorted(Path(__file__).parent.glob("*.py"))
    if "\nMUTANTS = " in path.read_text()
]

MUTANTS = [mutant for name in _MODULES for mutant in import_module(f"tests.mutants.{name}").MUTANTS]
