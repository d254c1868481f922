"""A leader loses its peers while clients still reach it. The clients have default settings.

Such clients refresh their metadata by themselves only every five minutes, so each of these tests
would time out if the old leader kept them.
"""

import json
import threading
from contextlib import ExitStack, closing
from urllib.error import HTTPError
from urllib.request import urlopen

import pytest
from confluent_kafka import Consumer, Producer

from tests.cluster.clients import settled_leader
from tests.compatibility.conftest import java, kafka_jars  # noqa: F401
from tests.kafka.test_fetch import start_polling
from tests.kafka.test_fetch_sessions import Session, news_in
from tests.kafka.wire import FOREVER_MS, Connection, batch
from tinylog_raft import Client
from tinylog_raft.records.partitioning import partition_for_key
from tinylog_raft.supervisor.ports import HOST, reserve_ports
from tinylog_raft.testing.cluster import Cluster
from tinylog_raft.testing.proxy import Proxy
from tinylog_raft.testing.waiting import wait_for

CUTS = {
    "both ways": lambda node, others, _: [x for o in others for x in ((node, o), (o, node))],
    "outward": lambda node, others, _: [(node, other) for other in others],
    "inward": lambda node, others, _: [(other, node) for other in others],
    "from the controller": lambda node, _, controller: [(node, controller), (controller, node)],
}
QUICK = {"both ways", "from the controller"}
each_cut = pytest.mark.parametrize(
    "cut", [name if name in QUICK else pytest.param(name, marks=pytest.mark.long) for name in CUTS]
)


class Cuttable:
    """Three nodes behind a proxy. The leader of `topic` is not the controller."""

    def __init__(self, cluster, proxy):
        self.cluster, self._proxy = cluster, proxy
        for number in range(3):
            self.topic = f"topic{number}"
            cluster.create_topic(self.topic)
            self.leader = settled_leader(cluster, self.topic)
            if self.leader is not cluster.controller():
                break
        self.others = [node for node in cluster.nodes if node is not self.leader]

    def cut(self, name):
        old, others = self.leader_id(), [node.address for node in self.others]
        self._proxy.cut(CUTS[name](self.leader.address, others, self.cluster.controller().address))
        wait_for(lambda: self.leader_id() not in (old, None), "a new leader")

    def leader_id(self):
        return self.others[0].admin.describe_topic(self.topic)["partitions"][0]["leader"]

    def wait_until_seen_by(self, node):
        named = f"{self.leader.address} is running, but cannot reach the controller"
        wait_for(lambda: named in str(node.admin.status()["problems"]), "status to name the cut")

    def group_of_the_leader(self):
        with Client(self.cluster.brokers) as client:
            client.commit_offsets("any", self.topic, {0: 0})
        leaders = [self.cluster.leader("__groups", index) for index in range(6)]
        names = (f"group{number}" for number in range(1000))
        return next(n for n in names if leaders[partition_for_key(n.encode(), 6)] is self.leader)


@pytest.fixture
def cuttable(tmp_path):
    with ExitStack() as stack:
        addresses = [f"{HOST}:{port}" for port in stack.enter_context(reserve_ports(3))]
        cluster = stack.enter_context(closing(Cluster(tmp_path, advertise=addresses)))
        proxy = stack.enter_context(Proxy({node.address: node.listen for node in cluster.nodes}))
        cluster.start()
        cluster.wait_healthy()
        yield Cuttable(cluster, proxy)
        cluster.check_no_node_exited()
        assert "Traceback" not in cluster.logs(10_000)


@each_cut
@pytest.mark.parametrize(
    "idempotence", [True, pytest.param(False, marks=pytest.mark.long)], ids=["idempotent", "plain"]
)
def test_librdkafka_writes_reads_and_commits_again(cuttable, cut, idempotence):
    topic, group = cuttable.topic, cuttable.group_of_the_leader()
    config = {"bootstrap.servers": cuttable.leader.address, "log_level": 0}
    producer = Producer(config | {"enable.idempotence": idempotence})
    consumer = Consumer(config | {"group.id": group, "auto.offset.reset": "earliest"})
    consumer.subscribe([topic])

    def round_trip(value):
        outcomes = []
        producer.produce(topic, value, on_delivery=lambda error, _: outcomes.append(error))
        assert (producer.flush(60), outcomes) == (0, [None])
        wait_for(lambda: (found := consumer.poll(0.05)) and found.value() == value, "the record")
        [committed] = consumer.commit(asynchronous=False)
        return committed.offset

    with closing(consumer):
        assert round_trip(b"before") == 1
        cuttable.cut(cut)
        assert round_trip(b"after") == 2
    with Client(cuttable.others[0].address) as client:
        assert client.committed_offsets(group, topic) == {0: 2}


@pytest.mark.long
@each_cut
def test_java_writes_again(cuttable, cut, java):  # noqa: F811
    options = "--topic", cuttable.topic, "--bootstrap-server", cuttable.leader.address
    producer = java.start(
        *java.options, "org.apache.kafka.tools.VerifiableProducer", *options, "--throughput", 20
    )
    events = []
    threading.Thread(target=lambda: events.extend(map(json.loads, producer.stdout))).start()

    def acknowledged():
        return sum(event["name"] == "producer_send_success" for event in events)

    wait_for(acknowledged, "a first write", 90)
    cuttable.cut(cut)
    before = acknowledged()
    wait_for(lambda: acknowledged() > before + 20, "writes to the new leader")


def test_a_node_that_is_cut_from_the_controller_passes_on_the_new_leader(cuttable):
    cuttable.cut("from the controller")
    cuttable.wait_until_seen_by(cuttable.leader)
    with Client(cuttable.leader.listen, timeout=60) as client:
        assert client.append(cuttable.topic, b"forwarded").offset == 0
    controller = cuttable.cluster.controller()
    [bystander] = [node for node in cuttable.others if node is not controller]
    cuttable.wait_until_seen_by(bystander)


@pytest.mark.long
def test_an_idle_fetch_session_is_sent_elsewhere(cuttable):
    with Connection(cuttable.leader.listen) as kafka:
        session = Session(kafka, cuttable.topic, 18, [0])
        start_polling(kafka, poll := session.request(max_wait_ms=FOREVER_MS))
        cuttable.cut("both ways")
        assert news_in(kafka.receive(poll)) == {0: 6}
        assert kafka.read_frame() is None


def test_a_node_that_is_cut_off_still_serves_what_is_committed(cuttable, kcat):
    leader, topic = cuttable.leader, cuttable.topic
    with Client(leader.listen) as client:
        client.append(topic, b"committed")
    cuttable.cut("both ways")
    cuttable.wait_until_seen_by(leader)
    for node in cuttable.others:
        node.pause()
    assert kcat("-C", "-b", leader.address, "-t", topic, "-c", 1).stdout == "committed\n"
    with Connection(leader.listen) as kafka:
        assert kafka.find(topic, -1).error_code == 6  # A new leader may have more.
    with pytest.raises(HTTPError, match="503"):
        urlopen(f"http://{leader.listen}/v1/topics/{topic}/partitions/0/records")
    with Connection(leader.listen) as kafka:
        refusal = kafka.write(topic, batch(b"refused"))
    assert (refusal.error_code, "cut off" in refusal.error_message) == (6, True)
