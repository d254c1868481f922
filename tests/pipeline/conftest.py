import os
import sys

import pytest

from tests.pipeline.drivers import Driver
from tests.programs import Result
from tests.spark.conftest import client, kafka_settings, spark  # noqa: F401
from tinylog_cli.main import main
from tinylog_raft import TinylogError
from tinylog_raft.spark.pipeline import job
from tinylog_raft.spark.session import check_installed


class InProcess:
    """Runs `tinylog pipeline` on the session that all tests share, since a JVM is slow to start."""

    def __init__(self, monkeypatch, capsys):
        self._monkeypatch = monkeypatch
        self._capsys = capsys
        self.remarks = ""

    def __call__(self, *args):
        """Run a job, and return its counts of rows read, written and rejected."""
        result = self.run(*args, "--json")
        assert result.returncode == 0, result.stderr
        self.remarks = result.stderr
        return tuple(result.json().values())

    def fails(self, *args, returncode=1):
        return self.run(*args).error_line(returncode)

    def run(self, *args):
        self._capsys.readouterr()
        self._monkeypatch.setattr(sys, "argv", ["tinylog", "pipeline", *map(str, args)])
        with pytest.raises(SystemExit) as ended:
            main()
        out, err = self._capsys.readouterr()
        return Result(ended.value.code or 0, out.encode(), err)


@pytest.fixture
def shared_spark(spark, monkeypatch):  # noqa: F811
    def start_session(*_):
        # Each thread has its own active session.
        spark._jvm.SparkSession.setActiveSession(spark._jsparkSession)
        return spark

    monkeypatch.setattr(job, "start_session", start_session)
    monkeypatch.setattr("tinylog_raft.spark.session.check_installed", lambda: None)
    return spark


@pytest.fixture
def start_driver(tmp_path):
    """Give `start_driver(cluster, "archive", ...)`, which starts a job with its own JVM."""
    try:
        check_installed()
    except TinylogError as error:
        give_up = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
        give_up(str(error))
    drivers = []

    def start(cluster, *args, **options):
        drivers.append(Driver(tmp_path, [*args, "-b", cluster.brokers], **options))
        return drivers[-1]

    yield start
    for driver in drivers:
        driver.kill()


@pytest.fixture
def pipeline(shared_spark, shared_cluster, monkeypatch, capsys, tmp_path):
    monkeypatch.setenv("TINYLOG_BROKERS", shared_cluster.brokers)
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "xdg"))
    monkeypatch.chdir(tmp_path)
    return InProcess(monkeypatch, capsys)
