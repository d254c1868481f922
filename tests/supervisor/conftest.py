import pytest

from tinylog_raft.supervisor.local import ClusterSupervisor
from tinylog_raft.supervisor.ports import reserve_ports


@pytest.fixture
def port():
    """The first of five free ports."""
    with reserve_ports(5) as ports:
        yield ports[0]


@pytest.fixture
def local(tinylog, tmp_path, port):
    """What `tinylog cluster` manages when it is given no --dir. It is down again afterwards."""
    tinylog.env["TINYLOG_BROKERS"] = f"127.0.0.1:{port}"
    tinylog.env["TINYLOG_RUNTIME_DIR"] = str(tmp_path)
    cluster = ClusterSupervisor(tmp_path / "xdg" / "tinylog" / "cluster")
    yield cluster
    cluster.down()
    for log in cluster.directory.glob("*.log"):
        assert "Traceback (most recent call last)" not in log.read_text()
