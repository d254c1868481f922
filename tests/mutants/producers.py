"""Mutants of the rules for answering writers and readers."""

from tests.mutants.guards import FALSE_ACKNOWLEDGEMENT
from tests.mutants.mutant import Edit, Mutant
from tests.scenarios import test_client_api, test_unknown_producers
from tests.scenarios import test_producers as scenarios
from tinylog_raft.core.api import unknown_producers
from tinylog_raft.core.api.refusals import Refusals
from tinylog_raft.core.api.unknown_producers import UnknownProducers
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

MUTANTS += [
    Mutant(
        "an unknown producer's oldest batch is taken when it comes again",
        [Edit(UnknownProducers.admit, {"admitted = header": "admitted = None"})],
        test_unknown_producers.test_an_unknown_producer_goes_on_from_its_oldest_batch,
        "the producer goes on",
    ),
    Mutant(
        "an unknown producer's batch is refused the first time",
        [Edit(UnknownProducers.admit, {"!= header.base_sequence": "== -1"})],
        test_unknown_producers.test_an_unknown_producer_goes_on_from_its_oldest_batch,
        "a batch overtakes none",
    ),
    Mutant(
        "only the lowest sequence that was refused is taken",
        [Edit(UnknownProducers.on_retriable_refusal, {"lowest - sequence": "sequence - lowest"})],
        test_unknown_producers.test_an_unknown_producer_goes_on_from_its_oldest_batch,
        "a batch overtakes none",
    ),
    Mutant(
        "a producer's first batch holds up the later ones while it fails",
        [Edit(UnknownProducers.on_retriable_refusal, {"producer_id < 0": "base_sequence <= 0"})],
        test_unknown_producers.test_an_unknown_producer_cannot_overtake_a_batch_that_keeps_failing,
        "a batch overtakes none",
    ),
    Mutant(
        "a batch that is never retried does not hold up its producer for good",
        [Edit(UnknownProducers._lowest, {"self._context.now < until": "True"})],
        test_unknown_producers.test_a_batch_that_is_never_retried_is_not_awaited_for_good,
        "the producer goes on",
    ),
    Mutant(
        "a forgotten producer's batch is not taken if the log may have it",
        [Edit(unknown_producers._may_be_stored, {"found is not None and": "False and"})],
        test_unknown_producers.test_a_forgotten_producer_goes_on_but_is_never_stored_twice,
        "a forgotten batch is not stored twice",
    ),
    Mutant(
        "a leader confirms that it leads before it reports an unknown producer",
        [Edit(Refusals.refuse, {" | UnknownProducerError": ""})],
        test_unknown_producers.test_only_the_real_leader_reports_a_forgotten_producer,
        "a false gap is not reported",
    ),
    Mutant(
        "a gap is reported as a gap after an unclean election",
        [Edit(UnknownProducers.admit, {"leader.partition.forced and": "False and"})],
        test_client_api.test_a_gap_is_not_disguised_after_an_unclean_election,
        "a producer hears of its loss",
    ),
]
