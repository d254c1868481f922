"""The files of an archive. Each is a Parquet file that holds a range of one partition.

The directory holds nothing else. A file is named after its first offset, and its footer has the
rest of its span. So a partition's last file can grow by one atomic rename, and two files never hold
the same record. Drafts are hidden from Parquet readers. Only the driver, which holds the
directory, renames them.
"""

import itertools
import re
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import pyarrow as pa
import pyarrow.parquet as pq

from tinylog_raft.errors import TinylogError
from tinylog_raft.spark.pipeline.storage import Place, entries
from tinylog_raft.util.files import sync

HEADERS = pa.list_(pa.struct([("key", pa.binary()), ("value", pa.binary())]))
SCHEMA = pa.schema(
    [
        ("key", pa.binary()),
        ("value", pa.binary()),
        ("topic", pa.string()),
        ("partition", pa.int32()),
        ("offset", pa.int64()),
        ("timestamp", pa.timestamp("ms", "UTC")),
        ("headers", HEADERS),
    ]
)

# An archive with columns has its exact files in this directory. Their names end in .exact there, so
# that a reader of **/*.parquet finds only the columns.
RECORDS = "_tinylog_records"
NAME = re.compile(r"([0-9]{5,})-([0-9]{20})\.parquet")
EXACT = ".exact"
_DRAFTS = ".draft-"
_FOOTER = b"tinylog"
_GROUP_BYTES = 16 << 20


class Span(msgspec.Struct, frozen=True):
    """The offsets that a file covers.

    It has each record of `start:end` that compaction had left.
    """

    topic: str
    topic_id: str
    partition: int
    start: int
    end: int
    # This is where the archive began in each partition. Each file repeats it, because a first run
    # may die before every partition has a file.
    origins: list[int]

    @property
    def name(self) -> str:
        return f"{self.partition:05}-{self.start:020}.parquet"


class Drafted(NamedTuple):
    path: Place
    span: Span
    new_rows: int


def records_in(directory: Place) -> Place:
    """Return the directory that has an archive's exact files."""
    hidden = directory / RECORDS
    return hidden if hidden.exists() and entries(hidden) else directory


def path_of(directory: Place, span: Span) -> Place:
    return directory / (span.name + _suffix(directory))


def _suffix(directory: Place) -> str:
    return EXACT if directory.name == RECORDS else ""


def draft_path(directory: Place) -> Place:
    return directory / f"{_DRAFTS}{uuid.uuid4().hex}"


def sync_draft(path: Place) -> None:
    """Sync a draft on the machine that wrote it, which may not be the one that renames it."""
    if isinstance(path, Path):
        sync(path)


def list_files(directory: Place) -> dict[int, list[Place]]:
    """List each partition's files, in the order of their offsets."""
    found = []
    for path in entries(directory):
        if name := NAME.fullmatch(path.name.removesuffix(_suffix(directory))):
            found.append((int(name[1]), path))
        elif not path.name.startswith((".", "_")) and path.name != "lost+found":
            raise TinylogError(
                f"{directory} holds {path.name!r}, which is no part of an archive; "
                "move that away, or name another directory"
            )
    by_partition = itertools.groupby(found, lambda entry: entry[0])
    return {index: [path for _, path in pairs] for index, pairs in by_partition}


def remove_drafts(directory: Place) -> None:
    for path in entries(directory):
        if path.name.startswith(_DRAFTS):
            path.unlink(missing_ok=True)


def span_of(path: Place) -> Span:
    with _opened(path) as file:
        footer = (file.metadata.metadata or {}).get(_FOOTER, b"")
    try:
        span = msgspec.json.decode(footer, type=Span)
    except msgspec.DecodeError:
        raise TinylogError(f"{path} was not written by `tinylog pipeline archive`") from None
    if span.name != path.name.removesuffix(EXACT):
        raise TinylogError(f"{path} has been renamed; its name was {span.name}")
    return span


def tables_in(path: Place) -> Iterator[Any]:
    with _opened(path) as file:
        for group in range(file.num_row_groups):
            yield file.read_row_group(group, use_threads=False).cast(SCHEMA)


class Draft:
    """An archive file that is being written, under a hidden name."""

    def __init__(self, directory: Place) -> None:
        self.path = draft_path(directory)
        self._file = self.path.open("xb")
        self._writer = pq.ParquetWriter(
            self._file, SCHEMA, compression="zstd", write_page_checksum=True, store_schema=False
        )
        self._waiting: list[Any] = []
        self._waiting_bytes = 0

    def add(self, table: Any, file_bytes: int) -> bool:
        """Add the table's rows, and return whether the file has reached `file_bytes`."""
        self._waiting.append(table)
        self._waiting_bytes += table.nbytes
        if self._waiting_bytes >= min(_GROUP_BYTES, file_bytes):
            self._flush()
        return bool(self._file.tell() >= file_bytes)

    def finish(self, span: Span) -> None:
        self._flush()
        self._writer.add_key_value_metadata({_FOOTER: msgspec.json.encode(span)})
        self._writer.close()
        self._file.close()
        sync_draft(self.path)

    def _flush(self) -> None:
        if self._waiting_bytes:
            self._writer.write_table(pa.concat_tables(self._waiting))
        self._waiting, self._waiting_bytes = [], 0


@contextmanager
def _opened(path: Place) -> Iterator[Any]:
    with path.open("rb") as stream:
        try:
            yield pq.ParquetFile(stream, page_checksum_verification=True)
        except (pa.ArrowException, OSError) as error:
            raise TinylogError(f"{path} is damaged ({error}); restore it from a copy") from None
