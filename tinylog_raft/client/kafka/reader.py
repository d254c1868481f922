"""Reads partitions in order, and never skips or repeats a record."""

from collections.abc import Iterator, Mapping

from tinylog_raft import errors
from tinylog_raft.client.kafka.exchange import Exchange, ask_once
from tinylog_raft.client.kafka.offsets import Between, FromEnd, Selection, Since
from tinylog_raft.client.kafka.requests import EARLIEST, LATEST, EpochEnd, Fetch, ListOffsets
from tinylog_raft.client.kafka.topic import Topic
from tinylog_raft.protocol.codes import Code
from tinylog_raft.records.codec import Record, decode_batch
from tinylog_raft.records.runs import whole_batches

FETCH_WAIT_S = 0.5
# A reader holds about this many decoded records, or one batch if that has more.
RECORDS_HELD = 10_000
_NEVER = 2**63


class Reader:
    """Fetches the selected offsets of some partitions, and decodes the records.

    With `follow`, it goes on past the log ends that it saw at the start. It raises an error if a
    forced election removed records that it has already yielded.
    """

    def __init__(
        self,
        topic: Topic,
        partitions: list[int],
        selection: Selection,
        follow: bool,
        resume: Mapping[int, int] | None = None,
    ) -> None:
        """An offset in `resume` takes precedence over `selection`."""
        self._topic = topic
        self._ends = self._offsets_at(LATEST, partitions)
        self._offsets = dict(resume or {})
        for partition, offset in self._offsets.items():
            if offset > self._ends[partition]:
                raise self._out_of_range(partition, offset)
        fresh = [partition for partition in partitions if partition not in self._offsets]
        self._offsets |= self._first_offsets(selection, fresh)
        until = selection.until if isinstance(selection, Between) else None
        self._stops = {
            partition: min(_NEVER if until is None else until, _NEVER if follow else end)
            for partition, end in self._ends.items()
        }
        self._last_epochs: dict[int, int] = {}

    def offsets(self) -> dict[int, int]:
        """Return the next offset to read in each partition."""
        return dict(self._offsets)

    def __iter__(self) -> Iterator[tuple[int, list[Record]]]:
        """Yield a partition and some of its records.

        While there is nothing new, it yields an empty list now and then.
        """
        request = Fetch(self._offsets, self._ends, min(FETCH_WAIT_S, self._topic.timeout_s / 2))
        unread = [p for p, offset in self._offsets.items() if offset < self._stops[p]]
        exchange = Exchange(self._topic, request, unread)
        for partition, error, data in exchange:
            if error == Code.OFFSET_OUT_OF_RANGE:
                raise self._out_of_range(partition, self._offsets[partition])
            if error == Code.CORRUPT_MESSAGE:
                raise self._unreadable(partition, "the only copy is damaged; see `tinylog status`")
            if error:
                raise self._topic.refused(partition, error)
            for records in self._advance(partition, data):
                yield partition, records
            if self._offsets[partition] >= self._stops[partition]:
                exchange.finish(partition)

    def _first_offsets(self, selection: Selection, partitions: list[int]) -> dict[int, int]:
        if isinstance(selection, Since):
            found = ask_once(self._topic, ListOffsets(selection.timestamp), partitions)
            return {p: self._ends[p] if offset is None else offset for p, offset in found.items()}
        starts = self._offsets_at(EARLIEST, partitions)
        if isinstance(selection, FromEnd):
            return {p: max(starts[p], self._ends[p] - selection.count) for p in partitions}
        if selection.first is None:
            return starts
        for partition in partitions:
            if not starts[partition] <= selection.first <= self._ends[partition]:
                raise self._out_of_range(partition, selection.first)
        return dict.fromkeys(partitions, selection.first)

    def _offsets_at(self, timestamp: int, partitions: list[int]) -> dict[int, int]:
        found = ask_once(self._topic, ListOffsets(timestamp), partitions)
        return {partition: found[partition] or 0 for partition in partitions}

    def _advance(self, partition: int, data: memoryview) -> Iterator[list[Record]]:
        stop = self._stops[partition]
        held: list[Record] = []
        for index, (header, batch) in enumerate(whole_batches(data)):
            first = self._offsets[partition]
            if first >= stop:
                break
            if index == 0:
                self._check_same_history(partition, header.epoch)
            try:
                records = decode_batch(batch)
            except errors.InvalidBatchError as error:
                yield held
                raise self._unreadable(partition, str(error)) from None
            if header.base_offset < first or header.end_offset > stop:
                records = [record for record in records if first <= record.offset < stop]
            self._offsets[partition] = max(first, header.end_offset)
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
        last_epoch = self._last_epochs.get(partition, epoch)
        if last_epoch == epoch:
            return
        end = ask_once(self._topic, EpochEnd(last_epoch), [partition])[partition]
        if end is not None and end < self._offsets[partition]:
            raise errors.OffsetOutOfRangeError(
                f"{self._topic.name}/{partition} lost records in a forced election, so those "
                f"printed from offset {end} on are gone; read again with -p {partition} -o {end}"
            )

    def _unreadable(self, partition: int, why: str) -> errors.UnreadableError:
        offset = self._offsets[partition]
        return errors.UnreadableError(
            f"{self._topic.name}/{partition} cannot be read at offset {offset}: {why}"
        )

    def _out_of_range(self, partition: int, offset: int) -> errors.OffsetOutOfRangeError:
        start, end = (self._offsets_at(at, [partition])[partition] for at in (EARLIEST, LATEST))
        return errors.OffsetOutOfRangeError(
            f"offset {offset} is out of range for {self._topic.name}/{partition}; "
            f"give -o from {start} (the start) to {end} (the end)"
        )
