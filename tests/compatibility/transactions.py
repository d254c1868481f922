"""The transactions' part of the script for any one-node Kafka cluster."""

import uuid
from functools import partial
from operator import methodcaller

from kafka.protocol import consumer

from tests.compatibility.broker import date_ms, said
from tests.compatibility.transactor import (
    Transactor,
    listed,
    producers,
    read_committed,
    stable_commit,
    stable_offset,
)
from tests.kafka import wire
from tests.kafka.wire import batch
from tinylog_raft.testing.waiting import wait_for


def started(b, name, is_v2=False, timeout_ms=60_000):
    """A producer, and a new topic for it."""
    t = Transactor(b, f"{name}-{'v2' if is_v2 else 'v1'}", is_v2)
    assert t.init(timeout_ms) == "OK epoch 0"
    return t, b.create(f"of-{t.name}", 2, config={"retention.ms": "-1"})


def wait_for_group(b, group):
    wait_for(lambda: not b.coordinator(group).error_code, "a coordinator")
    wait_for(lambda: b.committed(group).startswith("OK"), "the coordinator to load")
    return group


def listing(b):
    yield "list no transactions", listed(b)
    (idle, _), (busy, topic) = started(b, "idle"), started(b, "busy")
    busy.write(topic)
    wait_for(lambda: busy.name in listed(b, duration_filter=1), "its first milliseconds")
    for version in range(3):
        yield f"list transactions in version {version}", listed(b, version)
    for what, filters in {
        "state": {"state_filters": ["Ongoing", "Dead", "Asleep"]},
        "an unknown state": {"state_filters": ["Asleep"]},
        "producer": {"producer_id_filters": [idle.id]},
        "a short duration": {"duration_filter": 0, "state_filters": ["Ongoing"]},
        "a long duration": {"duration_filter": 3_600_000, "state_filters": ["Ongoing"]},
        "pattern": {"transactional_id_pattern": "bu.*"},
        "a part of a name": {"transactional_id_pattern": "bu"},
        "an empty pattern": {"transactional_id_pattern": ""},
        "a bad pattern": {"transactional_id_pattern": "("},
    }.items():
        yield f"list transactions by {what}", listed(b, **filters)
    busy.commit()
    yield "list ended transactions by duration", listed(b, duration_filter=0)
    yield "describe an unknown transactional id", Transactor(b, "nobody").describe()
    yield "describe an empty transactional id", Transactor(b, "").describe()
    yield "the producers of a missing topic", producers(b, "missing")
    yield "the producers of a missing partition", producers(b, topic, 2)
    yield "the producers of a bad name", producers(b, "a/b")
    yield "the producers of an unused partition", producers(b, topic, 1)


def initialising(b):
    for version in range(6):
        yield f"init in version {version}", Transactor(b, "again").init(version=version)
    for timeout_ms in (0, -1, 900_000, 900_001):
        yield f"init with a timeout of {timeout_ms}", Transactor(b, "timed").init(timeout_ms)
    yield "init an empty id", Transactor(b, "").init()
    yield "init a long id", Transactor(b, "x" * 2000).init()
    t, _ = started(b, "bumped")
    before = t.but()
    yield "raise one's own epoch", t.init()
    yield "repeat that request", before.but().init()
    t.init()
    for version in (3, 4):
        yield f"init from an old epoch in version {version}", before.but().init(version=version)
    yield "init from another producer id", t.but(id=t.id + 1).init()
    yield "init with an id but no epoch", t.but(epoch=-1).init()
    yield "init an unknown id from a known producer", t.but(name="expired").init()


