"""Reads partitions in order, and never skips or repeats a record."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from tinylog_raft import errors
from tinylog_raft.client.kafka.exchange import Exchange, ask_once
from tinylog_raft.client.kafka.isolation import Fetched, Isolation
from tinylog_raft.client.kafka.offsets import Between, FromEnd, Selection, Since
from tinylog_raft.client.kafka.requests import EARLIEST, LATEST, EpochEnd, Fetch, ListOffsets
from tinylog_raft.client.kafka.topic import Topic
from tinylog_raft.protocol.codes import Code
from tinylog_raft.protocol.groups import TopicPartition
from tinylog_raft.records.batch import intact_header
from tinylog_raft.records.codec import Record, decode_batch

FETCH_WAIT_S = 0.5
# A reader holds about this many decoded records, or one batch if that has more.
RECORDS_HELD = 10_000
_NEVER = 2**63


class Page(NamedTuple):
    """Some records of a partition. It has none if all up to `next_offset` are hidden."""

    place: TopicPartition
    records: list[Record]
    next_offset: int


class Reader:
    """Fetches the selected offsets of some partitions, and decodes the records.

    It never shows a marker. With `read_committed`, it hides aborted records, and a partition ends
    at its last stable offset. With `follow`, it goes on past the ends that it saw at the start. It
    raises an error if a forced election removed records that it has already yielded, or if the
    topic was created again.
    """

    def __init__(
        self,
        topic: Topic,
        partitions: list[int],
        selection: Selection,
        follow: bool,
        resume: Mapping[int, int] | None = None,
        isolation: Isolation = "read_committed",
    ) -> None:
        """An offset in `resume` takes precedence over `selection`."""
        self._topic = topic
        self._isolation = isolation
        self._ends = self._offsets_at(LATEST, partitions, isolation)
        self._offsets = dict(resume or {})
        for partition, offset in self._offsets.items():
            self._check_not_past_end(partition, offset)
        fresh = [partition for partition in partitions if partition not in self._offsets]
        self._offsets |= self._first_offsets(selection, fresh)
        until = selection.until if isinstance(selection, Between) else None
        self._stops = {
            partition: min(_NEVER if until is None else until, _NEVER if follow else end)
            for partition, end in self._ends.items()
        }
        self._last_epochs: dict[int, int] = {}
        self._highest_epoch = -1

    def offsets(self) -> dict[int, int]:
        """Return the next offset to read in each partition."""
        return dict(self._offsets)

    def __iter__(self) -> Iterator[Page]:
        """Yield the records in pages. While there are none, yield an empty page now and then."""
        for partition, fetched in self._fetch(self._offsets, self._stops):
            place = TopicPartition(self._topic.name, partition)
            for records in self._advance(partition, fetched):
                yield Page(place, records, self._offsets[partition])

    def _fetch(
        self, offsets: Mapping[int, int], stops: Mapping[int, int]
    ) -> Iterator[tuple[int, Fetched]]:
        """Fetch from each partition until the caller has moved its offset to its stop."""
        wait_s = min(FETCH_WAIT_S, self._topic.timeout_s / 2)
        unread = [partition for partition, offset in offsets.items() if offset < stops[partition]]
        exchange = Exchange(
            self._topic, Fetch(offsets, self._ends, wait_s, self._isolation), unread
        )
        for partition, error, fetched in exchange:
            if error == Code.OFFSET_OUT_OF_RANGE:
                raise self._out_of_range(partition, offsets[partition])
            if error == Code.CORRUPT_MESSAGE:
                why = "the only copy is damaged; see `tinylog status`"
                raise self._unreadable(partition, offsets[partition], why)
            if error:
                raise self._topic.refused(partition, error)
            yield partition, fetched
            if offsets[partition] >= stops[partition]:
                exchange.finish(partition)

    def _first_offsets(self, selection: Selection, partitions: list[int]) -> dict[int, int]:
        if isinstance(selection, Since):
            request = ListOffsets(selection.timestamp, self._isolation)
            found = ask_once(self._topic, request, partitions)
            return {p: self._ends[p] if offset is None else offset for p, offset in found.items()}
        starts = self._offsets_at(EARLIEST, partitions)
        if isinstance(selection, FromEnd):
            return self._count_back(selection.count, starts)
        if selection.first is None:
            return starts
        for partition in partitions:
            if selection.first < starts[partition]:
                raise self._out_of_range(partition, selection.first)
            self._check_not_past_end(partition, selection.first)
        return dict.fromkeys(partitions, selection.first)

    def _count_back(self, count: int, starts: dict[int, int]) -> dict[int, int]:
        """Go back `count` offsets from each end. Markers and aborted records do not count."""
        firsts = {p: max(start, self._ends[p]) for p, start in starts.items()}
        wanted = dict.fromkeys(starts, count)
        while wanted:
            stops = dict(firsts)
            offsets = {p: max(starts[p], stops[p] - left) for p, left in wanted.items()}
            firsts |= offsets
            offsets = {p: offset for p, offset in offsets.items() if offset > starts[p]}
            wanted = {}
            for p, fetched in self._fetch(offsets, stops):
                for header, _, is_hidden in fetched.batches():
                    end = max(offsets[p], min(header.end_offset, stops[p]))
                    if is_hidden and (hidden := end - max(header.base_offset, offsets[p])) > 0:
                        wanted[p] = wanted.get(p, 0) + hidden
                        firsts[p] = min(firsts[p], header.base_offset)
                    offsets[p] = end
        return firsts

    def _check_not_past_end(self, partition: int, offset: int) -> None:
        """An offset between the last stable offset and the high watermark is in range."""
        is_past_stable = offset > self._ends[partition]
        if is_past_stable and offset > self._offsets_at(LATEST, [partition])[partition]:
            raise self._out_of_range(partition, offset)

    def _offsets_at(
        self, timestamp: int, partitions: list[int], isolation: Isolation = "read_uncommitted"
    ) -> dict[int, int]:
        found = ask_once(self._topic, ListOffsets(timestamp, isolation), partitions)
        return {partition: found[partition] or 0 for partition in partitions}

    def _advance(self, partition: int, fetched: Fetched) -> Iterator[list[Record]]:
        stop = self._stops[partition]
        held: list[Record] = []
        for index, (header, batch, is_hidden) in enumerate(fetched.batches()):
            first = self._offsets[partition]
            if first >= stop:
                break
            if index == 0:
                self._check_same_history(partition, header.epoch)
            try:
                # Damage could make a batch look hidden, so only an intact one is passed over.
                records = [] if is_hidden and intact_header(batch) else decode_batch(batch)
            except errors.InvalidBatchError as error:
                yield held
                raise self._unreadable(partition, first, str(error)) from None
            if header.base_offset < first or header.end_offset > stop:
                records = [record for record in records if first <= record.offset < stop]
            self._offsets[partition] = max(first, min(header.end_offset, stop))
            self._last_epochs[partition] = header.epoch
            held += records
            if len(held) >= RECORDS_HELD:
                yield held
                held = []
        yield held

    def _check_same_history(self, partition: int, epoch: int) -> None:
        """Check that the leader still has the records that were read (KIP-320).

        A forced election can truncate the log below our offset and fill it again.
        """
        if epoch > self._highest_epoch:  # A recreated topic begins above all its old epochs.
            self._check_same_topic()
            self._highest_epoch = epoch
        last_epoch = self._last_epochs.get(partition, epoch)
        if last_epoch == epoch:
            return
        end = ask_once(self._topic, EpochEnd(last_epoch), [partition])[partition]
        if end is not None and end < self._offsets[partition]:
            raise errors.OffsetOutOfRangeError(
                f"{self._topic.name}/{partition} lost records in a forced election, so those "
                f"read from offset {end} on are gone; read that partition again from there"
            )

    def _check_same_topic(self) -> None:
        if self._topic.was_recreated():
            raise errors.UnknownTopicError(
                f"topic {self._topic.name!r} was deleted and created again"
            )

    def _unreadable(self, partition: int, offset: int, why: str) -> errors.UnreadableError:
        return errors.UnreadableError(
            f"{self._topic.name}/{partition} cannot be read at offset {offset}: {why}"
        )

    def _out_of_range(self, partition: int, offset: int) -> errors.OffsetOutOfRangeError:
        self._check_same_topic()
        start, end = (self._offsets_at(at, [partition])[partition] for at in (EARLIEST, LATEST))
        error = errors.OffsetOutOfRangeError(
            f"offset {offset} is out of range for {self._topic.name}/{partition}, "
            f"whose offsets go from {start} (the start) to {end} (the end)"
        )
        error.log_start, error.high_watermark = start, end
        return error
