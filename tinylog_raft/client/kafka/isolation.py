"""Decides which fetched batches a reader shows."""

from collections.abc import Iterator
from typing import Literal, NamedTuple, get_args

from tinylog_raft.records.batch import CONTROL, TRANSACTIONAL, Header
from tinylog_raft.records.runs import whole_batches

Isolation = Literal["read_uncommitted", "read_committed"]
LEVELS: tuple[Isolation, ...] = get_args(Isolation)  # They are in the order of Kafka's numbers.


def checked(isolation: Isolation) -> Isolation:
    if isolation not in LEVELS:
        raise ValueError(f"isolation is 'read_committed' or 'read_uncommitted', not {isolation!r}")
    return isolation


class Fetched(NamedTuple):
    """One partition's part of a Fetch response."""

    data: memoryview
    aborted: list[tuple[int, int]]  # Each has a transaction's first offset and its producer id.

    def batches(self) -> Iterator[tuple[Header, memoryview, bool]]:
        """Yield each batch, and whether it is hidden because it is a marker or was aborted."""
        ahead = sorted(self.aborted, reverse=True)
        aborting: set[int] = set()
        for header, batch in whole_batches(self.data):
            while ahead and ahead[-1][0] < header.end_offset:
                aborting.add(ahead.pop()[1])
            if is_hidden := bool(header.attributes & CONTROL):
                aborting.discard(header.producer_id)
            elif header.attributes & TRANSACTIONAL:
                is_hidden = header.producer_id in aborting
            yield header, batch, is_hidden
