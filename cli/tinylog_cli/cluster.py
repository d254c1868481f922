"""tinylog cluster"""

import signal
import sys
import time
from pathlib import Path

import click

from tinylog_cli.output import count, print_line, remark
from tinylog_cli.progress import progress_line
from tinylog_raft.errors import TinylogError
from tinylog_raft.supervisor.layout import Layout, default_directory
from tinylog_raft.supervisor.local import ClusterSupervisor
from tinylog_raft.supervisor.logs import LogReader

NODES_MAX = 15
FOLLOW_INTERVAL_S = 0.2

directory_option = click.option(
    "--dir",
    "directory",
    type=click.Path(file_okay=False, path_type=Path),
    default=default_directory,
    help="The directory for the cluster's data and logs.  [default: "
    "~/.local/share/tinylog/cluster]",
)


@click.group()
def cluster() -> None:
    """Start and stop a cluster on this machine."""


@cluster.command()
@click.option(
    "--nodes",
    "size",
    type=click.IntRange(1, NODES_MAX),
    metavar="N",
    help="The number of nodes.  [default: the saved number, or 3 for a new cluster]",
)
@click.option(
    "--port",
    type=click.IntRange(1, 65535),
    metavar="PORT",
    help="The first node's port. The other nodes use the next ports.  [default: the saved "
    "port, or 9092 for a new cluster]",
)
@directory_option
def up(size: int | None, port: int | None, directory: Path) -> None:
    """Start a cluster in the background.

    The command waits until the cluster is healthy, and then prints the broker addresses. A node
    that crashes later is restarted automatically. If the cluster already exists, the command starts
    only the nodes that are not running.
    """
    # Treat SIGTERM like Ctrl-C, so that an interrupted start stops the nodes that it started.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    local = ClusterSupervisor(directory)
    if sys.stderr.isatty():
        remark("Waiting for the cluster to be ready...")
    started = local.up(size, port)
    addresses = [node.address for node in local.nodes()]
    if started:
        remark(f"Started {count(len(started), 'node')} in {local.directory}.")
    else:
        remark(f"The cluster in {local.directory} is already up.")
    if not addresses[0].endswith(f":{Layout().port}"):
        remark(f"To use it: export TINYLOG_BROKERS={','.join(addresses)}")
    print_line(",".join(addresses))


@cluster.command()
@directory_option
def down(directory: Path) -> None:
    """Stop the cluster and keep its data."""
    local = ClusterSupervisor(directory)
    stopped, killed = local.down()
    for node in killed:
        remark(f"{node.name} did not stop in time, and was killed; see {node.log_path}.")
    if stopped:
        remark(f"Stopped {count(len(stopped), 'node')}. The data stays in {local.directory}.")
    else:
        remark(f"No cluster is running in {local.directory}.")


@cluster.command()
@click.argument("size", metavar="N", type=click.IntRange(1, NODES_MAX))
@directory_option
def scale(size: int, directory: Path) -> None:
    """Grow or shrink the running cluster to N nodes.

    The command waits until the replicas are rebalanced, and then prints the broker addresses. To
    shrink the cluster, it removes the highest-numbered nodes first. It deletes a removed node's
    data directory once the other nodes have that node's records.
    """
    local = ClusterSupervisor(directory)
    with progress_line() as progress:
        before = local.scale(size, progress)
    was = "as before" if before == size else f"and had {before}"
    remark(f"The cluster has {count(size, 'node')}, {was}.")
    print_line(",".join(node.address for node in local.nodes()))


@cluster.command()
@directory_option
def restart(directory: Path) -> None:
    """Restart the nodes one at a time.

    After each node, the command waits until the cluster is healthy. The restarted nodes use the
    same tinylog version and TINYLOG_* variables as this command.
    """
    # Treat SIGTERM like Ctrl-C, so that an interrupted restart leaves no node stopped.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with progress_line() as progress:
        restarted = ClusterSupervisor(directory).restart(progress)
    remark(f"Restarted {count(len(restarted), 'node')}.")


@cluster.command()
@click.option("-f", "--follow", is_flag=True, help="Keep printing new lines as they are logged.")
@directory_option
def logs(follow: bool, directory: Path) -> None:
    """Print the logs of all nodes, in time order.

    Each line starts with the name of its node.
    """
    local = ClusterSupervisor(directory)
    if not any(node.log_path.exists() for node in local.nodes()):
        raise TinylogError(
            f"{local.directory} holds no cluster; check --dir, or run `tinylog cluster up`"
        )
    reader = LogReader()
    while True:
        for name, line in reader.new_lines(local.nodes()):
            print_line(f"{name}  {line}")
        if not follow:
            return
        time.sleep(FOLLOW_INTERVAL_S)
