"""A cluster with all that protocol 3 stores opens whole."""

import json
import shutil
from typing import get_args

import pytest

from tests.upgrade import sample
from tests.upgrade.protocol_3 import FEATURES
from tinylog_raft.coordinators.groups import stored
from tinylog_raft.core.versions import PROTOCOL
from tinylog_raft.metadata import commands
from tinylog_raft.records.runs import records_in


@pytest.fixture
def saved(tmp_path):
    sample.unpack(f"protocol-{PROTOCOL}", tmp_path / "sample")
    return tmp_path / "sample"


def test_it_has_every_new_kind_of_command_and_of_group_record(saved):
    new = {sample.tag_of(kind) for kind, since in commands.PROTOCOLS.items() if since == PROTOCOL}
    logs = [sample.stored_metadata(node)[1] for node in saved.glob("logged*/node1")]
    assert set().union(*logs) >= new
    for stage in ("snapshotted", "snapshotted-secured"):
        _, kinds = sample.stored_metadata(saved / stage / "node1")
        assert kinds & new == {"Configure"}  # The maker fills the log with these.
    keys = {
        type(stored.decode_key(record.key))
        for directory in saved.glob("logged/node1/logs/__groups-*")
        for path in directory.glob("*.log")
        for record in records_in(path.read_bytes(), 0, 1000)
        if record.value is not None
    }
    assert keys >= {kind for kind in get_args(stored.Key) if kind.since == PROTOCOL}


@pytest.mark.parametrize("stage", ["snapshotted", pytest.param("logged", marks=pytest.mark.long)])
def test_each_feature_goes_on_from_what_was_stored(saved, make_cluster, stage):
    facts = json.loads((saved / "facts.json").read_text())
    cluster = make_cluster(start=False)
    for node in cluster.nodes:
        shutil.copytree(saved / stage / node.name, node.data_dir)
    with sample.holding_addresses():
        try:
            cluster.start()
            cluster.wait_healthy()
            assert [node for node in cluster.nodes if "may lack records" in node.log()] == []
            for feature in reversed(FEATURES):
                feature(cluster, saved, stage).check(facts[feature.__name__])
        finally:
            cluster.kill()
