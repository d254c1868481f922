"""Mutants of the rules for answering writers and readers."""

from tests.mutants.guards import FALSE_ACKNOWLEDGEMENT
from tests.mutants.mutant import Edit, Mutant
from tests.scenarios import test_producers as scenarios
from tinylog_raft.replication.leader import Leader
from tinylog_raft.replication.pending import PendingWrites
from tinylog_raft.replication.read_index import ReadIndex
from tinylog_raft.storage.producers import ProducerState

MUTANTS = [
    Mutant(
        "a producer's last five batches are recognised",
        [
            Edit(
                ProducerState.find_duplicate,
                {"for stored in history:": "for stored in history[-4:]:"},
            )
        ],
        scenarios.test_five_batches_in_flight_can_be_retried_on_the_next_leader,
        "the write is acknowledged",
        ("isr",),
    ),
    Mutant(
        "a retry waits for its original to commit",
        [Edit(Leader._answer_retry, {"end_offset <= self.log.high_watermark.offset": "True"})],
        scenarios.test_a_retry_is_not_acknowledged_before_its_original_commits,
        FALSE_ACKNOWLEDGEMENT,
        ("majority",),
    ),
    Mutant(
        "an abandoned write has an unknown outcome",
        [Edit(PendingWrites.abandon, {"UnknownOutcomeError(why)": "write.base_offset"})],
        scenarios.test_a_write_that_waits_while_its_leader_is_deposed_has_an_unknown_outcome,
        FALSE_ACKNOWLEDGEMENT,
        ("isr",),
    ),
    Mutant(
        "a gap in a producer's sequence is refused",
        [
            Edit(
                ProducerState.find_duplicate,
                {"\n        if header.base_sequence ==": "\n        if header.base_sequence >="},
            )
        ],
        scenarios.test_a_batch_cannot_overtake_one_that_failed,
        "each sequence is stored once, in order",
    ),
    Mutant(
        "only a read index round begun after the request confirms a leader",
        [Edit(ReadIndex.on_confirmed, {"<= confirmed_round": "<= confirmed_round + 1"})],
        scenarios.test_a_deposed_leader_cannot_confirm_its_latest_record,
        "a deposed leader is not confirmed",
        ("majority",),
    ),
    Mutant(
        "writes with acks=1 wait once much is uncommitted",
        [Edit(Leader.append, {"self._pending.size + size > UNCOMMITTED_BYTES_SLOW": "False"})],
        scenarios.test_uncommitted_bytes_are_capped,
        "writes past the first cap wait",
        ("isr",),
    ),
    Mutant(
        "writes are refused once too much is uncommitted",
        [Edit(Leader.append, {"self._pending.size > UNCOMMITTED_BYTES_MAX": "False"})],
        scenarios.test_uncommitted_bytes_are_capped,
        "writes past the second cap fail",
        ("majority",),
    ),
]
