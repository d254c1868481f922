import subprocess
import sys
from pathlib import Path

from tinylog_raft.client.admin import AdminClient
from tinylog_raft.errors import UnavailableError
from tinylog_raft.testing.waiting import wait_for

OWNER = """
import pathlib, sys
from tinylog_raft.testing.cluster import Cluster
with Cluster(pathlib.Path(sys.argv[1]), size=1) as cluster:
    print(cluster.brokers, cluster.nodes[0].runtime_dir, flush=True)
    sys.stdin.read()
"""


def test_nodes_and_pages_do_not_outlive_a_killed_owner(tmp_path):
    command = [sys.executable, "-c", OWNER, tmp_path]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as owner:
        address, runtime_dir = owner.stdout.readline().decode().split()
        assert list(Path(runtime_dir).iterdir())
        owner.kill()

    def gone():
        try:
            AdminClient([address]).status()
        except UnavailableError as error:
            return "connection refused" in str(error)

    wait_for(gone, "the node to end")
    assert not Path(runtime_dir).exists()
