"""A query with random keys, on real Spark and three real nodes. No row may be lost or doubled."""

import contextlib
import subprocess
import sys
from collections import Counter

import psutil
import pytest

from tests.spark import shuffling_query
from tests.spark.steps import count, values
from tinylog_raft import Client, NewRecord
from tinylog_raft.spark import staging
from tinylog_raft.spark.link import Access, Link
from tinylog_raft.spark.publishing import STAGING
from tinylog_raft.testing.waiting import wait_for

SEPARATE_EXECUTORS = "local-cluster[2,1,1024]"
PATIENCE_S = 400
# Each half fills several chunks, so some of it is staged before its task has finished.
ROWS = [str(number).ljust(1000).encode() for number in range(11_999)] + [b"last"]
HALF = len(ROWS) // 2

pytestmark = [pytest.mark.timeout(900), pytest.mark.usefixtures("kafka_settings")]


class Job:
    """Runs the query as a real driver, and injects faults at chosen moments."""

    def __init__(self, cluster, directory):
        self.cluster, self.directory = cluster, directory
        self._arguments = [cluster.brokers, "source", "target", directory]
        self._drivers = []
        cluster.create_topic("source", 2)
        with Client(cluster.brokers) as client:
            records = [NewRecord(row, partition=n // HALF) for n, row in enumerate(ROWS)]
            client.append_many("source", records)
        with Link(Access(cluster.brokers)) as link:
            link.run(staging.create_topics(link))

    def start_in(self, spark):
        return shuffling_query.start(spark, *self._arguments)

    def start_driver(self, master):
        command = [sys.executable, shuffling_query.__file__, master, *self._arguments]
        self._drivers.append(driver := subprocess.Popen(command))
        return driver

    def kill_drivers(self):
        """Kill the drivers, their JVMs and their Python workers, one of which publishes."""
        for driver in self._drivers:
            if driver.poll() is None:
                family = psutil.Process(driver.pid).children(recursive=True)
                for process in [*family, driver]:
                    with contextlib.suppress(psutil.NoSuchProcess):
                        process.kill()
                driver.wait()

    def wait_until(self, condition, what):
        def holds():
            assert not self._drivers or self._drivers[-1].poll() is None, "the driver has exited"
            return condition()

        wait_for(holds, what, PATIENCE_S)

    def wait_in_mid_batch(self):
        """Wait until one task has staged all its rows, and the other has staged some."""
        self.wait_until((self.directory / "held").exists, "the task to be held")
        self.wait_until(lambda: count(self.cluster, STAGING) > HALF, "staged rows")
        assert count(self.cluster, "target") == 0

    def cut_off_a_partition(self):
        """Make a partition unavailable, so that publishing stops halfway.

        Return the node to start again.
        """
        self.cluster.create_topic("target", 2, replicas=1, fsync="always")
        victim = self.cluster.leader("target", 1)
        assert victim is not self.cluster.leader("target", 0)
        victim.kill()
        return victim

    def wait_in_mid_commit(self):
        self.wait_until(lambda: count(self.cluster, "target") > 0, "a published row")

    def check_unfinished_work_is_hidden(self):
        assert 0 < count(self.cluster, "target") < len(ROWS)
        with Client(self.cluster.brokers) as client:
            assert values(client, "target") == []

    def check(self):
        with Client(self.cluster.brokers) as client:
            found = Counter(values(client, "target"))
        assert (len(found), found.total()) == (len(ROWS), len(ROWS))
        assert set(found) == set(ROWS)


@pytest.fixture
def job(cluster, tmp_path):
    job = Job(cluster, tmp_path)
    yield job
    job.kill_drivers()


@pytest.mark.long
def test_a_failed_task_and_a_killed_leader(spark, job):
    job.cluster.create_topic("target", 3)
    (job.directory / "hold").touch()
    (job.directory / "fail").touch()
    query = job.start_in(spark)
    job.wait_in_mid_batch()
    job.cluster.leader("source", 1).kill()  # It also leads a partition of the other topics.
    (job.directory / "hold").unlink()
    query.awaitTermination()
    job.check()
    assert count(job.cluster, STAGING) > len(ROWS), "the failed attempt had staged nothing"


@pytest.mark.long
def test_a_driver_killed_in_mid_commit(spark, job):
    victim = job.cut_off_a_partition()
    job.start_driver("local[2]")
    job.wait_in_mid_commit()
    job.kill_drivers()
    victim.start()
    job.cluster.wait_healthy()
    job.check_unfinished_work_is_hidden()
    job.start_in(spark).awaitTermination()
    job.check()


@pytest.mark.long
@pytest.mark.parametrize("master", ["local[2]", SEPARATE_EXECUTORS])
def test_one_fault_after_another(job, master):
    victim = job.cut_off_a_partition()
    (job.directory / "hold").touch()
    job.start_driver(master)
    job.wait_in_mid_batch()
    job.kill_drivers()

    (job.directory / "hold").unlink()
    if master == SEPARATE_EXECUTORS:  # local[2] does not try a task again.
        (job.directory / "fail").touch()
    job.start_driver(master)
    job.wait_in_mid_commit()
    job.kill_drivers()
    assert not (job.directory / "fail").exists()

    victim.start()
    job.cluster.wait_healthy()
    job.check_unfinished_work_is_hidden()
    assert job.start_driver(master).wait(PATIENCE_S) == 0
    job.check()
