"""What protocol 3 stores, feature by feature.

To add a feature, write its class, list it in `FEATURES`, and make the sample again.
"""

import shutil
import subprocess
import sys

import confluent_kafka
import msgspec
import pytest

from tests.compatibility import operations
from tests.compatibility.broker import Broker
from tests.groups import clients
from tests.upgrade import making, sample
from tinylog_raft import Client
from tinylog_raft.client.admin import AdminClient
from tinylog_raft.errors import AccessDeniedError
from tinylog_raft.security.acls import Acl
from tinylog_raft.security.credentials import Credentials
from tinylog_raft.storage import checkpoint
from tinylog_raft.storage.clock import AgeClock, MachineTime
from tinylog_raft.storage.disk import LocalDisk
from tinylog_raft.storage.position import START
from tinylog_raft.storage.segment import Segment
from tinylog_raft.testing.cluster import Cluster
from tinylog_raft.testing.waiting import wait_for


class Feature:
    """`make` stores something in a running cluster, and may return facts about it, as JSON.

    `check` gets those facts, and a cluster that was started on the sample. Both may use the
    directory `files`, which is saved along with the nodes.
    """

    def __init__(self, cluster, files, stage=None):
        self.cluster, self.files, self.admin = cluster, files, cluster.admin
        self.stage = stage  # In `check`, it is "logged" or "snapshotted".

    def keep_alive(self, facts):
        """The maker calls it now and then, for what would otherwise time out."""

    def kafka(self):
        return Broker(self.cluster.nodes[0].address)

    def client(self):
        return Client(self.cluster.brokers, timeout=60)

    def values(self, topic):
        with self.client() as client:
            return [record.value for record in client.read(topic, partition=0)]


class Access(Feature):
    """A cluster with users always asks for a login, so these are on one node of their own."""

    ACL = Acl("bob", "topic", "lo", "describe", "prefixed", host="127.0.0.0/8")
    PASSWORD = "a sample's password"

    def make(self):
        add = [sys.executable, "-P", "-m", "tinylog_cli", "user", "add", "alice", "--role", "admin"]
        subprocess.run(
            [*add, "-f", "users.toml"], cwd=self.files, input=self.PASSWORD, text=True, check=True
        )
        with self.secured("made") as cluster:
            cluster.admin.add_user("bob", self.PASSWORD)
            cluster.admin.change_acls([self.ACL])
            cluster.create_topic("hidden")
            making.save(cluster, self.files / "logged-secured")
            cluster.start()
            cluster.wait_healthy()
            making.force_a_snapshot(cluster.admin, cluster.nodes)
            making.save(cluster, self.files / "snapshotted-secured")

    def check(self, _):
        cluster = self.secured("opened")
        shutil.copytree(self.files / f"{self.stage}-secured" / "node1", cluster.nodes[0].data_dir)
        with cluster:
            assert cluster.admin.acls() == [self.ACL]
            bob = AdminClient(cluster.addresses, credentials=self.login("bob"))
            assert [topic["name"] for topic in bob.topics()] == ["log"]
            with pytest.raises(AccessDeniedError):
                bob.delete_topic("log")

    def login(self, user):
        return Credentials(user=user, password=self.PASSWORD)

    def secured(self, name):
        settings = {"users_file": str(self.files / "users.toml")}
        directory = self.cluster.nodes[0].data_dir.with_name(name)
        return Cluster(directory, 1, settings, credentials=self.login("alice"))


class Settings(Feature):
    def make(self):
        with self.kafka() as kafka, self.client() as client:
            given = {"message.timestamp.type": "LogAppendTime", "preallocate": "TRUE"}
            assert kafka.try_create("stamped", 1, 3, given) == "OK"
            self.admin.alter_topic("stamped", {"min.compaction.lag.ms": "5000"})
            self.admin.alter_defaults({"fsync": "always", "initial_rebalance_delay": "7ms"})
            client.append("stamped", b"stamped", timestamp=10)
            return sample.rows_of(client, "stamped")

    def check(self, rows):
        with self.kafka() as kafka, self.client() as client:
            overrides = kafka.overrides("stamped").split()[1:]
            assert overrides == [
                "fsync=auto",  # It differs from the default that was set later.
                "message.timestamp.type=LogAppendTime",
                "min.compaction.lag.ms=5000",
                "preallocate=true",
            ], overrides
            assert sample.rows_of(client, "stamped") == rows
            assert rows[0][1] > 10
        assert self.admin.defaults()["initial_rebalance_delay"] == "7ms"
        assert self.admin.create_topic("new")["config"]["fsync"] == "always"


class DeletedEpochs(Feature):
    def make(self):
        for _ in range(3):
            self.cluster.create_topic("reborn")
            epoch = self.cluster.partition("reborn")["epoch"]
            self.admin.delete_topic("reborn")
        return epoch

    def check(self, epoch):
        self.cluster.create_topic("reborn")
        assert self.cluster.partition("reborn")["epoch"] > epoch >= 3


