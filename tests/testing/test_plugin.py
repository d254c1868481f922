"""The fixtures as a user meets them: in another pytest process, found through the entry point."""

import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tinylog_raft import testing
from tinylog_raft.errors import UnknownTopicError
from tinylog_raft.supervisor.ports import check_free
from tinylog_raft.testing.waiting import wait_for
from tinylog_raft.util.address import split_address

pytest_plugins = ["pytester"]

CLIENTS = """
from confluent_kafka import Consumer, Producer, TopicPartition

def write(brokers, value):
    outcomes = []
    producer = Producer({"bootstrap.servers": brokers, "enable.idempotence": True})
    producer.produce("orders", value, on_delivery=lambda e, m: outcomes.append(e or m.offset()))
    producer.flush(60)
    return outcomes[0]

def read(brokers, count):
    consumer = Consumer({"bootstrap.servers": brokers, "group.id": "reader"})
    consumer.assign([TopicPartition("orders", 0, 0)])
    values = [message.value() for message in consumer.consume(count, 60)]
    consumer.close()
    return values
"""


@pytest.fixture
def scratch(tmp_path, monkeypatch):
    """Where the other process keeps its nodes' data."""
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    return tmp_path


def processes_using(directory):
    listing = subprocess.run(["ps", "-eww", "-o", "args"], capture_output=True, text=True).stdout
    return [line for line in listing.splitlines() if f"--data-dir {directory}/" in line]


def test_each_test_gets_an_empty_node_and_nothing_is_left(pytester, scratch):
    pytester.makepyfile(
        clients=CLIENTS,
        test_it="""
        import pytest
        from clients import read, write

        @pytest.mark.parametrize("value", [b"first", b"second"])
        def test_it(tinylog, value):
            assert len(tinylog.nodes) == 1
            assert write(tinylog.brokers, value) == 0
            tinylog.nodes[0].restart()
            assert read(tinylog.brokers, 1) == [value]
        """,
    )
    pytester.runpytest_subprocess().assert_outcomes(passed=2)
    assert processes_using(scratch) == []
    assert list(scratch.glob("tinylog-*")) == []


def test_a_bare_client_or_command_goes_to_the_fixture(pytester, monkeypatch, shared_cluster):
    monkeypatch.setenv("TINYLOG_BROKERS", shared_cluster.brokers)
    monkeypatch.setenv("TINYLOG_TLS_CA", "missing.pem")
    pytester.makepyfile(
        f"""
        import os, subprocess, sys
        from tinylog_raft import Client

        def test_during(tinylog):
            command = [sys.executable, "-m", "tinylog_cli", "produce", "bare"]
            subprocess.run(command, input=b"command", check=True)
            with Client() as bare, Client(tinylog.brokers) as named:
                bare.append("bare", "client")
                assert [record.value for record in named.read("bare")] == [b"command", b"client"]

        def test_after():
            assert os.environ["TINYLOG_BROKERS"] == {shared_cluster.brokers!r}
            assert os.environ["TINYLOG_TLS_CA"] == "missing.pem"
        """
    )
    pytester.runpytest_subprocess().assert_outcomes(passed=2)
    assert "bare" not in [topic["name"] for topic in shared_cluster.admin.topics()]


@pytest.mark.long
def test_records_outlive_a_kill_a_stop_and_a_restart_of_all(pytester):
    pytester.makepyfile(
        clients=CLIENTS,
        test_it="""
        from clients import read, write

        def test_it(tinylog_cluster):
            cluster = tinylog_cluster
            assert cluster.brokers.split(",") == [node.address for node in cluster.nodes]
            cluster.create_topic("orders", config={"min.insync.replicas": 2})
            for offset, fault in enumerate(["kill", "stop"]):
                leader = cluster.leader("orders")
                getattr(leader, fault)()
                assert not leader.running
                assert cluster.leader("orders") is not leader
                assert write(cluster.brokers, fault) == offset
                leader.restart()
            for node in cluster.nodes:
                node.kill()
            for node in cluster.nodes:
                node.restart()
            assert read(cluster.brokers, 2) == [b"kill", b"stop"]
        """,
    )
    pytester.runpytest_subprocess().assert_outcomes(passed=1)


@pytest.mark.long
def test_a_failure_shows_the_nodes_log(pytester):
    pytester.makepyfile("def test_it(tinylog): assert False")
    result = pytester.runpytest_subprocess()
    result.assert_outcomes(failed=1)
    result.stdout.fnmatch_lines(["*Captured tinylog teardown*", "--- node1 *"], consecutive=True)


@pytest.mark.long
def test_nodes_end_when_pytest_is_killed(pytester, scratch):
    pytester.makepyfile(
        """
        import sys

        def test_it(tinylog):
            print("ready", flush=True)
            sys.stdin.read()
        """
    )
    command = [sys.executable, "-m", "pytest", "-qs"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as run:
        assert run.stdout.readline() == b"ready\n"
        assert len(processes_using(scratch)) == 1
        run.send_signal(signal.SIGKILL)
        wait_for(lambda: not processes_using(scratch), "the node to end")


def test_other_test_runs_import_nothing_more(pytester):
    pytester.makepyfile(
        """
        import sys

        def test_it(request):
            assert request.config.pluginmanager.has_plugin("tinylog")
            ours = {name for name in sys.modules if name.startswith("tinylog")}
            assert ours == {"tinylog_raft", "tinylog_raft.testing", "tinylog_raft.testing.plugin"}
            assert not {"aiohttp", "kafka", "confluent_kafka", "msgspec"} & set(sys.modules)
        """
    )
    pytester.runpytest_subprocess().assert_outcomes(passed=1)


@pytest.mark.long
def test_the_examples_in_the_docs_pass(pytester):
    page = Path(__file__).parents[2].joinpath("docs", "testing.md").read_text()
    examples = [block.partition("```")[0] for block in page.split("```python\n")[1:]]
    pytester.makepyfile("\n".join(examples))
    pytester.runpytest_subprocess().assert_outcomes(passed=len(examples))


def test_a_cluster_without_pytest_can_refuse_to_create_topics(kcat):
    with testing.LocalCluster(1, auto_create_topics=False) as cluster:
        assert "Unknown topic" in kcat("-L", "-b", cluster.brokers, "-t", "missing").stdout
        with pytest.raises(UnknownTopicError):
            cluster.leader("missing")
        with pytest.raises(ValueError, match="no partition 1"):
            cluster.leader("log", 1)
    assert not cluster.nodes[0].running
    check_free(split_address(cluster.brokers)[1])
