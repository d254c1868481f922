"""Reads every partition of some topics, outside any group."""

import threading
from collections.abc import Iterator, Sequence

from tinylog_raft.client.kafka.feed import Feed
from tinylog_raft.client.kafka.membership import OpenReader
from tinylog_raft.client.kafka.reader import Page
from tinylog_raft.client.kafka.topic import Topic


class Following:
    """Hands out records as a `Membership` does, including those of partitions added later."""

    def __init__(self, topics: Sequence[Topic], open_reader: OpenReader) -> None:
        self._changed = threading.Condition()
        self._feed = Feed(self._changed)
        with self._changed:
            for topic in topics:
                self._feed.add(_pages(topic, open_reader))

    def wait(self, wait_s: float) -> None:
        with self._changed:
            self._changed.wait_for(lambda: self._feed.is_ready or self._feed.is_stopped, wait_s)

    def take(self, most: int) -> Page | None:
        with self._changed:
            return self._feed.take(most)

    def finish(self) -> None:
        """With no group, there is nothing to commit."""

    def close(self, error: BaseException | None = None) -> None:
        with self._changed:
            self._feed.stop()


def _pages(topic: Topic, open_reader: OpenReader) -> Iterator[Page]:
    offsets: dict[int, int] = {}
    while True:
        reader = open_reader(topic, list(range(topic.partition_count)), offsets)
        for page in reader:
            yield page
            if (seen := topic.partitions_seen()) > topic.partition_count:
                topic.partition_count = seen
                break
        offsets = reader.offsets()
