"""What the makers of samples share: the arguments, the cluster and the archive."""

import shutil
import sys
import tarfile
import tempfile
from contextlib import closing
from pathlib import Path

from tests.upgrade import sample
from tests.upgrade.release import Release, runs_release
from tinylog_raft.client.admin import AdminClient
from tinylog_raft.testing.cluster import Cluster
from tinylog_raft.testing.waiting import wait_for

MODES = ("isr", "majority")
CENTURY = "36500d"  # So that nothing in a sample expires.
SNAPSHOT_EVERY = 500


def make(usage, fill, racks=""):
    """Start three nodes of a commit, and archive what `fill(cluster, release, out)` puts in `out`.

    The command line has the sample's name and the commit.
    """
    if len(sys.argv) != 3:
        sys.exit(usage)
    archive = sample.SAMPLES / f"{sys.argv[1]}.tar.xz"
    if archive.exists():
        sys.exit(f"{archive} exists, and a release's sample is never replaced")
    with sample.holding_addresses():
        pass  # Nothing else listens there.
    with (
        tempfile.TemporaryDirectory() as directory,
        closing(Cluster(Path(directory), advertise=sample.ADDRESSES)) as cluster,
    ):
        (out := Path(directory, "out")).mkdir()
        release = Release(Path(directory, "release"), sys.argv[2])
        cluster.admin = AdminClient(sample.ADDRESSES)
        for node in cluster.nodes:
            node.listen, node.admin = node.address, AdminClient([node.address], timeout_s=5.0)
        for node, rack in zip(cluster.nodes, racks, strict=False):
            node.settings["rack"] = rack
        try:
            with release.in_use():
                cluster.start()
                cluster.wait_healthy()
                assert all(map(runs_release, cluster.nodes))
                fill(cluster, release, out)
        except BaseException:
            print(cluster.logs(lines=30), file=sys.stderr)
            raise
        with tarfile.open(archive, "w:xz") as files:
            for path in sorted(out.iterdir()):
                files.add(path, path.name, filter=_anonymous)


def _anonymous(entry):
    return entry.replace(uid=0, gid=0, uname="", gname="", mtime=0, deep=False)


def force_a_snapshot(client, nodes, meanwhile=lambda: None):
    """Afterwards, these nodes have the earlier metadata only in a snapshot."""
    for number in range(SNAPSHOT_EVERY):
        if number % 50 == 0:
            meanwhile()
        config = client.alter_topic("log", {"replica_lag": f"{3000 + number}ms"})["config"]
    for node in nodes:
        wait_for(lambda n=node: n.admin.describe_topic("log")["config"] == config, "every entry")


def save(cluster, directory):
    """Stop the nodes, and copy their data directories."""
    for node in cluster.nodes:
        assert not node.running or node.stop() == 0
    for node in cluster.nodes:
        shutil.copytree(node.data_dir, directory / node.name)
