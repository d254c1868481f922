"""KafkaJS, a client for Node."""

import json
import shutil
from pathlib import Path

import pytest
from kafka import KafkaAdminClient

from tests.programs import Program, require

PACKAGE = "kafkajs@2.2.4"


@pytest.fixture
def script(tmp_path):
    require("node")
    options = ("--no-package-lock", "--no-audit", "--no-fund", "--ignore-scripts")
    Program(require("npm"))("install", "--prefix", tmp_path, *options, PACKAGE, timeout=200)
    return shutil.copy(Path(__file__).with_name("node") / "group.js", tmp_path)


@pytest.mark.long
@pytest.mark.timeout(400)
def test_it_produces_and_consumes_in_a_group(script, shared_cluster, brokers, topic_name):
    shared_cluster.create_topic(topic_name, 4)
    members = json.loads(Program("node")(script, brokers, topic_name, 100, timeout=120).stdout)
    assert [len(values) for values in members] == [50, 50]
    for partition in range(4):
        read = [value for values in members for value in values if value % 4 == partition]
        assert read == list(range(partition, 100, 4))
    admin = KafkaAdminClient(bootstrap_servers=shared_cluster.addresses)
    committed = admin.list_group_offsets(topic_name)[topic_name]
    admin.close()
    assert [each.offset for each in committed.values()] == [25] * 4
