"""Merges the records of several readers, each of which runs on its own thread."""

import threading
from collections import deque
from collections.abc import Iterable

from tinylog_raft.client.kafka.reader import Page
from tinylog_raft.protocol.groups import TopicPartition

_PAGES_MAX = 2


class Feed:
    """Fetches a little ahead of the program, and hands out as many records as it asks for.

    The caller holds `changed` during every call, and may wait on it for `is_ready`.
    """

    def __init__(self, changed: threading.Condition) -> None:
        self.is_stopped = False
        self._changed = changed
        self._pages: deque[Page | Exception] = deque()
        self._taken = 0  # This many records of the first page were handed out.
        self._running = 0

    @property
    def is_ready(self) -> bool:
        return bool(self._pages)

    @property
    def is_exhausted(self) -> bool:
        return not (self._running or self._pages or self.is_stopped)

    def add(self, pages: Iterable[Page]) -> None:
        self._running += 1
        threading.Thread(target=self._pump, args=[pages], name="tinylog-fetch", daemon=True).start()

    def take(self, most: int) -> Page | None:
        """Return the next records, if any are ready. A reader's error follows its last record."""
        if not self._pages:
            return None
        if isinstance(page := self._pages[0], Exception):
            raise page
        records = page.records[self._taken : self._taken + most]
        self._taken += len(records)
        if self._taken < len(page.records):
            return Page(page.place, records, page.records[self._taken].offset)
        self._pages.popleft()
        self._taken = 0
        self._changed.notify_all()
        return Page(page.place, records, page.next_offset)

    def stop(self) -> None:
        """Drop what was not handed out. Each thread ends when its current request does."""
        self.is_stopped = True
        self._pages.clear()
        self._changed.notify_all()

    def _pump(self, pages: Iterable[Page]) -> None:
        positions: dict[TopicPartition, int] = {}
        try:
            for page in pages:
                if positions.get(page.place) != page.next_offset:
                    positions[page.place] = page.next_offset
                    self._put(page)
                if self.is_stopped:
                    break
        except Exception as error:
            self._put(error)
        with self._changed:
            self._running -= 1
            self._changed.notify_all()

    def _put(self, item: Page | Exception) -> None:
        with self._changed:
            self._changed.wait_for(lambda: len(self._pages) < _PAGES_MAX)
            if not self.is_stopped:
                self._pages.append(item)
                self._changed.notify_all()
