"""The jobs as programs: what they print, and how they start and stop."""

import os
import signal
import sys
import sysconfig
from pathlib import Path

import pytest

from tests.pipeline.drivers import JOB
from tests.pipeline.topics import objects, values
from tests.security.secured import SecuredCluster


def test_missing_java_is_one_line(tinylog, tmp_path):
    env = {"PATH": str(tmp_path), "JAVA_HOME": ""}
    assert "Spark needs Java 17" in tinylog.fails("pipeline", "archive", "t", tmp_path, env=env)


def test_a_missing_extra_is_one_line(tinylog, tmp_path):
    (tmp_path / "sitecustomize.py").write_text("import sys; sys.modules['pyspark'] = None")
    line = tinylog.fails("pipeline", "archive", "t", tmp_path, env={"PYTHONPATH": str(tmp_path)})
    assert "tinylog-raft[spark]" in line


@pytest.mark.long
@pytest.mark.timeout(600)
def test_through_spark_submit(start_driver, shared_cluster, client, topic_name, tmp_path):
    (tmp_path / "job.py").write_text(JOB)
    client.append_many(topic_name, ['{"n": 1}', '{"n": 2}'])
    submit = Path(sysconfig.get_path("scripts"), "spark-submit"), "--master", "local[1]"
    query = "SELECT sum(n) AS n, '${spark.master}' AS master FROM source"
    job = "transform", topic_name, f"{topic_name}-out", "--sql", query
    command = (
        *submit,
        "--conf",
        "spark.sql.shuffle.partitions=1",
        "--conf",
        "spark.ui.enabled=false",
        "job.py",
    )
    env = {
        "PYSPARK_PYTHON": sys.executable,
        "PYSPARK_DRIVER_PYTHON": sys.executable,
        "SPARK_LOCAL_IP": "127.0.0.1",
    }
    out, _ = start_driver(shared_cluster, *job, command=command, env=env).finish()
    assert "read 2, written 1, rejected 0\n" in out
    assert objects(client, f"{topic_name}-out") == [{"n": 3, "master": "local[1]"}]


@pytest.mark.long
@pytest.mark.timeout(600)
def test_ctrl_c_ends_a_following_transform_with_its_counts(
    start_driver, shared_cluster, client, topic_name
):
    client.append(topic_name, '{"n": 1}')
    job = "transform", topic_name, f"{topic_name}-out", "--sql", "SELECT n FROM source"
    driver = start_driver(shared_cluster, *job, "--follow", "--group", topic_name)
    driver.wait_until(lambda: client.committed_offsets(topic_name, topic_name) == {0: 1})
    os.killpg(driver.process.pid, signal.SIGINT)
    assert driver.finish() == ("read 1, written 1, rejected 0\n", "")
    assert values(client, f"{topic_name}-out") == [b'{"n":1}']


@pytest.mark.long
@pytest.mark.timeout(600)
def test_sigterm_ends_a_following_archive_with_its_counts(
    start_driver, shared_cluster, client, topic_name, tmp_path
):
    client.append(topic_name, "a")
    driver = start_driver(
        shared_cluster, "archive", topic_name, "a", "--follow", "--interval", "1h"
    )
    driver.wait_until(lambda: list(tmp_path.glob("a/*.parquet")))
    client.append(topic_name, "b")
    driver.process.terminate()
    assert driver.finish() == ("read 2, written 2, rejected 0\n", "")


@pytest.mark.long
@pytest.mark.timeout(600)
def test_ctrl_c_in_mid_job_is_quiet(start_driver, shared_cluster, client, topic_name, tmp_path):
    client.append(topic_name, '{"n": 1}')
    query = "SELECT reflect('java.lang.Thread', 'sleep', n * 20000) AS slept FROM source"
    job = "transform", topic_name, f"{topic_name}-out", "--sql", query, "--checkpoint", "c"
    driver = start_driver(shared_cluster, *job)
    driver.wait_until((tmp_path / "c" / "rows" / "offsets" / "0").exists)
    os.killpg(driver.process.pid, signal.SIGINT)
    assert driver.finish(130) == ("", "")


def test_executors_get_the_drivers_credentials(pipeline, tmp_path, monkeypatch):
    def log_in(role):
        for name, value in secured.environment(role).items():
            monkeypatch.setenv(name, str(value))

    Path("a.txt").write_text("a\n")
    with SecuredCluster(tmp_path / "secured", 1) as secured:
        monkeypatch.setenv("TINYLOG_BROKERS", secured.brokers)
        log_in("write")
        assert "have an admin run" in pipeline.fails("load", "a.txt", "t")
        log_in("admin")
        assert pipeline("load", "a.txt", "t") == (1, 1, 0)
        log_in("read")
        assert pipeline("archive", "t", "archive") == (1, 1, 0)
