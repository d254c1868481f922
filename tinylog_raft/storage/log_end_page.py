"""A page of memory that outlives the process but not the machine.

Each log notes its end here before anyone hears of it. After a crash, a page that is still there
shows that the kernel kept running, so a log that reaches its noted end has lost nothing.
"""

import mmap

from tinylog_raft.storage.position import Position

SLOTS = 16_384
_WORDS = 3  # Partition id, epoch, offset. The first slot holds the start that owns the page.
PAGE_BYTES = (SLOTS + 1) * _WORDS * 8

# Noted for a log whose disk failed: the kernel may be showing bytes that it never wrote.
FAILED = Position(-1, -1)

Page = mmap.mmap | bytearray


def read_page(page: Page, start: int) -> dict[int, Position] | None:
    """The noted ends, if the page was left by this start of the directory."""
    words = memoryview(page).cast("q")
    if start == 0 or words[0] != start:
        return None
    slots = range(_WORDS, len(words), _WORDS)
    return {words[at]: Position(words[at + 1], words[at + 2]) for at in slots if words[at]}


class Slot:
    __slots__ = ("_at", "_words")

    def __init__(self, words: memoryview, at: int) -> None:
        self._words = words
        self._at = at

    def note(self, position: Position) -> None:
        self._words[self._at + 1], self._words[self._at + 2] = position


class LogEndPage:
    def __init__(self, page: Page, start: int) -> None:
        page[:] = bytes(len(page))
        self._words = memoryview(page).cast("q")
        self._words[0] = start
        self._taken: dict[int, int] = {}
        self._free: list[int] = []

    def watch(self, partition_id: int, position: Position) -> Slot | None:
        """None when the page is full; that log is then only trusted less."""
        at = self._taken.get(partition_id)
        if at is None:
            if len(self._taken) == SLOTS:
                return None
            at = self._free.pop() if self._free else (len(self._taken) + 1) * _WORDS
            self._taken[partition_id] = at
        slot = Slot(self._words, at)
        slot.note(position)
        self._words[at] = partition_id  # Last, so that a crash cannot leave half a claim.
        return slot

    def forget(self, partition_id: int) -> None:
        at = self._taken.pop(partition_id, None)
        if at is not None:
            self._words[at] = 0
            self._free.append(at)
