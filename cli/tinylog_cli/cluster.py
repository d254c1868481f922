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
    help="Where the cluster keeps its data and logs.  [default: ~/.local/share/tinylog/cluster]",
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
    help="How many nodes.  [default: as before, or 3]",
)
@click.option(
    "--port",
    type=click.IntRange(1, 65535),
    metavar="PORT",
    help="The first node's port; the others follow it.  [default: as before, or 9092]",
)
@directory_option
def up(size: int | None, port: int | None, directory: Path) -> None:
    """Start a cluster in the background, and print its brokers.

    Returns when the cluster is healthy. A node that fails later is started again. Run again, this
    starts only the nodes that are missing.
    """
    # Lets `timeout` or a cancelled job undo a half-finished start, as Ctrl-C does.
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
    """Stop the cluster. Its data stays."""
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
    """Grow or shrink the running cluster to N nodes, and print its brokers.

    Returns when the replicas have been spread anew. The last nodes leave first; the directory of
    each is deleted once the others hold its records.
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
    """Restart the nodes one at a time, waiting for health after each.

    They take on this command's version of tinylog, and its TINYLOG_* variables.
    """
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that no node is left down.
    with progress_line() as progress:
        restarted = ClusterSupervisor(directory).restart(progress)
    remark(f"Restarted {count(len(restarted), 'node')}.")


@cluster.command()
@click.option("-f", "--follow", is_flag=True, help="Keep printing new lines.")
@directory_option
def logs(follow: bool, directory: Path) -> None:
    """Print the nodes' logs in order of time, each line after its node's name."""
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
