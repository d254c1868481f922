"""A segment's `.state` and `.index` files, which spare a start from reading its synced bytes.

Both files are derived from the segment. If one is missing or unreadable, the segment is read
instead.
"""

import contextlib

import msgspec

from tinylog_raft.records.batch import HEADER_BYTES, Header, read_header
from tinylog_raft.storage import checked_file
from tinylog_raft.storage.aborted import AbortedIndex
from tinylog_raft.storage.epochs import EpochMarker
from tinylog_raft.storage.index import Index
from tinylog_raft.storage.position import Position, position_before
from tinylog_raft.storage.producers import BatchMetadata, ProducerState
from tinylog_raft.storage.segment import Hole, Segment, valid_run
from tinylog_raft.storage.transactions import SavedTransactions

STATE = ".state"
INDEX = ".index"


class Checkpoint(msgspec.Struct, frozen=True):
    """Describes the first `size` bytes of a segment, which are synced. Its fields are stored."""

    start: Position
    end: Position
    size: int
    newest: int
    markers: list[EpochMarker]
    holes: list[Hole]
    high_watermark: Position
    producers: bytes  # Encoded separately, since a start decodes only the newest segment's.
    # Earlier releases read this as a date, so it is None unless one of them wrote it.
    written_at: int | None
    compacted_to: int
    first_tombstone: int | None
    stored_at: int | None = None  # It and the times below are by the node's `AgeClock`.
    opened_at: int | None = None
    compacted_at: int | None = None
    transactions: bytes = b""  # Encoded separately, like `producers`.
    aborted: tuple[bytes, int | None, int] = (b"", None, 0)  # The fields of an `AbortedIndex`.

    def load_producers(self) -> ProducerState:
        decode = msgspec.msgpack.decode
        return ProducerState(
            decode(self.producers, type=dict[int, list[BatchMetadata]]),
            decode(self.transactions, type=SavedTransactions) if self.transactions else None,
        )


class _SavedIndex(msgspec.Struct, frozen=True):
    end: Position  # An index with another end describes batches that have since been truncated.
    entries: bytes


def encode_producers(producers: ProducerState) -> tuple[bytes, bytes]:
    """Return a checkpoint's `producers` and `transactions`."""
    encode, transactions = msgspec.msgpack.encode, producers.transactions.save()
    return encode(producers.batches), encode(transactions) if transactions else b""


def describe(
    segment: Segment,
    markers: list[EpochMarker],
    high_watermark: Position,
    producers: bytes,
    transactions: bytes,
) -> Checkpoint:
    return Checkpoint(
        start=segment.start,
        end=segment.end,
        size=segment.size,
        newest=segment.newest,
        markers=markers,
        holes=list(segment.holes),
        high_watermark=high_watermark,
        producers=producers,
        transactions=transactions,
        written_at=None,  # `save` fills in the times, and the aborted transactions.
        compacted_to=segment.compacted_to,
        first_tombstone=segment.first_tombstone,
    )


def load(segment: Segment) -> Checkpoint | None:
    return checked_file.load(segment.reader, segment.stem + STATE, Checkpoint)


def save(segment: Segment, checkpoint: Checkpoint) -> None:
    """Write the checkpoint, adding any holes that were found since it was made.

    Repaired holes stay listed, so that a start reads them again and learns which batches they now
    hold.
    """
    holes: list[Hole] = []
    for hole in sorted({*checkpoint.holes, *segment.holes}, key=lambda h: (h.at, -h.end_at)):
        if hole.end_at <= checkpoint.size and (not holes or holes[-1].end_at <= hole.at):
            holes.append(hole)
    written_at, is_dated = segment.written_at, segment.is_dated
    aborted = checkpoint.aborted
    if segment.aborted.entries is not None:
        index = segment.aborted.before(checkpoint.end.offset)
        aborted = bytes(index.entries or b""), index.lowest, index.longest
    current = msgspec.structs.replace(
        checkpoint,
        aborted=aborted,
        holes=holes,
        compacted_to=segment.compacted_to,
        written_at=written_at if is_dated else None,
        stored_at=None if is_dated else written_at,
        opened_at=segment.opened_at,
        compacted_at=segment.compacted_at,
    )
    _save_if_possible(segment, STATE, current)


def refresh(segment: Segment) -> None:
    """Update the saved checkpoint with the segment's holes, write time and compaction progress."""
    if saved := load(segment):
        save(segment, saved)


def add_batches(segment: Segment, saved: Checkpoint, headers: list[Header]) -> bool:
    """Add repaired batches to a checkpoint. Return whether that changed its transactions.

    It lacks them if a start found their hole. A later start that fell back on it would then take a
    committed transaction for an open one.
    """
    state = saved.load_producers()
    for header in headers:
        if header.producer_id >= 0:
            state.add(header)
    producers, transactions = encode_producers(state)
    if transactions == saved.transactions:
        return False
    save(segment, msgspec.structs.replace(saved, producers=producers, transactions=transactions))
    return True


def paths(segment: Segment) -> list[str]:
    """Return those of the two files that exist."""
    both = segment.stem + STATE, segment.stem + INDEX
    return [path for path in both if segment.disk.size(path)]


def stated_start(segment: Segment) -> Position | None:
    """Return where a segment begins, according to its checkpoint or else its first batch."""
    if saved := load(segment):
        return saved.start
    size = segment.disk.size(segment.path)
    if size < HEADER_BYTES:
        return None
    header = read_header(segment.reader.read(segment.path, 0, HEADER_BYTES))
    start = position_before(header)
    if start.offset != segment.start.offset or not HEADER_BYTES <= header.size <= size:
        return None
    batch = memoryview(segment.reader.read(segment.path, 0, header.size))
    return start if valid_run(batch, start).headers else None


def remove(segment: Segment) -> None:
    segment.reader.forget()
    segment.disk.remove(segment.stem + STATE)
    segment.disk.remove(segment.stem + INDEX)


def load_index(segment: Segment) -> Index | None:
    saved = checked_file.load(segment.reader, segment.stem + INDEX, _SavedIndex)
    return Index(saved.entries) if saved and saved.end == segment.end else None


def load_aborted(segment: Segment) -> AbortedIndex | None:
    saved = load(segment)
    return AbortedIndex(*saved.aborted) if saved and saved.end == segment.end else None


def save_index(segment: Segment, end: Position, index: Index) -> None:
    _save_if_possible(segment, INDEX, _SavedIndex(end, index.encode(end.offset)))


def _save_if_possible(segment: Segment, suffix: str, value: object) -> None:
    # A busy log saves these often, and its cold reads must outlast that.
    segment.reader.forget_file(segment.stem + suffix)
    with contextlib.suppress(OSError):  # Without the file, a start only takes longer.
        checked_file.save(segment.disk, segment.stem + suffix, value)
