"""Takes a backup."""

import asyncio
import hashlib
import shutil
from contextlib import aclosing
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from tinylog_raft.backup import acls, files, offsets, spark_writes
from tinylog_raft.backup.files import Manifest, Position, Progress, SavedPartition, SavedTopic
from tinylog_raft.backup.remote import CALLS_AT_ONCE, Remote
from tinylog_raft.client.admin import AdminClient, Json
from tinylog_raft.client.api import Page
from tinylog_raft.errors import (
    OffsetOutOfRangeError,
    TinylogError,
    UnavailableError,
    UnknownTopicError,
)
from tinylog_raft.records.batch import Header
from tinylog_raft.records.markers import is_hidden
from tinylog_raft.records.runs import batches_in, select
from tinylog_raft.util.concurrency import gather_limited

_STABLE_POLL_S = 0.1


def save(admin: AdminClient, directory: Path, progress: Progress) -> Manifest:
    """Write a backup into an empty directory. If that fails, remove what was written."""
    cluster_id = admin.status()["cluster_id"]
    if cluster_id is None:
        raise UnavailableError("the cluster has not formed yet; see `tinylog status`")
    acls.save(admin)  # This fails at once if the user may not see everything.
    directory.mkdir(parents=True, exist_ok=True)
    if any(path.name != "lost+found" for path in directory.iterdir()):
        raise TinylogError(f"{directory} is not empty; give each backup a directory of its own")
    (directory / files.RECORDS).mkdir()  # If two backups start at once, the second fails here.

    async def run(created: str, positions: dict[str, list[Position]]) -> Manifest:
        async with aclosing(Remote(admin)) as remote:
            return await _Saving(remote, directory, progress).run(cluster_id, created, positions)

    try:
        created = datetime.now(UTC).isoformat(timespec="seconds")
        # Save the committed offsets first. A restored group may then read a record again, but it
        # skips none.
        return asyncio.run(run(created, offsets.save(admin)))
    except BaseException:
        for name in (files.CHECKSUMS, f"{files.CHECKSUMS}.new", files.MANIFEST):
            (directory / name).unlink(missing_ok=True)
        shutil.rmtree(directory / files.RECORDS, ignore_errors=True)
        raise


class _Saving:
    """One run of a backup. It saves each topic, and last the manifest."""

    def __init__(self, remote: Remote, directory: Path, progress: Progress) -> None:
        self._remote = remote
        self._directory = directory
        self._progress = progress
        self._checksums: dict[str, str] = {}
        self._bytes = 0

    async def run(
        self, cluster_id: str, created: str, positions: dict[str, list[Position]]
    ) -> Manifest:
        topics: list[SavedTopic] = []
        ledger_ends = spark_writes.ledger_ends(self._remote.admin)
        for listed in self._remote.admin.topics():
            try:
                topics.append(await self._topic(len(topics), listed["name"]))
            except UnknownTopicError:  # The topic was deleted meanwhile.
                for path in self._directory.glob(f"{files.RECORDS}/{len(topics)}-*"):
                    self._checksums.pop(f"{files.RECORDS}/{path.name}", None)
                    path.unlink()
        counts = {topic.name: len(topic.partitions) for topic in topics}
        groups = {
            group: kept
            for group, found in sorted(positions.items())
            if (kept := [at for at in found if at.partition < counts.get(at.topic, 0)])
        }
        saved_acls = acls.save(self._remote.admin)  # Last, so that each saved topic has its own.
        version = files.FORMAT_WITH_ACLS if saved_acls else files.FORMAT
        running = await spark_writes.running_since(self._remote, ledger_ends)
        manifest = Manifest(version, cluster_id, created, topics, groups, saved_acls, running)
        self._progress("Syncing")
        files.seal(self._directory, manifest, self._checksums)
        spark_writes.warn_of_running(manifest)
        return manifest

    async def _topic(self, number: int, name: str) -> SavedTopic:
        description = self._remote.admin.describe_topic(name)
        saved: dict[int, SavedPartition] = {}

        async def copy(partition: Json) -> None:
            index, start = partition["partition"], partition["log_start"] or 0
            if "last_stable" in partition:  # A node of an earlier release has no transactions.
                await self._wait_until_stable(name, index)
            while index not in saved:
                try:
                    saved[index] = await self._partition(number, name, index, start)
                except OffsetOutOfRangeError as error:
                    if error.log_start is None or error.log_start <= start:
                        raise
                    start = error.log_start  # Retention removed records before they were copied.

        await gather_limited(map(copy, description["partitions"]), CALLS_AT_ONCE)
        return SavedTopic(name, _own_settings(description), [saved[i] for i in sorted(saved)])

    async def _wait_until_stable(self, topic: str, index: int) -> None:
        """Wait for the transactions that are open now.

        Committed records may lie behind them, and the saved group offsets may depend on those.
        """
        fetch = self._remote.api.fetch
        end = (await fetch(topic, index, None, 1, uncommitted=True)).high_watermark
        while (await fetch(topic, index, None, 1)).high_watermark < end:
            self._progress(f"Waiting for an open transaction in {topic}-{index}")
            await asyncio.sleep(_STABLE_POLL_S)

    async def _partition(self, number: int, topic: str, index: int, start: int) -> SavedPartition:
        name, digest = files.records_name(number, index), hashlib.sha256()
        offset, end, records = start, None, 0
        with (self._directory / name).open("wb") as file:
            while end is None or offset < end:
                page, batches = await self._remote.read(topic, index, offset)
                held = 0
                for header, batch in batches:
                    file.write(batch)
                    digest.update(batch)
                    held += _records_from(header, batch, offset)
                    self._bytes += len(batch)
                # Compaction may have dropped a record in favour of a newer one that lies past
                # `end`. Move `end`, or that key would be missing from the backup.
                if end is None or held + _hidden_from(page, offset) < page.next_offset - offset:
                    end = page.high_watermark
                offset, records = page.next_offset, records + held
                self._progress(f"Copying {topic}: {self._bytes / 1e6:,.0f} MB so far")
            size = file.tell()
        self._checksums[name] = digest.hexdigest()
        return SavedPartition(start, offset, records, size)


def _hidden_from(page: Page, offset: int) -> int:
    """Count the offsets that markers and aborted records take. No later record replaces those."""
    headers = (header for header, _ in batches_in(page.batches) if is_hidden(header))
    return sum(header.end_offset - max(header.base_offset, offset) for header in headers)


def _records_from(header: Header, batch: bytes, offset: int) -> int:
    if offset <= header.base_offset:
        return header.record_count
    return select(memoryview(batch), offset, header.record_count)[1]


def _own_settings(description: Json) -> dict[str, Any]:
    """Return the topic's settings, without a `min_isr` that only follows from its replicas.

    Another cluster may give the topic a different number of replicas.
    """
    config = dict(description["config"])
    replicas = len(description["partitions"][0]["replicas"])
    if config["commit"] == "majority" or config["min_isr"] == min(2, replicas):
        del config["min_isr"]
    return config
