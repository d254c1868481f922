"""Restores a backup into a cluster.

It saves no progress: a rerun asks the cluster how far it got.
"""

import asyncio
import os
import time
from collections.abc import Callable, Iterator
from contextlib import aclosing
from pathlib import Path

from tinylog_raft.backup import files, offsets, spark_writes
from tinylog_raft.backup.comparing import Target, not_empty, restored_until
from tinylog_raft.backup.files import Manifest, Progress, SavedPartition, SavedTopic
from tinylog_raft.backup.remote import CALLS_AT_ONCE, Remote
from tinylog_raft.client.admin import AdminClient, Json
from tinylog_raft.errors import ConflictError, InvalidReplicasError
from tinylog_raft.util.concurrency import gather_limited

# A Trim takes a topic and an offset for some of its partitions, and deletes the records before
# those offsets.
Trim = Callable[[str, dict[int, int]], None]

# A topic has these settings until it is whole. No record may be cleaned away meanwhile, or refused
# by a limit that was lowered after the record was written.
_WHILE_RESTORING = {
    "cleanup": "delete",
    "retention": "forever",
    "retention_bytes": "forever",
    "max_batch_bytes": "64MiB",
}
_REQUEST_BYTES = 1 << 20
_CONFLICT_PAUSE_S = 0.2


def restore(admin: AdminClient, directory: Path, trim: Trim, progress: Progress) -> Manifest:
    admin.status()  # Report a wrong address now, because checking a large backup takes a long time.
    manifest = files.verify(directory, progress)

    async def run() -> None:
        async with aclosing(Remote(admin)) as remote:
            await _Restoring(remote, directory, manifest, trim, progress).run()

    asyncio.run(run())
    progress("Restoring groups")
    offsets.restore(admin, manifest.groups)
    spark_writes.warn_of_running(manifest)
    spark_writes.warn_of_new_topic_ids(manifest)
    return manifest


class _Restoring:
    """One run of a restore.

    It checks the whole cluster before it changes anything. Then it restores each topic from where
    an earlier run stopped.
    """

    def __init__(
        self, remote: Remote, directory: Path, manifest: Manifest, trim: Trim, progress: Progress
    ) -> None:
        self._remote = remote
        self._admin = remote.admin
        self._manifest = manifest
        self._trim = trim
        self._progress = progress
        self._targets = {
            topic.name: [
                Target(topic.name, index, saved, directory / files.records_name(number, index))
                for index, saved in enumerate(topic.partitions)
            ]
            for number, topic in enumerate(manifest.topics)
        }
        self._existing: dict[str, Json] = {}
        self._ends: dict[tuple[str, int], int] = {}
        self._bytes_left = sum(partition.bytes for partition in manifest.partitions())

    async def run(self) -> None:
        self._check_node_count()
        await self._check_groups_are_idle()
        for listed in self._admin.topics():
            await self._survey(listed["name"])
        if self._manifest.acls:  # They go first, so that no record is ever without its denials.
            self._admin.change_acls(add=self._manifest.acls)
        for topic in self._manifest.topics:
            await self._restore_topic(topic)

    def _check_node_count(self) -> None:
        nodes = self._admin.status()["nodes"]
        hosts = sum("logs" in node["roles"] and not node.get("leaving") for node in nodes)
        for topic in self._manifest.topics:
            counts = topic.config["replicas"], topic.config.get("min_isr")
            needed = max((count for count in counts if isinstance(count, int)), default=1)
            if needed > hosts:
                raise InvalidReplicasError(
                    f"the topic {topic.name!r} needs {needed} nodes, and the cluster has {hosts}; "
                    "add nodes first"
                )

    async def _check_groups_are_idle(self) -> None:
        for group in await self._remote.api.groups():
            if group["members"] and group["group"] in self._manifest.groups:
                raise ConflictError(f"the group {group['group']!r} has members; stop them first")

    async def _survey(self, name: str) -> None:
        """Note how far a topic is restored.

        Refuse it if it holds anything but a prefix of the backup.
        """
        self._progress(f"Looking at {name} in the cluster")
        description = self._admin.describe_topic(name)
        self._existing[name] = description["config"]
        targets = self._targets.get(name, [])

        async def look(index: int) -> None:
            if index < len(targets):
                target = targets[index]
            else:
                target = Target(name, index, SavedPartition(0, 0, 0, 0), Path(os.devnull))
            self._ends[name, index] = await restored_until(self._remote, target)

        await gather_limited(map(look, range(len(description["partitions"]))), CALLS_AT_ONCE)
        saved = next((topic for topic in self._manifest.topics if topic.name == name), None)
        if saved and not self._can_become(saved) and self._has_begun(name):
            raise not_empty(name)

    def _can_become(self, topic: SavedTopic) -> bool:
        config = self._existing[topic.name]
        fits: bool = config["partitions"] <= len(topic.partitions)
        return fits and topic.config["commit"] == config["commit"]

    def _has_begun(self, name: str) -> bool:
        return any(self._ends[name, index] for index in range(self._existing[name]["partitions"]))

    async def _restore_topic(self, topic: SavedTopic) -> None:
        name, targets = topic.name, self._targets[topic.name]
        if name in self._existing and not self._can_become(topic):
            self._admin.delete_topic(name)  # The topic is empty, as `log` is in a new cluster.
            del self._existing[name]
        if name in self._existing:
            self._admin.alter_topic(name, topic.config | _WHILE_RESTORING)
        else:
            self._admin.create_topic(name, config=topic.config | _WHILE_RESTORING)
        await gather_limited(map(self._restore_partition, targets), CALLS_AT_ONCE)
        if starts := {target.index: target.saved.start for target in targets if target.saved.start}:
            self._trim(name, starts)
        self._admin.alter_topic(name, topic.config)

    async def _restore_partition(self, target: Target) -> None:
        offset = self._ends.get((target.topic, target.index), 0)
        stuck_since = time.monotonic()
        while offset < target.saved.end:
            try:
                for body, end in _requests(target, offset):
                    reached = await self._remote.api.restore(target.topic, target.index, body, end)
                    if reached != end:
                        raise not_empty(target.topic)
                    offset, stuck_since = end, time.monotonic()
                    self._bytes_left -= len(body)
                    left = f"at most {self._bytes_left / 1e6:,.0f} MB to go"
                    self._progress(f"Restoring {target.topic}: {left}")
            except ConflictError:
                # A retried request conflicts with its own first attempt. Wait for that attempt to
                # commit, and continue after it.
                if time.monotonic() - stuck_since > self._admin.timeout_s:
                    raise
                await asyncio.sleep(_CONFLICT_PAUSE_S)
                offset = await restored_until(self._remote, target, offset)


def _requests(target: Target, offset: int) -> Iterator[tuple[bytes, int]]:
    """Yield the batches after `offset` in request-sized runs, each with the log end after it."""
    run, end = bytearray(), offset
    for header, batch in files.read_batches(target.path):
        if header.end_offset > offset:
            if run and len(run) + len(batch) > _REQUEST_BYTES:
                yield bytes(run), end
                run.clear()
            run += batch
            end = header.end_offset
    yield bytes(run), target.saved.end
