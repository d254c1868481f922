"""Requests for any one-node Kafka cluster. Each part yields (case, answer) pairs."""

import itertools
import struct
import uuid

import cramjam
from crc32c import crc32c
from kafka import errors
from kafka.protocol import admin, consumer, metadata

from tests.compatibility import operations, transactions
from tests.compatibility.broker import APPEND, BROKER, DELETE, SET, SUBTRACT, date_ms, said
from tests.kafka import wire
from tests.kafka.wire import batch, build
from tinylog_raft.metadata.kafka_settings import KAFKA_SETTINGS
from tinylog_raft.records.batch import HEADER_BYTES, read_header, seal
from tinylog_raft.testing.waiting import wait_for

OURS = ("commit", "fsync", "replica_lag")
LONG_MAX = str(2**63 - 1)
VALUES = {
    "cleanup.policy": ["delete,compact", "delete", "", "shred"],
    "compression.gzip.level": ["9", "0", "10"],
    "compression.lz4.level": ["17", "0"],
    "compression.type": ["zstd", "producer", "ZSTD"],
    "compression.zstd.level": ["-5", "23"],
    "delete.retention.ms": [LONG_MAX, "-1", "1000.0"],
    "errors.deadletterqueue.group.enable": ["true"],
    "file.delete.delay.ms": ["0", "-1"],
    "flush.messages": ["1", "1000", "0"],
    "flush.ms": ["0", "-1"],
    "follower.replication.throttled.replicas": ["*", "x"],
    "index.interval.bytes": ["100", str(2**31)],
    "leader.replication.throttled.replicas": ["0:1, 1:1", ""],
    "local.retention.bytes": ["5000", "-3"],
    "local.retention.ms": ["5000"],
    "max.compaction.lag.ms": ["5000", "0"],
    "max.decompressed.message.bytes": ["5000", "0"],
    "max.message.bytes": ["100", str(2**31 - 1), "-1"],
    "message.timestamp.after.max.ms": ["0", LONG_MAX, "-1"],
    "message.timestamp.before.max.ms": ["5000"],
    "message.timestamp.type": ["LogAppendTime", "CreateTime", "Never"],
    "min.cleanable.dirty.ratio": ["0.10", "1", "1.5"],
    "min.compaction.lag.ms": ["1000", "0", "-1"],
    "min.insync.replicas": ["1", "0"],
    "preallocate": ["TRUE", "yes"],
    "remote.copy.lag.bytes": ["0"],
    "remote.copy.lag.ms": ["-1"],
    "remote.log.copy.disable": ["true"],
    "remote.log.delete.on.disable": ["true"],
    "remote.storage.enable": ["false", "true"],
    "retention.bytes": ["-5", LONG_MAX, "1000.0"],
    "retention.ms": ["-1", "+5000", LONG_MAX, str(2**53 + 1), "86400000.0", "-2"],
    "segment.bytes": [str(2**31 - 1), "1024"],
    "segment.index.bytes": ["4096", "3"],
    "segment.jitter.ms": ["10"],
    "segment.ms": [LONG_MAX, "0"],
    "unclean.leader.election.enable": ["True", "false"],
}


def patched(data, at, layout, value):
    """The batch with one header field changed, and its checksum made right again."""
    changed = bytearray(data)
    struct.pack_into(layout, changed, at, value)
    struct.pack_into(">I", changed, 17, crc32c(changed[21:]))
    return bytes(changed)


