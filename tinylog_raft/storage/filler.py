"""The empty batches that take the place of a hole that is given up.

The hole may have held markers. Without them a replica would show aborted records, or abort
committed ones. So each transaction that was open where the hole begins gets a marker again, unless
it is known to end later. If its outcome is lost, that is an abort marker.
"""

from itertools import pairwise

from tinylog_raft.records.batch import HEADER_BYTES, Header, gap, read_header, seal
from tinylog_raft.records.markers import Serial, aborted_from, is_marker, with_outcome
from tinylog_raft.storage import scans
from tinylog_raft.storage.aborted import EVERY_PRODUCER, UNSEEN, Aborted
from tinylog_raft.storage.file_reader import Loading, retrying
from tinylog_raft.storage.log import Log
from tinylog_raft.storage.segment import Hole, Segment


class Filler:
    """It covers the hole's offsets up to `end_offset`. Run `plan`, and then take `batches`.

    Its markers have no record, so clients get them as part of a gap.
    """

    def __init__(self, log: Log, segment: Segment, hole: Hole, end_offset: int) -> None:
        # For each producer whose transaction has lost its outcome, that one's first offset.
        self.lost: dict[int, int] = {}
        self._log = log
        self._segment = segment
        self._hole = hole
        self._offsets = range(hole.start.offset, end_offset)
        self._markers: dict[int, tuple[Serial, int | None]] = {}  # By offset.

    def plan(self) -> Loading[None]:
        log, start = self._log, self._offsets.start
        if not log.producers.transactions.is_used:
            return
        known = yield from self._entries()
        aborted = [each for each in known if each.first_offset < start]
        unseen = [each.marker_offset for each in known if each.producer_id == UNSEEN]
        segments = log.segments[: log.segments.index(self._segment) + 1]
        scan = scans.rebuild_producers(log.read_or_hole, log.directory, segments, self._hole.at)
        before = (yield from scan).transactions
        for each in aborted:
            if each.marker_offset in self._offsets:
                serial = before.next_serial(each.producer_id)
                self._markers[each.marker_offset] = serial, each.first_offset
        decided = {each.producer_id for each in aborted}
        # Each has the lowest serial that it can have, so that its marker voids no later one.
        ended = {
            key: max(before.next_serial(key), Serial(key, opened.producer_epoch))
            for key, opened in before.open.items()
            if key not in decided and not self._is_still_open(key)
        }
        later = yield from self._next_markers(set(ended))
        committed = []
        for key, serial in ended.items():
            if key in later and _commits(later[key], serial):
                continue
            # The transaction ended before this, so an abort would be known unless it was unseen.
            limit = later[key].base_offset if key in later else log.end.offset
            if any(offset < limit for offset in unseen):
                self.lost[key] = before.open[key].first_offset
            else:
                committed.append(serial)
        self._place([(ended[key], first) for key, first in self.lost.items()], committed)

    def _entries(self) -> Loading[list[Aborted]]:
        """Return the aborts that span the hole's start, and the `UNSEEN` entries from there on."""
        log, start = self._log, self._offsets.start
        found: list[Aborted] = []
        for segment in log.segments[log.segments.index(self._segment) :]:
            if segment.aborted.lowest is not None:
                index = yield from retrying(log.aborted_of, segment)
                entries = index.overlapping(start, log.end.offset)
                found += (e for e in entries if e.first_offset < start or e.producer_id == UNSEEN)
        return found

    def _is_still_open(self, producer_id: int) -> bool:
        """Its leader asks the coordinator for the outcome of such a transaction."""
        opened = self._log.producers.transactions.open.get(producer_id)
        return opened is not None and opened.first_offset < self._offsets.start

    def _next_markers(self, producer_ids: set[int]) -> Loading[dict[int, Header]]:
        """Return the first marker after the hole, for each of these producers that has one."""
        log, hole = self._log, self._hole
        last = log.producers.transactions.markers
        wanted = {k for k in producer_ids if k not in last or last[k].offset >= hole.end.offset}
        found: dict[int, Header] = {}

        def visit(_: int, header: Header) -> None:
            if header.producer_id in wanted and is_marker(header):
                found.setdefault(header.producer_id, header)

        for segment in log.segments[log.segments.index(self._segment) :]:
            if len(found) < len(wanted):
                place = (hole.end_at, hole.end) if segment is self._segment else (0, segment.start)
                yield from scans.scan(log.read_or_hole, segment, *place, segment.size, visit)
        return found

    def _place(self, aborts: list[tuple[Serial, int]], committed: list[Serial]) -> None:
        """A marker keeps its offset if that is known. One that commits is left out for an abort."""
        last = self._log.producers.transactions.markers
        commits = [(serial, None) for serial in committed]
        free = (offset for offset in self._offsets if offset not in self._markers)
        if len(aborts) > len(self._offsets) - len(self._markers):
            firsts = [first for _, first in (*aborts, *self._markers.values()) if first is not None]
            self.lost[EVERY_PRODUCER] = min(firsts)
            self._markers = {self._offsets.start: (Serial(EVERY_PRODUCER, 0), min(firsts))}
            return
        for each in (*aborts, *commits):
            own = last.get(each[0].producer_id)
            if own and own.offset in self._offsets and own.offset not in self._markers:
                self._markers[own.offset] = each
            elif (offset := next(free, None)) is not None:
                self._markers[offset] = each

    def batches(self) -> bytes:
        hole, offsets = self._hole, self._offsets
        edges = {offsets.start, offsets.stop, *self._markers, *(at + 1 for at in self._markers)}
        headers = []
        for first, end in pairwise(sorted(edges)):
            header = read_header(gap(first, end, hole.start.epoch))
            outcome = self._markers.get(first)
            headers.append(with_outcome(header, *outcome) if outcome else header)
        # Pad it to the size of the hole, so that the segment need not be rewritten.
        spare = hole.end_at - hole.at - HEADER_BYTES * len(headers)
        padding = bytes(max(spare, 0) if offsets.stop == hole.end.offset else 0)
        return b"".join((*map(seal, headers[:-1]), seal(headers[-1], padding)))


def _commits(marker: Header, serial: Serial) -> bool:
    """Whether this is surely the commit marker of a transaction that has at least this serial."""
    following = Serial(marker.producer_id, marker.producer_epoch, marker.base_sequence)
    # With transactions v2 an epoch has one transaction, and only there does a commit raise it.
    is_own = following in (serial.following(False), serial.following(serial.number == 0))
    return is_own and aborted_from(marker) is None
