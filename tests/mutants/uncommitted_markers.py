"""The mutant of the rule that a producer has only one marker that is not committed."""

from tests.mutants.mutant import Edit, Mutant
from tests.scenarios import test_uncommitted_markers as scenarios
from tinylog_raft.core.api.transactional_writes import TransactionalWrites

MUTANTS = [
    Mutant(
        "a marker waits until its producer's last one is committed",
        [Edit(TransactionalWrites._append_marker, {"last.offset >= committed": "False"})],
        scenarios.test_the_next_marker_does_not_make_a_transaction_stable_before_its_own,
        scenarios.STABLE,
    ),
]
