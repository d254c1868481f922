from tests.mutants import availability, disks, divergence, isr, majority, producers

MUTANTS = [
    mutant
    for module in (divergence, isr, majority, producers, disks, availability)
    for mutant in module.MUTANTS
]
