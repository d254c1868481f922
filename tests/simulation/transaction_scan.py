"""The transactions of one partition, found by reading its committed batches in order.

It reads a marker's record, as a client does, and ignores the header fields that storage relies on.
"""

from tinylog_raft.records.batch import CONTROL, TRANSACTIONAL

_COMMIT_KEY = b"\0\0\0\1"


def is_commit(marker_record):
    return marker_record.key == _COMMIT_KEY


class TransactionScan:
    def __init__(self):
        self.open = {}  # producer id: the offsets of each of its batches since its last marker.
        self.undecided, self.aborted, self.markers = set(), set(), set()  # These hold offsets.

    def add(self, header, records):
        """Return the offsets of each batch that this one decides. A plain batch decides itself."""
        offsets = range(records[0].offset, records[-1].offset + 1) if records else range(0)
        if not header.attributes & TRANSACTIONAL:
            return [offsets]
        if not header.attributes & CONTROL:
            self.open.setdefault(header.producer_id, []).append(offsets)
            self.undecided.update(offsets)
            return []
        self.markers.update(offsets)
        ended = self.open.pop(header.producer_id, [])
        self.undecided.difference_update(*ended)
        if not is_commit(records[0]):
            self.aborted.update(*ended)
        return ended

    def is_visible(self, offset):
        return not (offset in self.aborted or offset in self.markers or offset in self.undecided)

    def last_stable(self, end):
        return min(self.undecided, default=end)