class Ages(Feature):
    """A node passes over a `clock` or a checkpoint that it cannot read, so `check` reads them."""

    TIMES = ("stored_at", "opened_at", "compacted_at")

    def make(self):
        config = {"segment_age": "200ms", "tombstone_retention": making.CENTURY}
        self.cluster.create_topic("compacted", cleanup="compact", **config)
        with self.client() as client:
            for key, value in (b"gone", b"old"), (b"gone", None), (b"kept", b"new"):
                client.append("compacted", value, key=key)
        for node in self.cluster.nodes:
            wait_for(
                lambda n=node: not any(b"old" in p.read_bytes() for p in n.segments("compacted")),
                "compaction",
            )

    def check(self, _):
        assert self.values("compacted") == [None, b"new"]
        node, disk = self.files / "logged" / "node1", LocalDisk()
        now_ms = _fields_in(node / "clock")["now_ms"]
        after_a_reboot = MachineTime("another boot", uptime_ms=0, date_ms=0)
        assert AgeClock(disk, str(node / "clock"), lambda: after_a_reboot, None).now_ms() == now_ms
        found = set()
        for path in node.glob("logs/*/*.state"):
            saved = checkpoint.load(
                Segment(disk, str(path.parent), START._replace(offset=int(path.stem)))
            )
            times = {name: at for name in self.TIMES if (at := _fields_in(path)[name])}
            assert {name: getattr(saved, name) for name in times} == times
            found.update(times)
        assert found == set(self.TIMES)


def _fields_in(path):
    return msgspec.msgpack.decode(path.read_bytes()[4:])


class Transactions(Feature):
    """One is committed, one aborted, and one left open. Each has a record and an offset."""

    def make(self):
        self.cluster.create_topic("ledger")
        producer = self.producer()
        consumer = confluent_kafka.Consumer(self.config({"group.id": "tellers"}))
        for offset, value in enumerate(["committed", "aborted", "open"], 1):
            producer.begin_transaction()
            producer.produce("ledger", value)
            position = confluent_kafka.TopicPartition("log", 0, offset)
            producer.send_offsets_to_transaction([position], consumer.consumer_group_metadata(), 60)
            assert producer.flush(60) == 0
            if value == "committed":
                producer.commit_transaction(60)
            elif value == "aborted":
                producer.abort_transaction(60)
        consumer.close()
        return self.described()["producer_id"]

    def check(self, producer_id):
        assert self.described()["producer_id"] == producer_id
        producer = self.producer()  # This aborts the open one, unless it has timed out.
        producer.begin_transaction()
        producer.produce("ledger", "new")
        producer.commit_transaction(60)
        wait_for(lambda: b"new" in self.values("ledger"), "the marker")
        assert self.values("ledger") == [b"committed", b"new"]
        assert clients.committed(self.cluster, "tellers") == {0: 1}

    def config(self, settings):
        return {"bootstrap.servers": self.cluster.brokers} | settings

    def producer(self):
        settings = {"transactional.id": "teller", "transaction.timeout.ms": 900_000}
        producer = confluent_kafka.Producer(self.config(settings))
        producer.init_transactions(60)
        return producer

    def described(self):
        return wait_for(lambda: self.admin.request("GET", "/v1/transactions/teller"), "its state")


class ConsumerGroups(Feature):
    """A has yet to give up two of its four partitions to B. B is static, and has stopped."""

    def make(self):
        self.cluster.create_topic("shared", 4)
        wishes = {"rebalance_timeout_ms": 3_600_000, "server_assignor": "range"}
        a = self.ask(clients.first_heartbeat("readers", "a", ["shared"], rack_id="r", **wishes))
        wishes |= {"instance_id": "b", "subscribed_topic_regex": "sha.*"}
        self.ask(clients.first_heartbeat("readers", "b", [], **wishes))
        self.keep_alive(a.member_epoch)
        return a.member_epoch

    def keep_alive(self, epoch):
        self.ask(clients.heartbeat("readers", "a", epoch))
        self.ask(clients.heartbeat("readers", "b", -2, instance_id="b"))

    def check(self, epoch):
        request = clients.describe_consumer_group("readers")
        [group] = self.ask(request, lambda response: response.groups[0].error_code).groups
        a, b = sorted(group.members, key=lambda member: member.member_id)
        assert (group.assignor_name, a.rack_id, a.member_epoch) == ("range", "r", epoch)
        assert (b.instance_id, b.subscribed_topic_regex, b.member_epoch) == ("b", "sha.*", -2)
        [kept] = a.assignment.topic_partitions
        assert (a.subscribed_topic_names, kept.partitions) == (["shared"], [0, 1])
        request = clients.first_heartbeat("readers", "c", ["shared"], instance_id="b")
        successor = self.ask(request)
        assert successor.assignment.topic_partitions == []
        owned = [{"topic_id": kept.topic_id, "partitions": kept.partitions}]
        self.ask(clients.heartbeat("readers", "a", epoch, topic_partitions=owned))
        request = clients.heartbeat("readers", "c", successor.member_epoch, instance_id="b")
        assert self.ask(request).assignment.topic_partitions[0].partitions == [2, 3]

    def ask(self, request, error_of=lambda response: response.error_code):
        response = clients.ask(self.cluster, "readers", request, error_of)
        assert not error_of(response), response
        return response


class ChosenReplicas(Feature):
    """The third node is stopped, so that a reassignment waits for it."""

    def make(self):
        with self.kafka() as kafka, self.client() as client:
            placed = operations.placed([2, 1])
            assert kafka.try_create("placed", -1, -1, assignments=placed) == "OK"
            assert kafka.grow("placed", 2, [{"broker_ids": [1, 2]}]) == "OK"
            client.append("placed", b"moved", partition=0)
            assert self.cluster.nodes[2].stop() == 0
            assert operations.reassign(kafka, "placed", [3, 2]) == "OK"

    def check(self, _):
        self.cluster.wait_settled()
        partitions = self.admin.describe_topic("placed")["partitions"]
        assert [p["replicas"] for p in partitions if p["pinned"]] == [[3, 2], [1, 2]]
        assert self.values("placed") == [b"moved"]


# They are made in this order, and checked in the opposite one.
FEATURES = [Access, Settings, DeletedEpochs, Ages, Transactions, ConsumerGroups, ChosenReplicas]
