"""The log-end page: shared memory that survives a crash of the process, but not a reboot.

Each log notes its end here before it tells anyone of that end. If the page is still there after a
crash, the kernel kept running. A log that reaches its noted end has then lost nothing, even if it
was never synced.
"""

import mmap

from tinylog_raft.storage.position import Position

SLOTS = 16_384
# A slot has a partition id, an epoch and an offset. The first slot instead has the number of the
# start that owns the page.
_WORDS = 3
PAGE_BYTES = (SLOTS + 1) * _WORDS * 8

# This is noted for a log whose disk failed. The kernel may then show bytes that it never wrote.
FAILED = Position(-1, -1)

Page = mmap.mmap | bytearray


def read_page(page: Page, start: int) -> dict[int, Position] | None:
    """Return each log's noted end, or None unless the given start of the node left the page."""
    words = memoryview(page).cast("q")
    if start == 0 or words[0] != start:
        return None
    slots = range(_WORDS, len(words), _WORDS)
    return {words[at]: Position(words[at + 1], words[at + 2]) for at in slots if words[at]}


class Slot:
    """The place in the page where one log notes its end."""

    __slots__ = ("_at", "_words")

    def __init__(self, words: memoryview, at: int) -> None:
        self._words = words
        self._at = at

    def note(self, position: Position) -> None:
        self._words[self._at + 1], self._words[self._at + 2] = position


class LogEndPage:
    """Clears the page for a new start of the node, and gives each log a slot."""

    def __init__(self, page: Page, start: int) -> None:
        page[:] = bytes(len(page))
        self._words = memoryview(page).cast("q")
        self._words[0] = start
        self._taken: dict[int, int] = {}
        self._free: list[int] = []

    def watch(self, partition_id: int, position: Position) -> Slot | None:
        """Give the log a slot, and note its end there.

        Return None if the page is full. Recovery then treats a crash as a power loss for that log.
        """
        at = self._taken.get(partition_id)
        if at is None:
            if len(self._taken) == SLOTS:
                return None
            at = self._free.pop() if self._free else (len(self._taken) + 1) * _WORDS
            self._taken[partition_id] = at
        slot = Slot(self._words, at)
        slot.note(position)
        # Write the id last, so that a crash cannot leave a slot with an id but no end.
        self._words[at] = partition_id
        return slot

    def forget(self, partition_id: int) -> None:
        at = self._taken.pop(partition_id, None)
        if at is not None:
            self._words[at] = 0
            self._free.append(at)
