"""Metadata responses are packed by hand. kafka-python must encode the same bytes."""

import uuid

import pytest

from tinylog_raft.kafka import schemas
from tinylog_raft.protocol import metadata as layout

_PARTITION_FIELDS = (
    "error_code partition_index leader_id leader_epoch replica_nodes isr_nodes offline_replicas"
)


@pytest.mark.parametrize("version", range(14))
def test_every_version_is_packed_as_the_library_packs_it(version):
    brokers = [layout.BrokerEntry(1, "host", 9092, None), layout.BrokerEntry(2, "::1", 1, "zöne")]
    partitions = [(5, 0, -1, 3, (1, 2), (), (2,))]
    partitions += [(0, index, 1, 7, (1, 2), (1,), ()) for index in range(1, 200)]
    topics = [(0, "t" * 200, b"i" * 16, True, partitions), (3, "", layout.NO_TOPIC_ID, False, [])]
    fields = {
        "brokers": [broker._asdict() for broker in brokers],
        "cluster_id": "cluster",
        "controller_id": 2,
        "topics": [
            {
                "error_code": code,
                "name": name,
                "topic_id": uuid.UUID(bytes=topic_id),
                "is_internal": is_internal,
                "partitions": [
                    dict(zip(_PARTITION_FIELDS.split(), entry, strict=True)) for entry in entries
                ],
            }
            for code, name, topic_id, is_internal, entries in topics
        ],
    }
    encoded = [layout.encode_topic(version, *topic) for topic in topics]
    packed = layout.encode_response(version, 77, brokers, "cluster", 2, encoded)
    assert packed == schemas.encode_response("Metadata", version, 77, fields)
