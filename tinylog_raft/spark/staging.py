"""Writes exactly once. Tasks stage chunks, and the driver records a manifest and publishes them.

The first manifest for a write wins. A rerun may compute other rows, but it publishes those of the
first manifest.
"""

import asyncio
import math
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial

from tinylog_raft.client.admin import Settings
from tinylog_raft.errors import (
    AccessDeniedError,
    ConflictError,
    TopicExistsError,
    UnknownTopicError,
)
from tinylog_raft.spark import ledger, transactional
from tinylog_raft.spark.ledger import Chunk, Delivery, Entry, Manifest
from tinylog_raft.spark.link import Access, Link
from tinylog_raft.spark.options import PREFIX_HINT, Place
from tinylog_raft.spark.publishing import EPOCHS, STAGING, publish

Staged = Mapping[Place, Sequence[Chunk]]
TopicIds = dict[str, str]

PARTITIONS = 3
# The topic syncs every write, because a manifest must never name chunks that a power cut could
# lose.
_SETTINGS = {"retention": "7d", "fsync": "always", "max_batch_bytes": "16MiB"}


async def create_topics(link: Link) -> None:
    wanted = [(STAGING, PARTITIONS, _SETTINGS), (ledger.TOPIC, ledger.PARTITIONS, ledger.SETTINGS)]
    existing = await link.api.topic_names()
    for name, partitions, settings in wanted:
        topic = link.access.prefix + name
        try:
            if topic not in existing:
                await link.client.create_topic(topic, partitions, config=settings)
        except TopicExistsError:
            pass
        except AccessDeniedError:
            refusal = needs_admin(link.access, topic, partitions, settings)
            raise AccessDeniedError(f"{refusal}; {PREFIX_HINT}") from None


def needs_admin(access: Access, topic: str, partitions: int, config: Settings) -> AccessDeniedError:
    flags = "".join(f" -c {setting}={value}" for setting, value in config.items())
    return AccessDeniedError(
        f"the job needs a topic that {access.user!r} may not create; "
        f"have an admin run `tinylog topic create {topic} -p {partitions}{flags}`"
    )


async def commit_micro_batch(
    link: Link, topic: str | None, query_id: str, batch_id: int, staged: Staged
) -> None:
    def still_due(last: Manifest | None, _: TopicIds) -> tuple[Manifest, Staged] | None:
        if last and last.batch_id > batch_id:
            # Spark replays only its last micro-batch. This one may hold rows that no published
            # micro-batch had.
            raise ConflictError(
                f"the query is at micro-batch {batch_id}, but has published up to {last.batch_id}: "
                "its checkpoint is an old copy, or it runs twice; use the newest checkpoint"
            )
        return None if last and last.batch_id == batch_id else (Manifest(batch_id), staged)

    await _commit(link, Entry(link, query_key(topic, query_id)), still_due, ())


async def commit_write(
    link: Link, topic: str | None, write_id: str, topics: Collection[str], staged: Staged
) -> Counter[str]:
    """Publish a batch write once, and return how many rows this call added to each topic.

    `topic` is None if the rows name their own topics.
    """

    def still_due(last: Manifest | None, topic_ids: TopicIds) -> tuple[Manifest, Staged] | None:
        if last is None:
            return Manifest(topic_ids=topic_ids), staged
        # A recreated topic has none of the write, so it gets its rows again.
        anew = _recreated(last, topic_ids)
        again = {place: chunks for place, chunks in staged.items() if place[0] in anew}
        return (Manifest(topic_ids=last.topic_ids | anew), again) if anew else None

    return await _commit(link, Entry(link, write_key(topic, write_id)), still_due, topics)


def _recreated(manifest: Manifest, topic_ids: TopicIds) -> TopicIds:
    return {name: id for name, id in topic_ids.items() if manifest.topic_ids.get(name, id) != id}


async def _commit(
    link: Link,
    entry: Entry,
    still_due: Callable[[Manifest | None, TopicIds], tuple[Manifest, Staged] | None],
    topics: Collection[str],
) -> Counter[str]:
    from tinylog_raft.spark.lookups import Lookups

    async def look_up(names: Collection[str]) -> TopicIds:
        """Return the topics' ids. Like any write, this creates the missing topics."""
        while missing := {*names} - {*(ids := await asyncio.to_thread(lookups.topic_ids, names))}:
            for name in missing:
                await link.api.new_producer(name)
        return ids

    async def is_recreated(manifest: Manifest, topic: str) -> bool:
        return topic in manifest.topic_ids and bool(_recreated(manifest, await look_up([topic])))

    lookups = Lookups(link.access)
    await create_topics(link)
    ours, rows = None, Counter[str]()
    publisher = transactional.Publisher(link, entry)
    while True:
        last = await entry.read()
        # The ids are looked up after each read, because a rival's manifest may have newer ones.
        # A recreated topic gets the rows of this run, so it must not get the earlier ones too.
        if last and last.transaction:
            ids = await look_up({delivery.topic for delivery in last.deliveries})
            rows += await publisher.advance(last, ids, _recreated(last, ids))
        elif last and last.deliveries:
            rows += await publish(link, last, partial(is_recreated, last), is_resumed=last != ours)
            await entry.replace(last, Manifest(last.batch_id, last.topic_ids))
        elif due := still_due(last, await look_up(topics)):
            ours = await _manifest(link, *due)
            await entry.replace(last, ours)
        else:
            return rows


async def _manifest(link: Link, label: Manifest, staged: Staged) -> Manifest:
    floors = {}
    for topic in {topic for topic, _ in staged}:
        for partition in await link.api.partitions(topic):
            floors[topic, partition["partition"]] = partition["high_watermark"] or 0
    for topic, index in sorted(staged.keys() - floors.keys()):
        raise UnknownTopicError(f"{topic!r} no longer has a partition {index}; run the write again")
    deliveries = [Delivery(*at, floors[at], list(chunks)) for at, chunks in sorted(staged.items())]
    if not deliveries:
        return label
    new_producer = partial(link.api.new_producer, link.access.prefix + STAGING)
    if link.access.is_atomic and (await new_producer()).has_transactions:
        return Manifest(
            label.batch_id, label.topic_ids, [], deliveries, transactional.plan(deliveries)
        )
    longest = max(map(len, staged.values()))
    producers = [(await new_producer()).producer for _ in range(math.ceil(longest / EPOCHS))]
    return Manifest(label.batch_id, label.topic_ids, producers, deliveries)


def query_key(topic: str | None, query_id: str) -> str:
    return f"query/{topic or ''}/{query_id}"


def write_key(topic: str | None, write_id: str) -> str:
    return f"write/{topic or ''}/{write_id}"
