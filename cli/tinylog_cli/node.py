"""tinylog node"""

from pathlib import Path

import click

from tinylog_cli.options import client_options, json_option
from tinylog_cli.output import confirm, print_json, print_line, print_table
from tinylog_cli.progress import progress_line
from tinylog_cli.status import node_table
from tinylog_raft.client.admin import AdminClient
from tinylog_raft.errors import InvalidRequestError, UnavailableError
from tinylog_raft.supervisor.members import can_change_members, wait_until_gone

force_option = click.option("--force", is_flag=True, help="Do not ask for confirmation.")


@click.group()
def node() -> None:
    """List, remove and recover nodes.

    To add a node, run `tinylog serve` with the address of any existing node in --peers.
    """


@node.command("list")
@json_option
@client_options
def list_nodes(as_json: bool, brokers: list[str], timeout: float) -> None:
    """List the cluster's nodes."""
    status = AdminClient(brokers, timeout).status()
    if as_json:
        print_json({"nodes": status["nodes"]})
    else:
        print_table(node_table(status))


@node.command()
@click.argument("node_id", metavar="ID", type=click.IntRange(min=1))
@click.option(
    "--accept-loss",
    is_flag=True,
    help="Remove a dead node even if it has the only copy of some records. Those records are lost.",
)
@click.option("--no-wait", is_flag=True, help="Return as soon as the removal has started.")
@force_option
@client_options
def remove(
    node_id: int, accept_loss: bool, no_wait: bool, force: bool, brokers: list[str], timeout: float
) -> None:
    """Remove a node from the cluster permanently.

    A running node moves its replicas to the other nodes, and then exits. A dead node's replicas are
    rebuilt from the copies on other nodes. The removal continues even if you interrupt this
    command.
    """
    admin = AdminClient(brokers, timeout)
    status = admin.status()
    if status["cluster_id"] is None:
        raise UnavailableError("the cluster has not formed yet; see `tinylog status`")
    if not can_change_members(status):
        raise InvalidRequestError("the cluster runs an older release; finish the upgrade first")
    addresses = {member["id"]: member["address"] for member in status["nodes"]}
    if node_id not in addresses:
        raise InvalidRequestError(f"there is no node {node_id}; see `tinylog node list`")
    address = addresses.pop(node_id)
    if not force:
        loss = ", and lose any records that only it holds" if accept_loss else ""
        confirm(f"remove node {node_id} at {address}{loss}")
    admin.remove_node(node_id, accept_loss)
    if no_wait:
        print_line(f"Node {node_id} is leaving; `tinylog status` shows how far it is.")
        return
    # Poll the other nodes, because the one that took the request may be the one being removed.
    staying = [broker for broker in [*brokers, *addresses.values()] if broker != address]
    with progress_line() as progress:
        wait_until_gone(AdminClient(staying, timeout), node_id, progress)
    print_line(f"Removed node {node_id}.")


@node.command()
@click.option(
    "--data-dir",
    type=click.Path(file_okay=False, path_type=Path),
    required=True,
    metavar="DIR",
    help="The data directory of the surviving node. That node must be stopped.",
)
@force_option
def recover(data_dir: Path, force: bool) -> None:
    """Rebuild a cluster that has permanently lost its quorum.

    The cluster is rebuilt from the data directory of one surviving node. The command prints what
    may be lost, and asks for confirmation. If you can still start the missing nodes, do that
    instead, because it loses nothing.
    """
    from tinylog_raft.node import recovery

    def agree(lines: list[str]) -> bool:
        for line in lines:
            print_line(line)
        if not force:
            confirm(f"recover the cluster from {data_dir} and accept that loss")
        return True

    recovery.recover(data_dir, agree)
    print_line(f"Recovered {data_dir}. Start its node, then add others with empty directories.")
