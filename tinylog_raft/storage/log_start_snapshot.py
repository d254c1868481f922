"""The log start snapshot: where a log starts after retention, and its producer state there."""

import msgspec

from tinylog_raft.storage import checked_file, checkpoint
from tinylog_raft.storage.disk import Disk
from tinylog_raft.storage.file_reader import FileReader
from tinylog_raft.storage.position import START, Position
from tinylog_raft.storage.producers import BatchMetadata, ProducerState
from tinylog_raft.storage.segment import Segment, segment_bases
from tinylog_raft.storage.transactions import SavedTransactions

NAME = "base"  # The name of the file.


class LogStartSnapshot(msgspec.Struct, frozen=True):
    start: Position = START
    producers: dict[int, list[BatchMetadata]] = {}
    transactions: SavedTransactions | None = None

    def load_producers(self) -> ProducerState:
        batches = {key: list(history) for key, history in self.producers.items()}
        return ProducerState(batches, self.transactions)


def load(files: Disk | FileReader, directory: str, names: list[str]) -> LogStartSnapshot:
    if NAME not in names:
        return LogStartSnapshot()
    reader = files if isinstance(files, FileReader) else FileReader(files)
    if saved := checked_file.load(reader, f"{directory}/{NAME}", LogStartSnapshot):
        return saved
    # The file is torn, damaged, or was emptied on a full disk. Its existence still shows that the
    # earlier segments were removed on purpose, so the first segment gives the start.
    first = next(segment_bases(names, (".log", checkpoint.STATE)), 0)
    segment = Segment(reader.disk, directory, Position(0, first), reader)
    return LogStartSnapshot(checkpoint.stated_start(segment) or START)