def topics(b):
    yield "create a topic", b.try_create("made", 3)
    b.wait_for_partitions("made", 3)
    yield "look it up", b.look_up("made")
    yield "create it again", b.try_create("made")
    yield "create with the default counts", b.try_create("defaults", -1, -1)
    yield "create as a dry run", b.try_create("dry", dry_run=True)
    yield "look up a missing topic", b.look_up("dry")
    yield "create an existing topic as a dry run", b.try_create("made", dry_run=True)
    for what, name in {"an empty": "", "a bad": "a/b", "a long": "x" * 250, "a dot": "."}.items():
        yield f"create with {what} name", b.try_create(name)
    yield "look up a bad name", b.look_up("a/b", create=True)
    yield "create a name that starts with two underscores", b.try_create("__mine")
    b.create("a.b")
    yield "create a_b beside a.b", b.try_create("a_b")
    yield "create with no partitions", b.try_create("bad", 0)
    yield "create with no replicas", b.try_create("bad", 1, 0)
    yield "create with more replicas than nodes", b.try_create("bad", 1, 2)
    yield "create with an unknown setting", b.try_create("bad", config={"colour": "red"})
    yield "create with a bad value", b.try_create("bad", config={"retention.ms": "soon"})
    yield "create with a null value", b.try_create("null", config={"retention.ms": None})
    yield (
        "create with min.insync.replicas above the replicas",
        b.try_create("strict", config={"min.insync.replicas": "2"}),
    )
    placed = [{"partition_index": 0, "broker_ids": [1]}]
    yield "create with chosen replicas", b.try_create("placed", -1, -1, assignments=placed)
    twice = [{"name": "twice", "num_partitions": 1, "replication_factor": 1}] * 2
    response = b.ask(build(admin.CreateTopicsRequest, 4, topics=twice))
    yield "create one name twice in a request", said(response.topics[0].error_code)
    yield "add partitions as a dry run", b.grow("made", 9, dry_run=True)
    yield "add partitions", b.grow("made", 5)
    b.wait_for_partitions("made", 5)
    yield "look up the grown topic", b.look_up("made")
    yield "add no partitions", b.grow("made", 5)
    yield "take partitions away", b.grow("made", 2)
    yield "take partitions away as a dry run", b.grow("made", 2, dry_run=True)
    yield "add partitions to a missing topic", b.grow("missing", 2)
    yield "add partitions with chosen replicas", b.grow("made", 6, [{"broker_ids": [1]}])
    yield "delete a topic", b.delete("made")
    yield "delete it again", b.delete("made")
    b.look_up("asked-for", create=True)
    b.wait_for_partitions("asked-for", 1)
    yield "look up a topic that a look-up created", b.look_up("asked-for")


def settings(b):
    topic = b.create("settings", config={"retention.ms": "60000"})
    yield "describe a setting", b.describe(topic, "retention.ms")
    yield "describe an unknown setting", b.describe(topic, "colour")
    yield "describe a missing topic", b.describe("missing", "retention.ms")
    yield "describe a bad name", b.describe("a/b", "retention.ms")
    yield "list what was set", b.overrides(topic)
    plain = b.create("plain")
    types = sorted((c.name, c.config_type) for c in b.configs(plain).configs if c.name not in OURS)
    yield "the names and types of all settings", said(0, types)
    for name in KAFKA_SETTINGS:
        yield f"the default {name}", b.describe(plain, name)
    for name in ("auto.create.topics.enable", "num.partitions", "node.id"):
        yield f"the broker's {name}", b.describe("1", name, kind=BROKER)
    yield "describe the cluster's defaults", b.describe("", kind=BROKER)
    yield "describe a broker that is no number", b.describe("x", kind=BROKER)
    yield "set", b.alter(topic, (SET, "retention.bytes", "5000000"), (SET, "segment.ms", "70000"))
    yield "set as a dry run", b.alter(topic, (SET, "retention.ms", "1"), dry_run=True)
    yield "unset", b.alter(topic, (DELETE, "segment.ms", None))
    yield "append", b.alter(topic, (APPEND, "cleanup.policy", "compact"))
    yield "subtract", b.alter(topic, (SUBTRACT, "cleanup.policy", "delete"))
    yield "list what is set now", b.overrides(topic)
    yield "append to a number", b.alter(topic, (APPEND, "retention.ms", "1"))
    yield "set a bad value", b.alter(topic, (SET, "retention.ms", "soon"))
    yield "set a bad value as a dry run", b.alter(topic, (SET, "retention.ms", "x"), dry_run=True)
    yield "set null", b.alter(topic, (SET, "retention.ms", None))
    yield "set an unknown setting", b.alter(topic, (SET, "colour", "red"))
    yield "set one twice", b.alter(topic, (SET, "retention.ms", "1"), (SET, "retention.ms", "2"))
    yield "set on a missing topic", b.alter("missing", (SET, "retention.ms", "1"))
    yield "replace all settings", b.replace(topic, {"max.message.bytes": "4096"})
    yield "list what is left", b.overrides(topic)
    yield "set on a broker", b.alter("1", (SET, "num.io.threads", "9"), kind=BROKER, dry_run=True)


