"""The state of idempotent producers, by which a log avoids storing a retry twice."""

from bisect import insort
from typing import NamedTuple

from tinylog_raft.errors import OutOfSequenceError, StaleProducerError, UnknownProducerError
from tinylog_raft.records.batch import CONTROL, SEQUENCE_MASK, TRANSACTIONAL, Header
from tinylog_raft.storage.transactions import SavedTransactions, TransactionState

IN_FLIGHT_MAX = 5  # Kafka clients retry at most their last five batches.
REMEMBERED = 2 * IN_FLIGHT_MAX  # With five extra, most truncations need no scan of the log.
PRODUCERS_MAX = 4096


class BatchMetadata(NamedTuple):
    base_offset: int
    end_offset: int
    producer_epoch: int
    base_sequence: int


class ProducerState:
    """The last few batches of each idempotent producer of one log, and its transactions."""

    __slots__ = ("_last_written", "admitted", "batches", "transactions")

    def __init__(
        self,
        batches: dict[int, list[BatchMetadata]] | None = None,
        transactions: SavedTransactions | None = None,
    ) -> None:
        self.transactions = TransactionState(transactions)
        # Each producer id maps to at most REMEMBERED batches, in offset order. The producer that
        # wrote most recently comes last.
        self.batches = batches or {}
        # This one header may have any sequence. The leader knows that it overtakes no batch.
        self.admitted: Header | None = None
        self._last_written: list[BatchMetadata] | None = None  # It need not move to the end again.

    def find_duplicate(self, header: Header) -> BatchMetadata | None:
        """Return the stored batch that this one repeats, or None if it is the producer's next.

        Any other batch raises an error.
        """
        history = self.batches.get(header.producer_id)
        expected = 0
        if history:
            base_offset, end_offset, last_epoch, base_sequence = history[-1]
            if header.producer_epoch == last_epoch:
                expected = (base_sequence + end_offset - base_offset) & SEQUENCE_MASK
                if header.base_sequence == expected:
                    return None
            for stored in history:
                if (
                    stored.base_sequence == header.base_sequence
                    and stored.producer_epoch == header.producer_epoch
                    and stored.end_offset - stored.base_offset == header.record_count
                ):
                    return stored
            if header.producer_epoch < last_epoch:
                raise StaleProducerError(f"producer {header.producer_id} has a newer epoch")
        if header.base_sequence == expected or header is self.admitted:
            return None
        if not history and len(self.batches) >= PRODUCERS_MAX:
            raise UnknownProducerError(f"producer {header.producer_id} was idle and is forgotten")
        # Accepting it would put it ahead of an earlier batch that is about to be retried.
        raise OutOfSequenceError(
            f"producer {header.producer_id} sent sequence {header.base_sequence}, not {expected}"
        )

    def add(self, header: Header) -> None:
        if header.attributes & TRANSACTIONAL:
            if header.attributes & CONTROL:
                self._add_marker(header)
                return
            self.transactions.add_records(header)
        base = header.base_offset
        end = base + header.last_offset_delta + 1  # Compaction may have left fewer records.
        stored = tuple.__new__(
            BatchMetadata, (base, end, header.producer_epoch, header.base_sequence)
        )
        history = self.batches.get(header.producer_id)
        if history is not self._last_written or history is None:
            history = self._last_written = self._move_to_end(header.producer_id)
        if not history or history[-1] < stored:
            history.append(stored)
        elif stored not in history:  # A repaired batch arrives out of order.
            insort(history, stored)
        if len(history) > REMEMBERED:
            del history[0]

    def _add_marker(self, header: Header) -> None:
        self.transactions.add_marker(header)
        history = self.batches.get(header.producer_id)
        if history and history[-1].base_offset > header.base_offset:
            self.transactions.reopen_after(header, history[-1].producer_epoch)

    def _move_to_end(self, producer_id: int) -> list[BatchMetadata]:
        history = self.batches.pop(producer_id, None)
        if history is None and len(self.batches) >= PRODUCERS_MAX:
            idle = (key for key in self.batches if key not in self.transactions.open)
            self.batches.pop(next(idle, -1), None)
        return self.batches.setdefault(producer_id, history or [])

    def copy(self) -> "ProducerState":
        copy = ProducerState({key: list(history) for key, history in self.batches.items()})
        copy.transactions = self.transactions.copy()
        return copy

    def before(self, offset: int) -> dict[int, list[BatchMetadata]]:
        older = {
            producer_id: [stored for stored in history if stored.base_offset < offset]
            for producer_id, history in self.batches.items()
        }
        return {producer_id: history for producer_id, history in older.items() if history}

    def cut(self, offset: int) -> bool:
        """Forget the batches from `offset` on.

        Return False if too few remain. The caller must then rebuild the state from the log.
        """
        for producer_id, history in list(self.batches.items()):
            if history[-1].base_offset < offset:
                continue
            from_its_first = history[0].base_sequence == 0 and history[0].producer_epoch == 0
            history[:] = [stored for stored in history if stored.base_offset < offset]
            if len(history) < IN_FLIGHT_MAX and not from_its_first:
                return False
            if not history:
                del self.batches[producer_id]
        return self.transactions.cut(offset)