def life(b, is_v2):
    t, topic = started(b, "life", is_v2)
    yield "describe a new id", t.describe()
    yield "commit nothing", t.commit()
    yield "abort nothing", t.abort()
    b.produce(topic, batch(b"plain", timestamps=[date_ms()]))
    yield "write", t.write(topic)
    yield "write again", t.write(topic)
    repeating = t.but()
    repeating.sequences[topic, 0] -= 1
    yield "repeat a write", repeating.send(topic)
    yield "write to a second partition", t.write(topic, partition=1)
    b.produce(topic, batch(b"plain", timestamps=[date_ms()]))
    yield "describe an open transaction", t.describe()
    yield "its partition's producers", producers(b, topic)
    yield "read up to an open transaction", read_committed(b, topic)
    yield "read past the last stable offset", read_committed(b, topic, 3)
    yield "read it uncommitted", b.fetch(topic, 0)
    for what, time in {
        "end": -1,
        "newest record": -3,
        "offset for a time": date_ms() - 60_000,
    }.items():
        yield f"the stable {what}", stable_offset(b, topic, time)
    yield "write outside the open transaction", t.send(topic, is_transactional=False)
    before = t.but()
    yield "commit", t.commit()
    yield "repeat the commit", before.but().commit()
    yield "abort what is committed", before.but().abort()
    yield "write late", before.send(topic)
    yield "describe a committed transaction", t.describe()
    yield "the producers after it", producers(b, topic)
    yield "read a committed transaction", read_committed(b, topic)
    yield "write in the next transaction", t.write(topic)
    before = t.but()
    yield "abort", t.abort()
    yield "repeat the abort", before.but().abort()
    yield "commit what is aborted", before.but().commit()
    yield "describe an aborted transaction", t.describe()
    yield "read an aborted transaction", read_committed(b, topic, 5)
    yield "read only its marker", read_committed(b, topic, 6)
    yield "the stable end after it", stable_offset(b, topic)
    t.write(topic)
    yield "delete the records of an open transaction", b.trim(topic, -1)
    yield "the stable end after that", stable_offset(b, topic)
    yield "commit deleted records", t.commit()
    t.write(topic)
    b.delete(topic)
    yield "commit to a deleted topic", t.commit()


def mistakes(b, is_v2):
    t, topic = started(b, "mistaken", is_v2)
    yield "write to a missing partition", t.write(topic, partition=2)
    yield "write to a missing topic", t.write("missing")
    yield "write with no transactional id", t.but(name=None).send(topic)
    for what, other in {
        "an unknown id": t.but(name="nobody"),
        "an empty id": t.but(name=""),
        "another producer id": t.but(id=t.id + 1),
        "a future epoch": t.but(epoch=5),
    }.items():
        yield f"send with {what}", other.send(topic)
        yield f"send an offset with {what}", other.write_offset(wait_for_group(b, "g"), topic, 1)
        yield f"end with {what}", other.commit()
    skipping = t.but()
    skipping.sequences[topic, 0] = 3
    yield "begin at sequence 3", skipping.write(topic)
    t.abort()
    t.write(topic, partition=1)
    yield "write with acks=1", t.send(topic, partition=1, acks=1)
    t.abort()


def fencing(b, is_v2):
    old, topic = started(b, "fenced", is_v2)
    group = wait_for_group(b, old.name)
    old.write(topic)
    old.write_offset(group, topic, 1)
    new = Transactor(b, old.name, is_v2)
    yield "take over an open transaction", new.init()
    yield "the state of the id that was taken over", new.describe().split()[1]
    yield "read what was taken over", read_committed(b, topic)
    yield "the offset that was taken over", stable_commit(b, group, topic)
    yield "send when fenced", old.send(topic)
    yield "send elsewhere when fenced", old.send(topic, partition=1)
    yield "send an offset when fenced", old.send_offset(group, topic, 2)
    yield "commit when fenced", old.commit()
    yield "abort when fenced", old.abort()
    yield "init when fenced", old.init()
    new.write(topic)
    yield "raise one's own epoch in a transaction", new.init().split()[0]
    yield "write after that", new.write(topic)
    yield "commit after that", new.commit().split()[0]


def timing_out(b, is_v2):
    t, topic = started(b, "late", is_v2, timeout_ms=2000)
    t.write(topic)
    wait_for(lambda: "CompleteAbort" in t.describe(), "the timeout")
    yield "describe a transaction that timed out", t.describe()
    yield "read a transaction that timed out", read_committed(b, topic)
    yield "send after a timeout", t.send(topic)
    yield "write elsewhere after a timeout", t.write(topic, partition=1)
    yield "commit after a timeout", t.but().commit()
    yield "abort after a timeout", t.but().abort()
    yield "raise one's own epoch after a timeout", t.init()
    yield "go on after a timeout", said(0, t.write(topic), t.commit())