def every_setting(b):
    assert VALUES.keys() == KAFKA_SETTINGS.keys()
    for name, values in VALUES.items():
        for number, value in enumerate(values):
            topic = f"{name}-{number}"
            answer = b.try_create(topic, config={name: value})
            if answer == "OK":
                b.wait_for_partitions(topic, 1)
                answer = b.overrides(topic)
            yield f"create with {name}={value}", answer
    lags = {"min.compaction.lag.ms": "2", "max.compaction.lag.ms": "1"}
    yield "create with crossed compaction lags", b.try_create("crossed", config=lags)
    topic, name = b.create("throttled"), "leader.replication.throttled.replicas"
    for operation, value in [(APPEND, "0:1,0:2"), (APPEND, "0:2,0:3"), (SUBTRACT, "0:1")]:
        b.alter(topic, (operation, name, value))
    yield "append to and subtract from a hint", b.overrides(topic)
    b.alter(topic, (DELETE, name, None))
    yield "unset a hint", b.overrides(topic)


def cluster_defaults(b):
    def of(topic, name):
        [found] = b.configs(topic, [name]).configs
        return said(0, found.value, found.config_source)

    before = b.create("before-defaults")
    given = {"log.retention.ms": "5000000", "log.preallocate": "true"}
    changes = [(SET, name, value) for name, value in given.items()]
    yield "set defaults", b.alter("", *changes, kind=BROKER)
    yield "read the defaults", b.describe("", *given, kind=BROKER)
    yield "read a default from a broker", b.describe("1", "log.retention.ms", kind=BROKER)
    yield "set a bad default", b.alter("", (SET, "log.retention.ms", "soon"), kind=BROKER)
    topic = b.create("after-defaults")
    yield "a new topic's default", of(topic, "retention.ms")
    yield "a new topic's default hint", of(topic, "preallocate")
    yield "an older topic after a new default", of(before, "retention.ms")
    b.alter(topic, (SET, "retention.ms", "7"))
    b.alter(topic, (DELETE, "retention.ms", None))
    yield "unset to the cluster's default", of(topic, "retention.ms")
    yield "unset defaults", b.alter("", *[(DELETE, name, None) for name in given], kind=BROKER)
    yield "read the unset defaults", b.describe("", *given, kind=BROKER)


def compressed(codec, body):
    """A batch of two records, whose body is what the function makes of the plain one."""
    plain = batch(b"a" * 100, b"b")
    return bytes(seal(read_header(plain)._replace(attributes=codec), body(plain[HEADER_BYTES:])))


def lz4(data, linked=False):
    frame = cramjam.lz4.Compressor(level=0, content_checksum=False, block_linked=linked)
    frame.compress(data)
    return bytes(frame.finish())


