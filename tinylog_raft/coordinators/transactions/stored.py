"""The records of the internal topic, which docs/transactions.md describes.

They follow the rules of the groups' records: a key starts with its kind, a value with its version,
and a value may gain fields only at its end.
"""

from typing import ClassVar

import msgspec

from tinylog_raft.protocol.transactions import TRANSACTIONS_SINCE, Decision, Producer
from tinylog_raft.records.markers import Serial


class ProbeKey(msgspec.Struct, frozen=True, array_like=True, tag=0):
    """It has no value. Committing it proves that the coordinator has not been replaced."""

    since: ClassVar[int] = TRANSACTIONS_SINCE


class TransactionKey(msgspec.Struct, frozen=True, array_like=True, tag=1):
    since: ClassVar[int] = TRANSACTIONS_SINCE
    transactional_id: str


class TransactionMetadata(msgspec.Struct, frozen=True, array_like=True, tag=1):
    """All that is known of one transactional id."""

    serial: Serial  # Of the open transaction, or else of the next one.
    timeout_ms: int
    is_open: bool = False
    # The partitions of the open transaction, or else those that may lack the marker of `decision`.
    partition_ids: tuple[int, ...] = ()
    decision: Decision | None = None  # The last one.
    # The producer that last raised its own epoch, or timed out. It may ask for the new epoch.
    previous: Producer | None = None
    started_ms: int = -1
    updated_ms: int = -1
    # For each of `partition_ids`, its leader epoch when it was added to the transaction.
    added_in: dict[int, int] = {}

    @property
    def producer(self) -> Producer:
        return Producer(*self.serial[:2])

    @property
    def is_ending(self) -> bool:
        return bool(self.partition_ids) and not self.is_open

    @property
    def state(self) -> str:
        if self.is_open:
            return "Ongoing"
        decision = self.decision
        if not decision or not (self.is_ending or decision.following == self.serial):
            return "Empty"
        phase = "Prepare" if self.is_ending else "Complete"
        return phase + ("Commit" if decision.is_commit else "Abort")


encode = msgspec.msgpack.Encoder().encode
decode_key = msgspec.msgpack.Decoder(TransactionKey).decode
decode_metadata = msgspec.msgpack.Decoder(TransactionMetadata).decode
