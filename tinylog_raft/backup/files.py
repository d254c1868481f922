"""Reads and writes a backup's directory, which docs/backup.md describes.

The checksums are written last, once all else is synced, so they also mark the backup complete.
"""

import hashlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Annotated

import msgspec

from tinylog_raft.errors import TinylogError
from tinylog_raft.records.batch import HEADER_BYTES, Header, read_header
from tinylog_raft.security.acls import Acl
from tinylog_raft.util.files import put_in_place, sync

FORMAT = 1
FORMAT_WITH_ACLS = 2  # A release that would restore the records without their ACLs refuses it.
MANIFEST = "manifest.json"
CHECKSUMS = "SHA256SUMS"
RECORDS = "records"

Progress = Callable[[str], None]
Batch = tuple[Header, bytes]

_Count = Annotated[int, msgspec.Meta(ge=0)]


class SavedPartition(msgspec.Struct, frozen=True):
    start: _Count
    end: _Count
    records: _Count
    bytes: _Count


class SavedTopic(msgspec.Struct, frozen=True):
    name: str
    config: dict[str, str | int | float | bool]
    partitions: list[SavedPartition]


class Position(msgspec.Struct, frozen=True, omit_defaults=True):
    topic: str
    partition: _Count
    offset: int  # A client may commit a negative one, which means that there is none.
    metadata: str = ""


class Manifest(msgspec.Struct, frozen=True, omit_defaults=True):
    format: int
    cluster_id: str
    created: str
    topics: list[SavedTopic]
    groups: dict[str, list[Position]]
    acls: list[Acl] = []
    running_writes: list[str] = []  # These Spark writes ran during the backup.

    def partitions(self) -> list[SavedPartition]:
        return [partition for topic in self.topics for partition in topic.partitions]


class _AnyFormat(msgspec.Struct):
    format: int


def records_name(topic_number: int, partition: int) -> str:
    """Name a partition's file by the topic's number.

    Two topics' names may differ only in case, and some file systems ignore case.
    """
    return f"{RECORDS}/{topic_number}-{partition}.batches"


def seal(directory: Path, manifest: Manifest, checksums: dict[str, str]) -> None:
    text = msgspec.json.format(msgspec.json.encode(manifest)) + b"\n"
    (directory / MANIFEST).write_bytes(text)
    checksums = {MANIFEST: hashlib.sha256(text).hexdigest(), **checksums}
    draft = directory / f"{CHECKSUMS}.new"
    draft.write_text("".join(f"{digest}  {name}\n" for name, digest in checksums.items()))
    for name in (*checksums, RECORDS, draft.name, "."):
        sync(directory / name)
    put_in_place(draft, directory / CHECKSUMS)
    sync(directory.resolve().parent)


def verify(directory: Path, progress: Progress) -> Manifest:
    """Check every byte against the checksums, and return the manifest if the backup is whole."""
    if not any((directory / name).exists() for name in (MANIFEST, CHECKSUMS, RECORDS)):
        raise TinylogError(f"{directory} holds no backup; name one that `tinylog backup` wrote")
    try:
        manifest = _read_manifest(directory)
        listed = _read_checksums(directory)
        names = [MANIFEST] + [
            records_name(number, index)
            for number, topic in enumerate(manifest.topics)
            for index in range(len(topic.partitions))
        ]
        for done, name in enumerate(names):
            progress(f"Checking file {done + 1:,} of {len(names):,}")
            with (directory / name).open("rb") as file:
                if hashlib.file_digest(file, "sha256").hexdigest() != listed.get(name):
                    raise damaged(directory, f"{name} does not match {CHECKSUMS}")
    except FileNotFoundError as error:
        raise TinylogError(
            f"the backup is incomplete: there is no {error.filename}; use another, or copy it again"
        ) from None
    return manifest


def damaged(directory: Path, how: str) -> TinylogError:
    return TinylogError(f"the backup in {directory} is damaged: {how}; use another copy")


def _read_manifest(directory: Path) -> Manifest:
    text = (directory / MANIFEST).read_bytes()
    try:
        found = msgspec.json.decode(text, type=_AnyFormat).format
        if found not in (FORMAT, FORMAT_WITH_ACLS):
            raise TinylogError(
                f"{directory} has backup format {found}, and this tinylog reads up to format "
                f"{FORMAT_WITH_ACLS}; upgrade tinylog"
            )
        return msgspec.json.decode(text, type=Manifest)
    except (msgspec.DecodeError, ValueError, RecursionError) as error:
        raise damaged(directory, f"{MANIFEST}: {error}") from None


def _read_checksums(directory: Path) -> dict[str, str]:
    lines = (directory / CHECKSUMS).read_text("utf-8-sig", errors="replace").splitlines()
    return {name: digest for digest, _, name in (line.partition("  ") for line in lines)}


def read_batches(path: Path) -> Iterator[Batch]:
    with path.open("rb") as file:
        while head := file.read(HEADER_BYTES):
            header = read_header(head.ljust(HEADER_BYTES, b"\0"))
            batch = head + file.read(max(header.size - HEADER_BYTES, 0))
            if len(batch) != header.size or len(batch) < HEADER_BYTES:
                raise damaged(path.parent.parent, f"{path.name} ends inside a batch")
            yield header, batch
