"""tinylog cluster"""

import signal
import sys
import time
from contextlib import ExitStack
from pathlib import Path

import click

from tinylog_cli.output import count, print_line, remark
from tinylog_raft.errors import TinylogError
from tinylog_raft.supervisor.layout import Layout, default_directory
from tinylog_raft.supervisor.local import LocalCluster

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

    Returns when the cluster is healthy. Run again, it starts only the nodes that are missing.
    """
    # Lets `timeout` or a cancelled job undo a half-finished start, as Ctrl-C does.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    local = LocalCluster(directory)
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
    local = LocalCluster(directory)
    stopped, killed = local.down()
    for node in killed:
        remark(f"{node.name} did not stop in time, and was killed; see {node.log_path}.")
    if stopped:
        remark(f"Stopped {count(len(stopped), 'node')}. The data stays in {local.directory}.")
    else:
        remark(f"No cluster is running in {local.directory}.")


@cluster.command()
@click.option("-f", "--follow", is_flag=True, help="Keep printing new lines.")
@directory_option
def logs(follow: bool, directory: Path) -> None:
    """Print the nodes' logs, each line after its node's name."""
    local = LocalCluster(directory)
    with ExitStack() as files:
        open_logs = {
            node.name: files.enter_context(node.log_path.open(errors="replace"))
            for node in local.nodes()
            if node.log_path.exists()
        }
        if not open_logs:
            raise TinylogError(
                f"{local.directory} holds no cluster; check --dir, or run `tinylog cluster up`"
            )
        while True:
            for name, log in open_logs.items():
                for line in log:
                    print_line(f"{name}  {line.rstrip()}")
            if not follow:
                return
            time.sleep(FOLLOW_INTERVAL_S)
