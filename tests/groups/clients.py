"""Group requests over a bare connection, and confluent-kafka's consumers."""

from kafka.protocol.admin import DescribeGroupsRequest
from kafka.protocol.consumer import JoinGroupRequest, OffsetCommitRequest, OffsetFetchRequest
from kafka.protocol.metadata import FindCoordinatorRequest

from tests.kafka.wire import Connection, build, build_own, named
from tinylog_raft.testing.waiting import wait_for

LOOK_AGAIN = (14, 15, 16)


def commit(group, topic, offsets, *, version=7, **fields):
    partitions = [{"partition_index": p, "committed_offset": at} for p, at in offsets.items()]
    topics = [named(topic, "name") | {"partitions": partitions}]
    return build(OffsetCommitRequest, version, group_id=group, topics=topics, **fields)


def fetch_offsets(group):
    return build(OffsetFetchRequest, 7, group_id=group, topics=None)


def join(group, *, version=3, **fields):
    usual = {
        "session_timeout_ms": 60_000,
        "rebalance_timeout_ms": 60_000,
        "protocol_type": "test",
        "protocols": [{"name": "only", "metadata": b"subscription"}],
    }
    return build(JoinGroupRequest, version, group_id=group, **usual | fields)


def heartbeat(group, member_id, epoch, *, version=1, **fields):
    known = {"group_id": group, "member_id": member_id, "member_epoch": epoch}
    return build_own("ConsumerGroupHeartbeat", version, **known | fields)


def first_heartbeat(group, member_id, topics, **fields):
    usual = {"rebalance_timeout_ms": 60_000, "topic_partitions": []}
    return heartbeat(group, member_id, 0, subscribed_topic_names=topics, **usual | fields)


def describe_consumer_group(group, **fields):
    return build_own("ConsumerGroupDescribe", 1, group_ids=[group], **fields)


def commit_error(response):
    return response.topics[0].partitions[0].error_code


def coordinator(cluster, group):
    def found():
        for node in cluster.nodes:
            if node.responsive:
                try:
                    with Connection(node.address) as connection:
                        answer = connection.ask(build(FindCoordinatorRequest, 2, key=group))
                except (ConnectionError, AssertionError):  # It is still starting.
                    continue
                address = f"{answer.host}:{answer.port}"
                return next((n for n in cluster.nodes if n.address == address and n.responsive), 0)
        return None

    return wait_for(found, f"a coordinator of {group}")


def ask(cluster, group, request, error_of=lambda response: response.error_code):
    def answered():
        with Connection(coordinator(cluster, group).address) as connection:
            response = connection.ask(request)
        return error_of(response) not in LOOK_AGAIN and [response]

    return wait_for(answered, f"an answer about {group}")[0]


def committed(cluster, group):
    """By partition, for a group that reads one topic."""
    response = ask(cluster, group, fetch_offsets(group))
    assert response.error_code == 0
    return {p.partition_index: p.committed_offset for t in response.topics for p in t.partitions}


def describe(cluster, group):
    request = build(DescribeGroupsRequest, 4, groups=[group])
    return ask(cluster, group, request, lambda response: response.groups[0].error_code).groups[0]


def stable_members(cluster, group, count):
    def found():
        described = describe(cluster, group)
        ids = sorted(member.member_id for member in described.members)
        return described.group_state == "Stable" and len(ids) == count and ids

    return wait_for(found, f"{count} stable members of {group}")
