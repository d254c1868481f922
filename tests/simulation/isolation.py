"""Compares what a replica or a `read_committed` reader knows of transactions with the history."""

from tests.simulation.history import require
from tests.simulation.transaction_scan import is_commit
from tinylog_raft.records.batch import CONTROL, TRANSACTIONAL
from tinylog_raft.records.codec import decode_batch
from tinylog_raft.records.markers import has_transactional_records
from tinylog_raft.records.runs import batches_in
from tinylog_raft.storage import isolation


def as_java_reads(result):
    """The records that Java's consumer keeps of one fetch, given its aborted transactions."""
    listed = sorted({(each.first_offset, each.producer_id) for each in result.aborted.values()})
    aborting, records = set(), []
    for header, batch in batches_in(result.batches):
        found = decode_batch(batch)
        if header.producer_id >= 0:
            while listed and listed[0][0] < header.end_offset:
                aborting.add(listed.pop(0)[1])
        if header.attributes & CONTROL:
            if found and not is_commit(found[0]):
                aborting.discard(header.producer_id)
        elif not (header.attributes & TRANSACTIONAL and header.producer_id in aborting):
            records += found
    return records


def _records(batches):
    return [record for _, batch in batches_in(batches) for record in decode_batch(batch)]


def check_committed_read(model, history, offset, result):
    """Return the offset after what was read."""
    next_offset, scan = history.check_read(offset, result.batches), history.transactions
    read = as_java_reads(result)
    require(read == _records(result.visible()), "all readers see the same", history.name, offset)
    for record in read:
        model.check_visible(history, record.offset)
    require(result.batches or offset >= result.last_stable, "a size limit hides no record", offset)
    if history.scan_may_differ:
        return next_offset
    stable = max(scan.last_stable(history.end.offset), history.log_start)
    details = history.name, offset, result.last_stable, stable
    require(next_offset <= max(offset, stable), "nothing undecided is read", *details)
    if not history.was_damaged:  # A hole may hide either end of a transaction until its repair.
        require(result.last_stable <= stable, "no open transaction is stable", *details)
    expected = history.visible(_records(result.batches))
    require(read == expected, "a reader sees just the committed records", *details)
    return next_offset


def check_open(history, node, log):
    """The replica's log must end where the history does.

    It need not know of the batches that have expired.
    """
    found, scanned = log.producers.transactions.open, history.transactions.open
    if not (found or scanned) or log.damaged or history.scan_may_differ:
        return
    details = node, history.name, found, scanned
    require(found.keys() <= scanned.keys(), "a replica knows which transactions are open", *details)
    for producer_id, batches in scanned.items():
        kept = [offsets.start for offsets in batches if offsets.stop > history.log_start]
        opened = found.get(producer_id)
        is_known = not kept or (opened and batches[0].start <= opened.first_offset <= kept[0])
        require(is_known, "a replica knows which transactions are open", *details)


def check_aborted(history, node, log, headers):
    """`headers` are those of the batches on the replica's disk."""
    scan = history.transactions
    end = scan.last_stable(history.end.offset)
    headers = [h for h in headers if history.log_start < h.end_offset <= end]
    offsets = [header.base_offset for header in headers if has_transactional_records(header)]
    if offsets and not history.scan_may_differ:
        found = isolation.aborted_among(log, headers)
        expected = scan.aborted.intersection(offsets)
        details = node, history.name, found, expected
        require(
            set(found or ()) - scan.markers == expected, "a replica knows what is aborted", *details
        )
