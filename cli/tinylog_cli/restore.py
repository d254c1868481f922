"""tinylog restore"""

from pathlib import Path

import click

from tinylog_cli.acl import warn_if_idle
from tinylog_cli.backup import summary
from tinylog_cli.options import client_options
from tinylog_cli.output import print_line
from tinylog_cli.progress import progress_line
from tinylog_raft.client.admin import AdminClient
from tinylog_raft.client.kafka.exchange import ask_once
from tinylog_raft.client.kafka.requests import DeleteRecords
from tinylog_raft.client.kafka.topic import Topic


@click.command()
@click.argument("directory", metavar="DIR", type=click.Path(file_okay=False, path_type=Path))
@client_options
def restore(directory: Path, brokers: list[str], timeout: float) -> None:
    """Put a backup into an empty cluster.

    It checks the whole backup first, and writes nothing if that is damaged or the cluster has
    other records. If it is interrupted, run it again.
    """
    from tinylog_raft.backup import restoring

    def trim(name: str, starts: dict[int, int]) -> None:
        ask_once(Topic(name, brokers, timeout, create=False), DeleteRecords(starts), list(starts))

    with progress_line() as progress:
        admin = AdminClient(brokers, timeout)
        manifest = restoring.restore(admin, directory, trim, progress)
    print_line(f"Restored {summary(manifest)}, as of {manifest.created}.")
    if manifest.acls:
        warn_if_idle(admin, manifest.acls)
