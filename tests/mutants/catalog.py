from tests.mutants import availability, cleanup, disks, divergence, isr, majority, producers

MUTANTS = [
    mutant
    for module in (divergence, isr, majority, producers, disks, availability, cleanup)
    for mutant in module.MUTANTS
]
