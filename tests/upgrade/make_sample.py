"""python -m tests.upgrade.make_sample NAME COMMIT

Takes nodes of that commit through every kind of stored state, and saves their directories with
what they must yield. The expected records are the ones that were sent, not ones read back.
"""

import json
import shutil
import sys
from collections import defaultdict

import confluent_kafka
from confluent_kafka.admin import AdminClient as KafkaAdmin
from kafka.record.default_records import DefaultRecordBatchBuilder

from tests.kafka.wire import Connection, init_producer_id
from tests.upgrade import making, sample
from tests.upgrade.making import CENTURY, MODES
from tinylog_raft import Client
from tinylog_raft.records.compression import COMPRESSIONS
from tinylog_raft.testing.damage import flip_bit
from tinylog_raft.testing.waiting import wait_for

HEADERS = [("trace", b"\x00\xff"), ("null", None), ("trace", b"")]


class Workload:
    def __init__(self, cluster, release, client):
        self.cluster, self.release, self.client = cluster, release, client
        self.records = defaultdict(list)
        self.producers = {}
        self.last_batches = {}
        self.time = 1_700_000_000_000

    def write(self, topic, pairs, partition=0, compression=0):
        """One batch, from the partition's idempotent producer."""
        place = f"{topic}/{partition}"
        if place not in self.producers:
            with Connection(self.cluster.leader(topic, partition).address) as kafka:
                self.producers[place] = [kafka.ask(init_producer_id()).producer_id, 0]
        producer, sequence = self.producers[place]
        self.producers[place][1] += len(pairs)
        builder = DefaultRecordBatchBuilder(2, compression, False, producer, 0, sequence, 1 << 20)
        sent = []
        for delta, (key, value) in enumerate(pairs):
            self.time += 1000
            headers = HEADERS[: (sequence + delta) % 4]
            builder.append(delta, self.time, key, value, headers)
            sent.append((self.time, key, value, [(n.encode(), v) for n, v in headers]))
        batch = bytes(builder.build())
        offset = sample.write(self.cluster, topic, partition, batch)
        self.records[place] += [sample.row(at, *sent) for at, sent in enumerate(sent, offset)]
        self.last_batches[place] = {"producer": producer, "offset": offset, "hex": batch.hex()}

    def write_in_both_modes(self):
        for topic in MODES:
            for compression, name in enumerate(COMPRESSIONS):
                # The builder compresses only what gets smaller by it.
                self.write(topic, [(b"key", f"{name} ".encode() * 30)], 0, compression)
            self.write(topic, [(None, b""), (b"", None), (b"\xfe", b"\x00\xff")], partition=1)

    def forget(self, topic, is_gone):
        place = f"{topic}/0"
        self.records[place] = [row for row in self.records[place] if not is_gone(row)]

    def create_only_copy(self, node, name, **config):
        """Placement evens out, so fillers push the topic round to this node."""
        for number in range(10):
            self.cluster.create_topic(name, replicas=1, **config)
            if self.cluster.leader(name) is node:
                return
            self.client.delete_topic(name)
            self.cluster.create_topic(f"empty-{name}-{number}", replicas=1)
        raise AssertionError(f"{node} is given no partition")

    def restart(self, node):
        self.release.start(node)
        self.cluster.wait_healthy()
        wait_for(self.are_leaders_preferred, "leaders to hand partitions back")

    def are_leaders_preferred(self):
        partitions = [p for t in MODES for p in self.client.describe_topic(t)["partitions"]]
        return all(p["leader"] == p["replicas"][0] for p in partitions)

    def dump(self, node, *options):
        return self.release.python("-m", "tinylog_cli", "dump", str(node.data_dir), *options)

    def run(self):
        for mode in MODES:
            self.cluster.create_topic(mode, 2, commit=mode, segment_bytes="1KiB")
        self.write_in_both_modes()
        self.compact()
        self.force_an_election()
        making.force_a_snapshot(self.client, self.cluster.nodes)
        self.change_topics()
        self.trim()
        self.mend_damage()
        self.give_up_damage()
        self.use_groups()
        self.fail_over()
        return self.end()

    def compact(self):
        config = {"segment_bytes": "1KiB", "segment_age": "200ms", "tombstone_retention": CENTURY}
        self.cluster.create_topic("compacted", cleanup="compact", **config)
        self.write("compacted", [(None, b"keyless"), (b"deleted", b"old")])
        for number in range(12):
            self.write("compacted", [(b"busy", b"%d" % number)])
        for compression in range(len(COMPRESSIONS)):
            pairs = [(b"busy", b"x" * 200), (b"only-%d" % compression, b"y" * 200)]
            self.write("compacted", pairs, 0, compression)
        self.write("compacted", [(b"deleted", None), (b"busy", b"newest")])
        newest = {key: offset for offset, _, key, *_ in self.records["compacted/0"]}
        self.forget("compacted", lambda row: newest[row[2]] != row[0])

        def is_compacted(node):
            stored = b"".join(path.read_bytes() for path in node.segments("compacted"))
            return stored.count(b"busy") == 1 and (
                len(self.dump(node, "compacted", "--records").splitlines()) == len(newest)
            )

        wait_for(lambda: all(map(is_compacted, self.cluster.nodes)), "compaction")

    def force_an_election(self):
        cluster = self.cluster
        cluster.create_topic("forced", replicas=2, min_isr=1, unclean_election=True)
        complete, [stale] = cluster.leader("forced"), cluster.followers("forced")
        self.write("forced", [(None, b"kept")])
        stale.stop()
        self.client.append("forced", b"lost")
        self.release.start(stale)
        stale.pause()  # Before it can copy anything.
        complete.kill()
        stale.resume()
        assert cluster.leader("forced") is stale
        self.write("forced", [(None, b"after the loss")])
        self.restart(complete)

    def change_topics(self):
        self.cluster.create_topic("deleted")
        self.client.append("deleted", b"gone")
        self.client.delete_topic("deleted")
        self.cluster.create_topic("reborn")
        self.client.append("reborn", b"gone")
        self.client.delete_topic("reborn")
        self.cluster.create_topic("reborn")
        self.write("reborn", [(None, b"second life")])
        self.cluster.create_topic("tuned", replicas=2, min_isr=1, fsync="always", replica_lag="7s")
        changes = {
            "partitions": 2,
            "unclean_election": True,
            "segment_bytes": "2MiB",
            "max_batch_bytes": "1MiB",
            "cleanup": "compact,delete",
            "retention": CENTURY,
            "retention_bytes": "1GiB",
            "tombstone_retention": "3d",
            "segment_age": "5h",
        }
        self.client.alter_topic("tuned", changes)
        self.write("tuned", [(b"a", b"in an added partition")], partition=1)

    def trim(self):
        """The idempotent producer's only batch goes, so `base` alone remembers it."""
        self.cluster.create_topic("trimmed", segment_bytes="1KiB")
        self.write("trimmed", [(None, b"gone" * 200)])
        for offset in range(1, 8):
            self.client.append("trimmed", b"t" * 300, timestamp=self.time + offset)
            row = sample.row(offset, self.time + offset, None, b"t" * 300, [])
            self.records["trimmed/0"].append(row)
        admin = KafkaAdmin({"bootstrap.servers": self.cluster.brokers})
        for done in admin.delete_records(
            [confluent_kafka.TopicPartition("trimmed", 0, 4)]
        ).values():
            done.result(60)
        self.forget("trimmed", lambda row: row[0] < 4)
        for node in self.cluster.nodes:
            wait_for(lambda n=node: int(n.segments("trimmed")[0].stem), "old segments to go")

    def mend_damage(self):
        leader = self.cluster.leader("reborn")
        [segment] = leader.segments("reborn")
        flipped = flip_bit(segment, segment.read_bytes().index(b"second life"), 0)
        with Connection(leader.address) as kafka:
            kafka.read("reborn")
        wait_for(flipped.is_mended, "the repair")
        self.cluster.wait_healthy()

    def give_up_damage(self):
        self.cluster.create_topic("damaged", replicas=1)
        for value in (b"first", b"second", b"third"):
            self.write("damaged", [(None, value)])
        node = self.cluster.leader("damaged")
        [segment] = node.segments("damaged")
        flip_bit(segment, segment.read_bytes().index(b"second"), 0)
        with Connection(node.address) as kafka:
            wait_for(lambda: kafka.read("damaged", 1).error_code == 2, "a refusal")
        node.admin.recover(
            "damaged", wait_for(lambda: node.admin.plan_recovery("damaged"), "a plan")
        )
        self.forget("damaged", lambda row: row[0] == 1)
        self.cluster.wait_healthy()

    def use_groups(self):
        self.client.commit_offsets("idle", "isr", {0: 1, 1: 1})
        self.client.commit_offsets("idle", "isr", {0: 3})
        self.client.commit_offsets("idle", "majority", {1: 2})
        self.client.commit_offsets("deleted", "isr", {0: 1})
        self.client.delete_group("deleted")
        consumer = confluent_kafka.Consumer(
            {
                "bootstrap.servers": self.cluster.brokers,
                "group.id": "stable",
                "group.instance.id": "static",  # So it stays a member when it closes.
                "session.timeout.ms": 1_800_000,
                "max.poll.interval.ms": 1_800_000,
                "enable.auto.commit": False,
            }
        )
        consumer.subscribe(["majority"])
        wait_for(lambda: consumer.poll(0.1) or consumer.assignment(), "an assignment")
        position = confluent_kafka.TopicPartition("majority", 0, 4, metadata="a note")
        consumer.commit(offsets=[position], asynchronous=False)
        consumer.close()

    def fail_over(self):
        for mode, end in zip(MODES, ("stop", "kill"), strict=True):
            node = self.cluster.leader(mode)
            getattr(node, end)()
            self.write_in_both_modes()
            self.restart(node)
            self.write_in_both_modes()
        silent, other, _ = self.cluster.nodes
        silent.pause()
        wait_for(lambda: self.is_marked_down(silent, other), "the pause to be noticed")
        silent.resume()
        self.cluster.wait_healthy()
        wait_for(self.are_leaders_preferred, "leaders to hand partitions back")

    def is_marked_down(self, node, observer):
        lines = [line for line in observer.log().splitlines() if f"at {node.address} is" in line]
        return lines and lines[-1].endswith("is down")

    def end(self):
        """The last node is killed, and falls behind. The others stop cleanly."""
        cluster, client = self.cluster, self.client
        *stopped, killed = cluster.nodes
        for name, fsync in (("unsynced", "never"), ("synced", "always")):
            self.create_only_copy(killed, name, fsync=fsync)
            self.write(name, [(None, b"only on the killed node")])
        topics = {t["name"]: client.describe_topic(t["name"]) for t in client.list_topics()}
        expected = {
            "cluster_id": client.status()["cluster_id"],
            "topics": {name: _lasting(topic) for name, topic in topics.items()},
            "groups": {
                name: {
                    "members": client.describe_group(name)["members"],
                    "offsets": sample.offsets_of(client, name),
                }
                for name in (group["group"] for group in client.list_groups())
            },
        }
        killed.kill()
        self.write_in_both_modes()
        expected["epoch_ends"] = {
            topic: [sample.end_of_epoch(cluster, topic, epoch) for epoch in range(1, current)]
            for topic in MODES
            for current in [cluster.partition(topic)["epoch"]]
        }
        for node in stopped:
            assert node.stop() == 0
        return expected | {
            "logs": {n.name: sample.logs_in(self.dump(n, "--json")) for n in cluster.nodes},
            "last_batches": self.last_batches,
            "records": self.records,
        }


def _lasting(topic):
    fields = ("replicas", "log_start", "possible_loss")
    partitions = [{name: partition[name] for name in fields} for partition in topic["partitions"]]
    return {"config": topic["config"], "partitions": partitions}


def _lines(value, depth):
    """JSON with a line for each record or log."""
    if depth == 0 or not value or not isinstance(value, dict | list):
        return json.dumps(value)
    if isinstance(value, list):
        return "[\n" + ",\n".join(map(json.dumps, value)) + "\n]"
    fields = (
        f"{json.dumps(name)}: {_lines(field, depth - 1 if isinstance(field, dict) else depth)}"
        for name, field in value.items()
    )
    return "{\n" + ",\n".join(fields) + "\n}"


def fill(cluster, release, out):
    with Client(cluster.brokers) as client:
        expected = Workload(cluster, release, client).run()
    for node in cluster.nodes:
        shutil.copytree(node.data_dir, out / node.name)
        shutil.copytree(node.runtime_dir, out / f"{node.name}.runtime")
    (sample.SAMPLES / f"{sys.argv[1]}.json").write_text(_lines(expected, 2) + "\n")


if __name__ == "__main__":
    making.make(__doc__, fill)
