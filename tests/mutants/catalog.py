from tests.mutants import availability, cleanup, disks, divergence, isr, majority, moves, producers

MUTANTS = [
    mutant
    for module in (divergence, isr, majority, producers, disks, availability, cleanup, moves)
    for mutant in module.MUTANTS
]
