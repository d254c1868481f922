"""Merges the logs of a local cluster's nodes by time."""

import heapq
import re
from collections.abc import Iterator

from tinylog_raft.supervisor.process import NodeProcess

_TIME = re.compile(r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d\.\d{3}")


class LogReader:
    def __init__(self) -> None:
        self._read_up_to: dict[str, int] = {}

    def new_lines(self, nodes: list[NodeProcess]) -> Iterator[tuple[str, str]]:
        """Yield a node's name and a line, for each whole line that no earlier call yielded."""
        logs = (self._timed_lines(node) for node in nodes if node.log_path.exists())
        for _, name, line in heapq.merge(*logs, key=lambda entry: entry[0]):
            yield name, line

    def _timed_lines(self, node: NodeProcess) -> Iterator[tuple[str, str, str]]:
        at, time = self._read_up_to.get(node.name, 0), ""
        with node.log_path.open("rb") as log:
            # The log may have been emptied.
            log.seek(at if at <= node.log_path.stat().st_size else 0)
            while (line := log.readline()).endswith(b"\n"):
                self._read_up_to[node.name] = log.tell()
                text = line.decode(errors="replace").rstrip()
                if match := _TIME.match(text):  # A traceback stays with the line before it.
                    time = match[0]
                yield time, node.name, text