def record_rules(b):
    topic = b.create("framed")
    for what, data in {
        "lz4": compressed(3, lz4),
        "lz4 with linked blocks": compressed(3, lambda body: lz4(body, linked=True)),
        "two lz4 frames": compressed(3, lambda body: lz4(body[:50]) + lz4(body[50:])),
        "a record attributes byte of 0x80": patched(batch(b"a"), HEADER_BYTES + 1, "B", 0x80),
    }.items():
        yield f"produce {what}", b.produce(topic, data)
    small = b.create("small", config={"max.decompressed.message.bytes": "106"})
    yield "produce a record that expands too far", b.produce(small, compressed(3, lz4))
    yield "produce that record uncompressed", b.produce(small, batch(b"a" * 100))
    enough = b.create("enough", config={"max.decompressed.message.bytes": "107"})
    yield "produce a record that just fits", b.produce(enough, compressed(3, lz4))

    now, hour = date_ms(), 3_600_000
    bounds = {f"message.timestamp.{side}.max.ms": str(hour) for side in ("before", "after")}
    topic = b.create("bounded", config=bounds)
    for what, times in {
        "within the bounds": [now - hour // 2, now + hour // 2],
        "with one too old": [now, now - 2 * hour, now],
        "with one too new": [now, now + 2 * hour, now],
        "of -1": [now, -1],
    }.items():
        data = batch(*[b"v"] * len(times), timestamps=times)
        yield f"produce timestamps {what}", b.produce(topic, data)
    topic = b.create("stamped", config=bounds | {"message.timestamp.type": "LogAppendTime"})
    sent_at = date_ms()
    written = b.write(topic, batch(b"a", b"b", timestamps=[10, 20]))
    stamp = written.log_append_time_ms
    yield "produce with LogAppendTime", said(written.error_code, sent_at <= stamp <= date_ms())
    [stored] = wire.batches_in(b.read(topic))
    retried = b.create("retried", config={"message.timestamp.type": "LogAppendTime"})
    first, again = (b.write(retried, batch(b"a", producer=(7, 0, 0))) for _ in range(2))
    yield "retry with LogAppendTime", said(again.error_code, again == first)
    yield (
        "read the append time",
        said(0, stored.timestamp_type, [r.timestamp - stamp for r in stored]),
    )
    for what, time in {
        "the append time": stamp,
        "a create time": 15,
        "the newest time": -3,
    }.items():
        found = b.find(topic, time, version=7)
        yield (
            f"the offset for {what}",
            said(found.error_code, found.offset, found.timestamp - stamp),
        )


def producing(b):
    topic = b.create("written", config={"max.message.bytes": "2048"})
    one = batch(b"a")
    yield "produce", b.produce(topic, batch(b"a", b"b"))
    yield "produce with acks=1", b.produce(topic, one, acks=1)
    yield "produce in version 3", b.produce(topic, one, version=3)
    yield "produce with acks=2", b.produce(topic, one, acks=2)
    yield "produce to a missing topic", b.produce("missing", one)
    yield "produce to a missing partition", b.produce(topic, one, partition=1)
    yield "produce too much", b.produce(topic, batch(bytes(3000)))
    yield "produce a bad checksum", b.produce(topic, one[:-2] + b"!\0")
    yield "produce no batch", b.produce(topic, b"")
    yield "produce half a batch", b.produce(topic, one[:-3])
    yield "produce two batches at once", b.produce(topic, one + one)
    yield "produce a wrong record count", b.produce(topic, patched(one, 57, ">i", 2))
    yield "produce a control batch", b.produce(topic, patched(one, 21, ">h", 0x20))
    yield "produce false gzip", b.produce(topic, patched(one, 21, ">h", 1))
    yield "the end after those refusals", b.offset_at(topic, -1)
    future = batch(b"a", timestamps=[1 << 50])
    yield "produce a timestamp far in the future", b.produce(b.create("future"), future)
    compacted = b.create("compacted", config={"cleanup.policy": "compact"})
    yield "produce no key to a compacted topic", b.produce(compacted, one)


def idempotence(b):
    topic = b.create("once", config={"retention.ms": "-1"})

    def new_producer():
        named = b.ask(wire.init_producer_id())
        return not named.error_code and named

    named = wait_for(new_producer, "a producer id")

    def send(epoch, sequence, producer=named.producer_id):
        return b.produce(topic, batch(b"a", producer=(producer, epoch, sequence)))

    yield "a new producer's epoch", said(0, named.producer_epoch)
    yield "its first batch", send(0, 0)
    yield "its second", send(0, 1)
    yield "its first again", send(0, 0)
    yield "a gap in its sequence", send(0, 5)
    for sequence in range(2, 8):
        send(0, sequence)
    yield "a repeat from before its last five", send(0, 0)
    yield "a new epoch that does not start at 0", send(1, 3)
    yield "a new epoch", send(1, 0)
    yield "the old epoch", send(0, 8)
    unknown = new_producer().producer_id
    yield "an unknown producer that does not start at 0", send(0, 4, unknown)
    yield "that producer's retry", send(0, 4, unknown)


def reading(b):
    topic = b.create("read", config={"retention.ms": "-1"})
    yield "fetch from an empty topic", b.fetch(topic, 0)
    for name, time in {"start": -2, "end": -1, "newest record": -3, "time 0": 0}.items():
        yield f"the {name} of an empty topic", b.offset_at(topic, time)
    for times in ([10, 30], [50, 20, 50], [40]):
        b.produce(topic, batch(*[b"v"] * len(times), timestamps=times))
    for offset in (0, 3, 6, 7, -1):
        yield f"fetch from offset {offset} of 6", b.fetch(topic, offset)
    yield "fetch with a limit of one byte", b.fetch(topic, 0, each=1)
    yield "fetch committed transactions only", b.fetch(topic, 0, isolation_level=1)
    yield "fetch in version 4", b.fetch(topic, 0, version=4)
    yield "fetch from a missing topic", b.fetch("missing", 0)
    yield "fetch from a missing partition", b.fetch(topic, 0, partitions=(1,))
    yield "fetch in a future epoch", b.fetch(topic, 0, epoch=99)
    opened = b.ask(wire.fetch(topic, session_id=0, session_epoch=0))
    yield (
        "open a fetch session",
        said(opened.error_code, "with" if opened.session_id else "without", "a session"),
    )
    for name, session, epoch in [
        ("go on with a fetch session", opened.session_id, 1),
        ("skip an epoch of a fetch session", opened.session_id, 5),
        ("fetch in an unknown session", opened.session_id ^ 1, 1),
    ]:
        answer = b.ask(wire.fetch(topic, 6, session_id=session, session_epoch=epoch))
        yield name, said(answer.error_code, len(answer.responses))
    yield "fetch by topic id", b.fetch(b.id_of(topic), 0, version=18)
    yield "fetch by an unknown topic id", b.fetch(uuid.UUID(int=7), 0, version=18)
    for time, version in itertools.product((-4, -5, -6, -7), (7, 11)):
        yield f"time {time} in version {version}", b.offset_at(topic, time, version=version)
    for time in (-3, -2, -1, 0, 20, 35, 50, 51):
        yield f"the offset for time {time}", b.offset_at(topic, time)
    yield "the newest record in version 6", b.offset_at(topic, -3, version=6)
    yield "an offset in a missing topic", b.offset_at("missing", -1)
    yield "an offset in a future epoch", b.offset_at(topic, -1, epoch=99)
    current = b.ask(wire.metadata(topic)).topics[0].partitions[0].leader_epoch
    for name, epoch in {"the current": current, "a future": 99}.items():
        [found] = b.ask(wire.epoch_end(topic, epoch)).topics[0].partitions
        yield f"the end of {name} epoch", said(found.error_code, found.end_offset)


def trimming(b):
    topic = b.create("trimmed", config={"retention.ms": "-1"})
    for times in ([10, 20], [30, 40, 50], [60]):
        b.produce(topic, batch(*[b"v"] * len(times), timestamps=times))
    yield "delete records", b.trim(topic, 3)
    yield "the start after that", b.offset_at(topic, -2)
    yield "the offset for a deleted time", b.offset_at(topic, 10)
    yield "fetch a deleted record", b.fetch(topic, 2)
    yield "fetch the first that is left", b.fetch(topic, 3)
    yield "delete fewer", b.trim(topic, 1)
    yield "delete past the end", b.trim(topic, 7)
    yield "delete to a negative offset", b.trim(topic, -2)
    yield "delete from a missing topic", b.trim("missing", 0)
    yield "delete from a missing partition", b.trim(topic, 0, partition=1)
    yield "delete all records", b.trim(topic, -1)
    yield "the offset for a time once all are deleted", b.offset_at(topic, 10)
    yield "produce after that", b.produce(topic, batch(b"v"))
    compacted = b.create("keyed", config={"cleanup.policy": "compact"})
    yield "delete records of a compacted topic", b.trim(compacted, 0)


def offsets(b):
    topic = b.create("consumed")
    wait_for(lambda: not b.coordinator("solo").error_code, "a coordinator")
    wait_for(lambda: b.committed("solo").startswith("OK"), "the coordinator to load")
    yield "the offset of a new group", b.committed("solo", topic)
    yield "commit without joining", b.commit("solo", topic, 5, note="mine")
    yield "read it back", b.committed("solo", topic)
    yield "commit a lower offset", b.commit("solo", topic, 2)
    yield "read all of a group's offsets", b.committed("solo")
    yield "commit to a missing topic", b.commit("solo", "missing", 1)
    yield "commit to a missing partition", b.commit("solo", topic, 1, partition=1)
    yield "commit a long note", b.commit("solo", topic, 1, note="x" * 5000)
    yield "the offset in a missing topic", b.committed("solo", "missing")
    topic_id, unknown_id = b.id_of(topic), uuid.UUID(int=7)
    yield "commit by topic id", b.commit("solo", topic_id, 3)
    yield "commit by id to a missing partition", b.commit("solo", topic_id, 1, partition=1)
    yield "commit by an unknown id", b.commit("solo", unknown_id, 1)
    yield "commit by an id of zeros", b.commit("solo", None, 1)
    yield "read an offset by topic id", b.committed_by_id("solo", topic_id)
    yield "read all offsets with topic ids", b.committed_by_id("solo", topic_id, only=False)
    yield "read an offset by an unknown id", b.committed_by_id("solo", unknown_id)
    yield "describe a group with only offsets", b.describe_group("solo")
    listed = b.ask(build(admin.ListGroupsRequest, 4, states_filter=["Empty"]))
    yield (
        "list groups",
        said(listed.error_code, [(g.group_id, g.group_state) for g in listed.groups]),
    )
    yield "delete an offset", b.delete_offset("solo", topic)
    yield "read the deleted offset", b.committed("solo", topic)
    yield "delete an offset of a missing group", b.delete_offset("nobody", topic)
    b.commit("solo", topic, 1)
    yield "delete a group", b.delete_group("solo")
    yield "read the deleted group's offsets", b.committed("solo")
    yield "delete a missing group", b.delete_group("nobody")
    yield "describe a missing group", b.describe_group("nobody")


def membership(b):
    topic = b.create("shared")
    wait_for(lambda: not b.coordinator("team").error_code, "a coordinator")
    wait_for(lambda: b.committed("team").startswith("OK"), "the coordinator to load")
    yield "join with no group name", said(b.join("").error_code)
    yield "join with a 1 ms session", said(b.join("team", session_ms=1).error_code)
    yield "join with a 1 day session", said(b.join("team", session_ms=86_400_000).error_code)
    yield "join with no protocol", said(b.join("team", protocols=[]).error_code)
    yield "join with a made-up member id", said(b.join("team", "stranger").error_code)
    first = b.join("team")
    yield "join", said(first.error_code)
    joined = b.join("team", first.member_id) if first.error_code else first
    me, generation = joined.member_id, joined.generation_id
    members = [bytes(member.metadata) for member in joined.members]
    yield (
        "join with the id given",
        said(joined.error_code, generation, joined.leader == me, members),
    )
    yield "commit before the assignment", b.commit("team", topic, 1, me, generation)
    shares = [{"member_id": me, "assignment": b"mine"}]
    for case, (kind, protocol) in {
        "sync with another protocol type": ("other", "range"),
        "sync with another protocol": ("test", "other"),
        "sync with no protocol": (None, None),
        "sync": ("test", "range"),
    }.items():
        fields = {"assignments": shares, "protocol_type": kind, "protocol_name": protocol}
        synced = b.as_member(consumer.SyncGroupRequest, 5, "team", me, generation, **fields)
        told = synced.protocol_type, synced.protocol_name
        yield case, said(synced.error_code, told, bytes(synced.assignment))
    yield "describe a stable group", b.describe_group("team")
    yield "heartbeat", b.heartbeat("team", me, generation)
    yield "heartbeat in another generation", b.heartbeat("team", me, generation + 1)
    yield "heartbeat as a stranger", b.heartbeat("team", "stranger", generation)
    yield "heartbeat in a missing group", b.heartbeat("nobody", me, generation)
    yield "commit as a member", b.commit("team", topic, 1, me, generation)
    yield "commit in another generation", b.commit("team", topic, 2, me, generation + 1)
    yield "commit as a stranger", b.commit("team", topic, 2, "stranger", generation)
    yield "commit to a live group without joining", b.commit("team", topic, 2)
    yield (
        "join with another protocol",
        said(b.join("team", protocol="other", group_instance_id="x").error_code),
    )
    yield "delete a live group", b.delete_group("team")
    yield "leave as a stranger", b.leave("team", "stranger")
    yield "leave", b.leave("team", me)
    yield "describe the group that is left", b.describe_group("team")
    yield "its offsets", b.committed("team")
    old = b.join("static", group_instance_id="one")
    b.as_member(consumer.SyncGroupRequest, 3, "static", old.member_id, old.generation_id)
    new = b.join("static", group_instance_id="one")
    yield "a static member returns", said(new.error_code, new.generation_id - old.generation_id)
    yield (
        "its old self is fenced",
        b.heartbeat("static", old.member_id, old.generation_id, group_instance_id="one"),
    )


def the_rest(b):
    cluster = b.ask(build(admin.DescribeClusterRequest, 1))
    nodes = [broker.broker_id for broker in cluster.brokers]
    yield "describe the cluster", said(cluster.error_code, cluster.controller_id, nodes)
    yield (
        "describe its controllers",
        said(b.ask(build(admin.DescribeClusterRequest, 1, endpoint_type=2)).error_code),
    )
    wait_for(lambda: not b.coordinator("any").error_code, "a coordinator")
    everything = b.ask(build(metadata.MetadataRequest, 12, topics=None)).topics
    internal = [topic.name for topic in everything if topic.is_internal]
    yield "count internal topics", said(0, len(internal))
    yield "produce to an internal topic", b.produce(internal[0], batch(b"a"))
    yield "delete an internal topic's records", b.trim(internal[0], 0)
    retention = (SET, "retention.ms", "1")
    yield "alter an internal topic", b.alter(internal[0], retention, dry_run=True)

    def final_answer():
        code = b.coordinator("transaction", key_type=1).error_code
        return code != errors.CoordinatorNotAvailableError.errno and said(code)

    yield "find a transaction coordinator", wait_for(final_answer, "a final answer")


PARTS = [
    *(topics, settings, every_setting, cluster_defaults, record_rules, producing, idempotence),
    *(reading, trimming, offsets, membership, the_rest),
    *operations.PARTS,
    *transactions.PARTS,
]
