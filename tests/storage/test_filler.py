"""Random logs with transactions are damaged, and their holes are given up in any order."""

import pytest

from tests.storage.replica import Replica
from tests.storage.transaction_model import Model, find_holes, spoil
from tinylog_raft.records.codec import decode_batch
from tinylog_raft.records.markers import is_marker
from tinylog_raft.records.runs import batches_in
from tinylog_raft.storage import damage, isolation
from tinylog_raft.storage.aborted import EVERY_PRODUCER
from tinylog_raft.storage.changes import run_now


class OneProtocolInAnEpoch(Model):
    """A client takes a new epoch before it changes to transactions v2."""

    def raises_epoch(self, transaction):
        is_older_commit = transaction.is_commit and transaction.serial.number
        return super().raises_epoch(transaction) and not is_older_commit


def give_up_some_batches(model):
    """Return the offsets that were given up, and the producers whose loss was reported."""
    rng, replica = model.rng, model.leader
    chosen = rng.sample(range(len(model.records)), min(len(model.records), rng.randint(1, 6)))
    replica.sync()
    spoil(replica, lambda header: header.base_offset in chosen)
    if rng.random() < 0.6:
        model.spoil_checkpoints(replica)
        if rng.random() < 0.8:
            replica.start()
    find_holes(replica)
    log, offsets, reported = replica.log, set(), set()
    while log.holes:
        hole = rng.choice(log.holes)
        offsets.update(range(hole.start.offset, hole.end.offset))
        reported.update(run_now(log.disk, damage.giving_up(log, hole.start, hole.end.offset)))
    return offsets, reported


def shown(log):
    """Return the offsets that a reader gets, and where it stops."""
    log.high_watermark = log.end
    found, offset, stable = set(), 0, isolation.last_stable(log)
    while offset < stable:
        batches = list(batches_in(log.read_to_high_watermark(offset, 1 << 20)))
        aborted = isolation.aborted_among(log, [header for header, _ in batches])
        for header, batch in batches:
            offset = header.end_offset
            if not (is_marker(header) or header.base_offset in aborted):
                found.update(each.offset for each in decode_batch(batch) if each.offset < stable)
    return found, stable


def copy_of(log, seed):
    copy = Replica(seed).log
    while copy.end < log.end:
        run = log.read_from(copy.end, 1)
        copy.extend(run.data, run.headers, run.end)
    return copy


@pytest.mark.parametrize("seeds", [range(30), pytest.param(range(30, 600), marks=pytest.mark.long)])
def test_nothing_aborted_is_shown_and_nothing_committed_is_lost_unreported(seeds):
    for seed in seeds:
        model = OneProtocolInAnEpoch(seed)
        model.run([], steps=25)
        model.write_plain()
        model.commit()
        committed = {n for n, each in enumerate(model.records) if model.is_committed(each)}
        given_up, reported = give_up_some_batches(model)
        excused = {
            n
            for n, each in enumerate(model.records)
            if each and each.transaction
            if reported & {each.transaction.serial.producer_id, EVERY_PRODUCER}
        }
        for log in model.log, copy_of(model.log, seed):
            found, stable = shown(log)
            assert found <= committed, seed
            assert {n for n in committed if n < stable} - found <= given_up | excused, seed
