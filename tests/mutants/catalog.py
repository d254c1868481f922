from importlib import import_module

_MODULES = (
    "divergence isr majority producers client_api disks availability cleanup moves upgrades groups "
    "faults clock"
)

MUTANTS = [
    mutant for name in _MODULES.split() for mutant in import_module(f"tests.mutants.{name}").MUTANTS
]
