from tests.mutants.mutant import Edit, Mutant
from tests.scenarios import test_trimmed_repair as scenarios
from tinylog_raft.replication.repair import Repair

MUTANTS = [
    Mutant(
        "a hole across the log start is filled by a peer",
        [Edit(Repair.ask_for_copies, {" and not needs_peer": ""})],
        scenarios.test_a_repair_keeps_the_rest_of_a_batch_that_is_deleted_in_part,
        "a repair loses no record",
    ),
]
