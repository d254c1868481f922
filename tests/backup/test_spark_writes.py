"""A backup names the exactly-once writes that it may hold inconsistently."""

import pytest

from tests.backup.test_backup import during_the_first_page_of, quiet
from tests.spark.steps import commit_only, numbered, run_task, write
from tinylog_raft.backup.saving import save

pytestmark = pytest.mark.long


@pytest.mark.parametrize("name", ["A", "t"], ids=["before the ledger", "after the ledger"])
def test_a_write_that_commits_during_a_backup_is_named(
    make_cluster, tinylog, tmp_path, caplog, name
):
    cluster = make_cluster(1)
    write(cluster, {"value": ["earlier"]}, topic=name, writeId="earlier")
    assert save(cluster.admin, tmp_path / "idle", quiet).running_writes == []
    assert not caplog.text

    def run():
        write(cluster, {"value": ["row"]}, topic=name, writeId="w")

    manifest = save(cluster.admin, tmp_path / "busy", during_the_first_page_of("log", run))
    assert manifest.running_writes == [f"write/{name}/w in _spark.ledger"]
    assert f"write/{name}/w" in caplog.text
    warnings = tinylog("restore", tmp_path / "busy", "-b", make_cluster(1).brokers).stderr
    assert f"write/{name}/w" in warnings
    assert "Restored topics have new ids" in warnings


def test_a_write_that_is_partly_published_without_a_transaction_is_named(
    make_cluster, tinylog, tmp_path
):
    cluster = make_cluster(1)
    cluster.create_topic("t", max_batch_bytes="1KiB")
    options = {"topic": "t", "writeId": "w", "atomic": "false", "stagingPrefix": "team."}
    writer, report = run_task(cluster, {"value": numbered("row")}, **options)
    commit_only(3, writer, [report])
    warning = tinylog("backup", tmp_path / "backup", "-b", cluster.brokers).stderr
    assert "write/t/w in team._spark.ledger" in warning
