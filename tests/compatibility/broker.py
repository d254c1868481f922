"""A connection that gives each answer as a line of text, to compare and to assert on.

An answer leaves out what may differ by right: ids, epochs, times and the wording of errors.
"""

import uuid
from time import time_ns

from kafka import errors
from kafka.protocol import admin, consumer, metadata

from tests.kafka import wire
from tests.kafka.wire import Connection, build, records_in
from tinylog_raft.testing.waiting import wait_for

TOPIC, BROKER = 2, 4
SET, DELETE, APPEND, SUBTRACT = range(4)
SOON_MS = 30_000


def date_ms():
    return time_ns() // 1_000_000


def said(code, *details):
    if code:
        return errors.for_code(code).message
    return " ".join(["OK", *map(str, details)])


class Broker(Connection):
    def try_create(self, name, partitions=1, replicas=1, config=None, **fields):
        configs = [{"name": name, "value": value} for name, value in (config or {}).items()]
        request = wire.create_topic(name, partitions, replicas, configs=configs, **fields)
        return said(self.ask(request).topics[0].error_code)

    def create(self, name, partitions=1, config=None):
        assert self.try_create(name, partitions, config=config) == "OK"
        self.wait_for_partitions(name, partitions)
        return name

    def wait_for_partitions(self, name, count):
        def led():
            return not any(self.find(name, -1, partition=p).error_code for p in range(count))

        wait_for(led, f"leaders for {name}")

    def delete(self, name):
        request = build(admin.DeleteTopicsRequest, 3, topic_names=[name], timeout_ms=SOON_MS)
        return said(self.ask(request).responses[0].error_code)

    def look_up(self, name, **options):
        [topic] = self.ask(wire.metadata(name, **options)).topics
        return said(topic.error_code, len(topic.partitions), "partitions")

    def produce(self, topic, data, **options):
        outcome = self.write(topic, data, **options)
        return said(outcome.error_code, outcome.base_offset)

    def fetch(self, topic, offset, **options):
        found = self.read(topic, offset, max_wait_ms=0, **options)
        if found.error_code:
            return said(found.error_code)
        ends = (found.log_start_offset, found.last_stable_offset, found.high_watermark)
        return said(0, ends, [offset for offset, _ in records_in(found)] if found.records else [])

    def offset_at(self, topic, timestamp, **options):
        found = self.find(topic, timestamp, **{"version": 7} | options)
        return said(found.error_code, found.offset, found.timestamp)

    def configs(self, name, keys=None, kind=TOPIC):
        resource = {"resource_type": kind, "resource_name": name, "configuration_keys": keys}
        return self.ask(build(admin.DescribeConfigsRequest, 3, resources=[resource])).results[0]

    def describe(self, name, *keys, kind=TOPIC):
        result = self.configs(name, list(keys), kind)
        return said(result.error_code, *sorted(c.value for c in result.configs))

    def overrides(self, name):
        return said(0, *sorted(f"{c.name}={c.value}" for c in self.own_configs(name)))

    def own_configs(self, name):
        return [config for config in self.configs(name).configs if config.config_source == 1]

    def alter(self, name, *changes, kind=TOPIC, dry_run=False):
        configs = [{"config_operation": op, "name": n, "value": v} for op, n, v in changes]
        resources = [{"resource_type": kind, "resource_name": name, "configs": configs}]
        kind = admin.IncrementalAlterConfigsRequest
        return self._altered(build(kind, 1, resources=resources, validate_only=dry_run))

    def replace(self, name, config):
        configs = [{"name": name, "value": value} for name, value in config.items()]
        resources = [{"resource_type": TOPIC, "resource_name": name, "configs": configs}]
        return self._altered(build(admin.AlterConfigsRequest, 2, resources=resources))

    def _altered(self, request):
        code = self.ask(request).responses[0].error_code
        self.catch_up()
        return said(code)

    def catch_up(self):
        """Kafka answers before its broker applies a change, but applies changes in order."""
        self.create(f"barrier-{uuid.uuid4()}")

    def grow(self, name, count, assignments=None, dry_run=False):
        topics = [{"name": name, "count": count, "assignments": assignments}]
        fields = {"topics": topics, "timeout_ms": SOON_MS, "validate_only": dry_run}
        return said(
            self.ask(build(admin.CreatePartitionsRequest, 3, **fields)).results[0].error_code
        )

    def trim(self, name, offset, partition=0):
        topics = [{"name": name, "partitions": [{"partition_index": partition, "offset": offset}]}]
        request = build(admin.DeleteRecordsRequest, 2, topics=topics, timeout_ms=SOON_MS)
        [outcome] = self.ask(request).topics[0].partitions
        return said(outcome.error_code, outcome.low_watermark)

    def coordinator(self, key, key_type=0):
        return self.ask(build(metadata.FindCoordinatorRequest, 2, key=key, key_type=key_type))

    def join(self, group, member="", protocol="range", session_ms=SOON_MS, **fields):
        fields = {
            "group_id": group,
            "member_id": member,
            "session_timeout_ms": session_ms,
            "rebalance_timeout_ms": SOON_MS,
            "protocol_type": "test",
            "protocols": [{"name": protocol, "metadata": b"about"}],
            "group_instance_id": None,
        } | fields
        return self.ask(build(consumer.JoinGroupRequest, 5, **fields))

    def as_member(self, kind, version, group, member, generation, **fields):
        fields |= {"group_id": group, "member_id": member, "generation_id": generation}
        return self.ask(build(kind, version, **fields))

    def heartbeat(self, *who, **fields):
        return said(self.as_member(consumer.HeartbeatRequest, 3, *who, **fields).error_code)

    def leave(self, group, member):
        members = [{"member_id": member}]
        left = self.ask(build(consumer.LeaveGroupRequest, 3, group_id=group, members=members))
        return said(left.error_code or left.members[0].error_code)

    def commit(self, group, topic, offset, member="", generation=-1, partition=0, note=""):
        entry = {
            "partition_index": partition,
            "committed_offset": offset,
            "committed_metadata": note,
        }
        fields = {
            "group_id": group,
            "member_id": member,
            "generation_id_or_member_epoch": generation,
            "topics": [wire.named(topic, "name") | {"partitions": [entry]}],
        }
        version = 7 if isinstance(topic, str) else 10
        response = self.ask(build(consumer.OffsetCommitRequest, version, **fields))
        return said(response.topics[0].partitions[0].error_code)

    def committed(self, group, topic=None):
        topics = topic and [{"name": topic, "partition_indexes": [0]}]
        response = self.ask(build(consumer.OffsetFetchRequest, 7, group_id=group, topics=topics))
        found = [
            (t.name, p.error_code, p.committed_offset, p.metadata)
            for t in response.topics
            for p in t.partitions
        ]
        return said(response.error_code, found)

    def committed_by_id(self, group, topic_id, only=True):
        """Without `only`, it asks for all of the group's offsets."""
        topics = [{"topic_id": topic_id, "partition_indexes": [0, 1]}] if only else None
        asked = {"group_id": group, "topics": topics}
        [answer] = self.ask(build(consumer.OffsetFetchRequest, 10, groups=[asked])).groups
        found = [
            (t.topic_id == topic_id, p.error_code, p.committed_offset, p.metadata)
            for t in answer.topics
            for p in t.partitions
        ]
        return said(answer.error_code, found)

    def describe_group(self, group):
        [found] = self.ask(build(admin.DescribeGroupsRequest, 4, groups=[group])).groups
        members = [(m.client_id, m.client_host, bytes(m.member_assignment)) for m in found.members]
        protocol = (found.protocol_type, found.protocol_data)
        return said(found.error_code, found.group_state, protocol, members)

    def delete_group(self, group):
        [result] = self.ask(wire.build_own("DeleteGroups", 3, groups_names=[group])).results
        return said(result.error_code, result.error_message)

    def delete_offset(self, group, topic):
        topics = [{"name": topic, "partitions": [{"partition_index": 0}]}]
        response = self.ask(build(consumer.OffsetDeleteRequest, 0, group_id=group, topics=topics))
        return said(response.error_code or response.topics[0].partitions[0].error_code)
