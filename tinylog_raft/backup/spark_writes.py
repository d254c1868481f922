"""Finds the exactly-once writes of Spark that a backup may hold inconsistently.

A write commits its rows and its manifest together, but a backup copies them at different times.
"""

import logging
from collections.abc import Iterator, Mapping
from contextlib import suppress

import msgspec

from tinylog_raft.backup.files import Manifest
from tinylog_raft.backup.remote import Remote
from tinylog_raft.client.admin import AdminClient, Json
from tinylog_raft.client.api import ALL_RECORDS
from tinylog_raft.errors import UnknownTopicError
from tinylog_raft.records.runs import records_in
from tinylog_raft.spark import ledger

logger = logging.getLogger(__name__)


def ledger_ends(admin: AdminClient) -> dict[tuple[str, int], int]:
    """Return the last stable offset of each partition of each ledger."""
    return {
        (topic, each["partition"]): each.get("last_stable", each["high_watermark"]) or 0
        for topic, each in _ledger_partitions(admin)
    }


async def running_since(remote: Remote, ends: Mapping[tuple[str, int], int]) -> list[str]:
    """Name the writes whose manifests changed after `ends`, or that need no change to add rows."""
    is_running: dict[str, bool] = {}
    for topic, partition in _ledger_partitions(remote.admin):
        index, offset, end = partition["partition"], None, None
        with suppress(UnknownTopicError):
            while offset is None or end is None or offset < end:
                # The ledger's marker may come later than the target's, so read open transactions.
                page = await remote.api.fetch(
                    topic, index, offset, ALL_RECORDS, uncommitted="last_stable" in partition
                )
                for record in records_in(page.batches, page.offset, ALL_RECORDS):
                    name = f"{(record.key or b'').decode(errors='replace')} in {topic}"
                    is_new = record.offset >= ends.get((topic, index), 0)
                    is_running[name] = is_new or _publishes_without_transaction(record.value)
                offset, end = page.next_offset, end or page.high_watermark
    return sorted(filter(is_running.__getitem__, is_running))


def warn_of_running(manifest: Manifest) -> None:
    if manifest.running_writes:
        logger.warning(
            "These Spark writes ran during the backup, so it may hold their rows without their "
            "manifests, or the reverse. Check their topics before you run them again on a "
            "restored cluster: %s",
            ", ".join(map(repr, manifest.running_writes)),
        )


def warn_of_new_topic_ids(manifest: Manifest) -> None:
    if any(topic.name.endswith(ledger.TOPIC) for topic in manifest.topics):
        logger.warning(
            "Restored topics have new ids, so a Spark batch write that runs again with its "
            "writeId adds its rows again."
        )


def _ledger_partitions(admin: AdminClient) -> Iterator[tuple[str, Json]]:
    for name in (listed["name"] for listed in admin.topics()):
        if name.endswith(ledger.TOPIC):
            with suppress(UnknownTopicError):
                yield from ((name, each) for each in admin.describe_topic(name)["partitions"])


def _publishes_without_transaction(value: bytes | None) -> bool:
    try:
        return bool(msgspec.json.decode(value or b"", type=ledger.Manifest).producers)
    except msgspec.DecodeError:  # A record that is no manifest must not fail the backup.
        return False
