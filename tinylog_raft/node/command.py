"""The `serve` command. It lives here so that `python -m tinylog_raft.node` can run it too."""

import os

import click

from tinylog_raft.node.config import load_config
from tinylog_raft.node.lines import log_to_stderr
from tinylog_raft.node.signals import stop_signals


@click.command()
@click.option("--data-dir", metavar="DIR", help="Where this node keeps everything.")
@click.option("--listen", metavar="HOST:PORT", help="Its one port.  [default: 127.0.0.1:9092]")
@click.option("--advertise", metavar="HOST:PORT", help="How others reach it.  [default: --listen]")
@click.option("--external-listen", metavar="HOST:PORT", help="A second port, for clients only.")
@click.option("--external-advertise", metavar="HOST:PORT", help="How they reach that one.")
@click.option(
    "--peers", metavar="A,B,C", help="Every founder's address; or, to join, any member's."
)
@click.option(
    "--roles", metavar="logs,groups", help="Topics, consumer groups or both.  [default: both]"
)
@click.option("--rack", metavar="NAME", help="Its rack or zone.")
@click.option("--config", metavar="FILE", help="A TOML file of settings.")
@click.option("--tls-cert", metavar="FILE", help="Its certificate; turns TLS on.")
@click.option("--tls-key", metavar="FILE", help="The certificate's private key.")
@click.option("--tls-ca", metavar="FILE", help="The CA of its peers' certificates.")
@click.option("--users-file", metavar="FILE", help="Who may log in; see `tinylog user`.")
@click.option("--cluster-secret-file", metavar="FILE", help="A secret that all nodes share.")
@click.option(
    "--insecure", is_flag=True, default=None, help="Listen beyond loopback with no authentication."
)
@click.option("--log-level", type=click.Choice(["debug", "info", "warning", "error"]))
def serve(config: str | None, **flags: object) -> None:
    """Run a node. The same command founds a cluster, joins one, and restarts a member.

    Each setting can also come from the TOML file, or from a variable such as TINYLOG_DATA_DIR.
    """
    stop_signals.catch()
    settings = load_config(flags, os.environ, config)
    log_to_stderr(settings.log_level)

    import uvloop

    from tinylog_raft.node.allocator import keep_freed_buffers
    from tinylog_raft.node.node import Node

    keep_freed_buffers()
    uvloop.run(Node(settings).run())
