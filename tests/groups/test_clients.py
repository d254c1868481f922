import pytest
from confluent_kafka import Consumer, KafkaException
from confluent_kafka.admin import AdminClient
from kafka import KafkaAdminClient, KafkaConsumer

from tests.groups.clients import committed, stable_members
from tinylog_raft.testing.waiting import wait_for

ALL_READ = dict.fromkeys(range(4), 10)


@pytest.fixture
def consumer(shared_cluster, group, topic):
    made = []

    def make(settings=None, **callbacks):
        usual = {
            "bootstrap.servers": shared_cluster.brokers,
            "group.id": group,
            "auto.offset.reset": "earliest",
            "heartbeat.interval.ms": 200,
        }
        made.append(Consumer(usual | (settings or {})))
        made[-1].subscribe([topic], **callbacks)
        return made[-1]

    yield make
    for each in made:
        each.close()


def share_out(consumers, sizes):
    def shares():
        for each in consumers:
            each.consume(100, 0)
        found = [{p.partition for p in each.assignment()} for each in consumers]
        return list(map(len, found)) == sizes and len(set().union(*found)) == 4 and found

    return wait_for(shares, f"shares of {sizes}")


def test_confluent_kafka_reads_commits_and_administers(shared_cluster, group, consumer):
    reader = consumer()
    values = sorted(int(message.value()) for message in reader.consume(40, 60))
    assert values == list(range(40))
    admin = AdminClient({"bootstrap.servers": shared_cluster.brokers})
    assert group in [listed.group_id for listed in admin.list_consumer_groups().result().valid]
    [member] = admin.describe_consumer_groups([group])[group].result().members
    assert len(member.assignment.topic_partitions) == 4
    with pytest.raises(KafkaException, match="NON_EMPTY_GROUP"):
        admin.delete_consumer_groups([group])[group].result()
    reader.close()
    assert committed(shared_cluster, group) == ALL_READ
    admin.delete_consumer_groups([group])[group].result()
    assert committed(shared_cluster, group) == {}


def test_a_cooperative_member_gives_up_only_what_moves(consumer):
    cooperative = {"partition.assignment.strategy": "cooperative-sticky"}
    revoked = []
    first = consumer(cooperative, on_revoke=lambda _, lost: revoked.extend(lost))
    share_out([first], [4])
    _, moved = share_out([first, consumer(cooperative)], [2, 2])
    assert sorted(p.partition for p in revoked) == sorted(moved)


def test_a_static_member_restarts_unnoticed(shared_cluster, group, consumer):
    revoked = []
    leader = consumer({"group.instance.id": "a"})
    share_out([leader], [4])
    other = consumer({"group.instance.id": "b"}, on_revoke=lambda _, lost: revoked.extend(lost))
    before = share_out([leader, other], [2, 2])
    leader.close()
    assert share_out([consumer({"group.instance.id": "a"}), other], [2, 2]) == before
    stable_members(shared_cluster, group, 2)
    assert revoked == []


def test_kafka_python_goes_on_where_kcat_stopped(shared_cluster, group, topic, kcat, tinylog):
    brokers = shared_cluster.brokers
    printed = kcat("-b", brokers, "-X", "auto.offset.reset=earliest", "-e", "-G", group, topic)
    assert sorted(map(int, printed.stdout.split())) == list(range(40))
    assert committed(shared_cluster, group) == ALL_READ

    tinylog("produce", topic, "-p", 2, "-b", brokers, input="new\n")
    reader = KafkaConsumer(
        topic, bootstrap_servers=brokers.split(","), group_id=group, auto_offset_reset="earliest"
    )
    assert next(reader).value == b"new"
    reader.close()
    assert committed(shared_cluster, group) == ALL_READ | {2: 11}
    admin = KafkaAdminClient(bootstrap_servers=brokers.split(","))
    assert group in str(admin.list_groups())
    admin.close()