def offsets(b, is_v2):
    t, topic = started(b, "offsets", is_v2)
    group = wait_for_group(b, t.name)
    yield "send an offset", t.write_offset(group, topic, 5, note="mine")
    yield "a pending offset", b.committed(group, topic)
    yield "a pending offset that must be stable", stable_commit(b, group, topic)
    yield "describe a group with a pending offset", b.describe_group(group)
    yield "commit an offset", t.commit()
    yield "a committed offset", b.committed(group, topic)
    t.write_offset(group, topic, 6)
    t.abort()
    yield "an aborted offset", stable_commit(b, group, topic)
    t.write_offset(group, topic, 7)
    b.commit(group, topic, 8)
    t.commit()
    yield "a plain offset after a pending one", stable_commit(b, group, topic)
    yield "send an offset of a missing topic", t.write_offset(group, "missing", 1)
    yield "send an offset of a missing partition", t.write_offset(group, topic, 1, partitions=[2])
    yield "send an offset with a long note", t.write_offset(group, topic, 1, note="x" * 5000)
    t.write_offset(group, topic, 9)
    yield "delete a pending offset", b.delete_offset(group, topic)
    t.commit()
    yield "a deleted pending offset", stable_commit(b, group, topic)
    t.write_offset(group, topic, 10)
    yield "delete a group with a pending offset", b.delete_group(group)
    t.commit()
    yield "the offset of that group", stable_commit(b, group, topic)


def members(b):
    t, topic = started(b, "member", is_v2=True)
    group, topic_id = wait_for_group(b, t.name), b.id_of(topic)
    joined = b.join(group, group_instance_id="one")
    me, generation = joined.member_id, joined.generation_id
    own = {"member_id": me, "generation_id": generation}
    yield "send an offset before the assignment", t.send_offset(group, topic, 1, **own)
    b.as_member(consumer.SyncGroupRequest, 3, group, me, generation)
    for version, key in {5: topic, 6: topic_id}.items():
        for what, (name, member) in {
            "as a member": (group, own),
            "in another generation": (group, own | {"generation_id": generation + 1}),
            "as a stranger": (group, own | {"member_id": "stranger"}),
            "as a replaced member": (group, own | {"member_id": "x", "group_instance_id": "one"}),
            "without joining": (group, {}),
            "as a member of a missing group": ("nobody", own),
        }.items():
            answer = t.send_offset(name, key, version, version, **member)
            yield f"send an offset {what} in version {version}", answer
    modern = b.ask(
        wire.build_own(
            "ConsumerGroupHeartbeat",
            1,
            group_id=wait_for_group(b, "modern"),
            member_id="me",
            rebalance_timeout_ms=60_000,
            subscribed_topic_names=[topic],
            topic_partitions=[],
        )
    )
    for version, key in {5: topic, 6: topic_id}.items():
        for what, step in {"its own": 0, "a later": 1, "an earlier": -1}.items():
            member = {"member_id": "me", "generation_id": modern.member_epoch + step}
            answer = t.send_offset("modern", key, 1, version, **member)
            yield f"send an offset in {what} member epoch in version {version}", answer
    yield "send an offset by an unknown topic id", t.send_offset(group, uuid.UUID(int=7), 1, 6)
    yield "send an offset by id to a missing partition", t.send_offset(group, topic_id, 1, 6, [2])
    t.commit()
    yield "an offset that was sent by topic id", stable_commit(b, group, topic)


def older_versions(b):
    t, topic = started(b, "versions")
    group = wait_for_group(b, t.name)
    fenced = t.but()
    t.init()
    for version in (3, 10, 11):
        yield f"send without adding in version {version}", t.send(topic, version=version)
    yield "add a known and a missing partition", t.add(topic, (0, 2))
    yield "describe the id after that", t.describe()
    for version in range(4):
        answers = t.add(topic, version=version), fenced.add(topic, version=version)
        yield f"add a partition in version {version}", said(0, *answers)
    for version in range(5):
        yield (
            f"send an offset without adding in version {version}",
            t.send_offset(group, topic, 1, version),
        )
    for version in range(5):
        for what, ask in {
            "add offsets": methodcaller("add_offsets", group, version),
            "send an offset": methodcaller("send_offset", group, topic, 1, version),
            "end": methodcaller("commit", version),
        }.items():
            yield f"{what} in version {version}", said(0, ask(t), ask(fenced))
    t.add(topic)
    yield "commit a partition with no records", t.commit()
    yield "read that partition", read_committed(b, topic)


def in_both_protocols(part, b):
    for (case, older), (_, v2) in zip(list(part(b, False)), part(b, True), strict=True):
        older, v2 = older.replace("-v1", ""), v2.replace("-v2", "")
        yield case, older if older == v2 else f"{older}; with v2, {v2}"


PARTS = [
    *(listing, initialising, members, older_versions),
    *(partial(in_both_protocols, part) for part in (life, mistakes, fencing, timing_out, offsets)),
]
