"""The `serve` command. It lives here so that `python -m tinylog_raft.node` can run it too."""

import os
from collections.abc import Callable, Coroutine
from typing import Any

import click

from tinylog_raft.node.config import Config, load_config
from tinylog_raft.node.lines import log_to_stderr
from tinylog_raft.node.signals import stop_signals


@click.command()
@click.option(
    "--data-dir",
    metavar="DIR",
    help="The directory for all of this node's data. This setting is required.",
)
@click.option(
    "--listen",
    metavar="HOST:PORT",
    help="The address to listen on. Kafka clients, HTTP clients and other nodes all use this "
    "port.  [default: 127.0.0.1:9092]",
)
@click.option(
    "--advertise",
    metavar="HOST:PORT",
    help="The address that clients and other nodes use to reach this node.  [default: same as "
    "--listen]",
)
@click.option(
    "--external-listen",
    metavar="HOST:PORT",
    help="A second address to listen on, for clients only.",
)
@click.option(
    "--external-advertise",
    metavar="HOST:PORT",
    help="The address that clients use to reach --external-listen.  [default: same as "
    "--external-listen]",
)
@click.option(
    "--peers",
    metavar="A,B,C",
    help="To bootstrap a new cluster, the advertised addresses of all its nodes, including "
    "this one. To join a cluster, the address of any member.  [default: this node alone]",
)
@click.option(
    "--roles",
    metavar="logs,groups",
    help="What this node hosts: topics (logs), consumer groups (groups), or both.  [default: "
    "logs,groups]",
)
@click.option(
    "--rack",
    metavar="NAME",
    help="This node's rack or zone. A partition's replicas are spread across racks.",
)
@click.option("--config", metavar="FILE", help="Read settings from this TOML file.")
@click.option(
    "--tls-cert", metavar="FILE", help="This node's PEM certificate. Setting it turns on TLS."
)
@click.option("--tls-key", metavar="FILE", help="The private key for --tls-cert.")
@click.option(
    "--tls-ca",
    metavar="FILE",
    help="The CA that signed the other nodes' certificates.  [default: the system's CAs]",
)
@click.option(
    "--users-file",
    metavar="FILE",
    help="Require clients to log in as one of the users in this file. See `tinylog user`.",
)
@click.option(
    "--cluster-secret-file",
    metavar="FILE",
    help="A file with the secret that nodes use to authenticate each other. Every node needs "
    "the same secret.",
)
@click.option(
    "--old-cluster-secret-file",
    metavar="FILE",
    help="Also trust the nodes that have this secret, while the secret is being changed.",
)
@click.option(
    "--allowed-hosts",
    metavar="A,B",
    help="Other DNS names under which HTTP clients may reach this node without TLS.",
)
@click.option(
    "--insecure",
    is_flag=True,
    default=None,
    help="Allow listening on a non-loopback address with no authentication.",
)
@click.option(
    "--log-level",
    type=click.Choice(["debug", "info", "warning", "error"]),
    help="The lowest level of message to log to stderr.  [default: info]",
)
def serve(config: str | None, **flags: object) -> None:
    """Run one node in the foreground.

    Use the same command to bootstrap a new cluster, to join an existing one, or to restart a node.

    Each setting can also come from an environment variable, such as TINYLOG_DATA_DIR, or from the
    --config file. A flag overrides a variable, and a variable overrides the file.
    """
    stop_signals.catch()
    run(load_config(flags, os.environ, config), _run_node)


def run(settings: Config, main: Callable[[Config], Coroutine[Any, Any, None]]) -> None:
    """Prepare this process for a node, and run `main` on its event loop."""
    log_to_stderr(settings.log_level)

    import uvloop

    from tinylog_raft.node.allocator import keep_freed_buffers, space_out_full_collections

    keep_freed_buffers()
    space_out_full_collections()
    uvloop.run(main(settings))


def _run_node(settings: Config) -> Coroutine[Any, Any, None]:
    from tinylog_raft.node.node import Node

    return Node(settings).run()
