"""tinylog backup"""

import asyncio
import signal
from pathlib import Path

import click

from tinylog_cli.options import client_options
from tinylog_cli.output import count, print_line
from tinylog_cli.progress import progress_line
from tinylog_raft.backup.files import Manifest
from tinylog_raft.client.admin import AdminClient


@click.command()
@click.argument("directory", metavar="DIR", type=click.Path(file_okay=False, path_type=Path))
@client_options
def backup(directory: Path, brokers: list[str], timeout: float) -> None:
    """Back up topics and consumer group offsets to a directory.

    DIR must be new or empty. The cluster keeps serving clients meanwhile. The backup contains every
    record that was acknowledged before the backup began, at its original offset.
    """
    from tinylog_raft.backup.saving import save

    # Treat SIGTERM like Ctrl-C, so that a half-written backup is removed.
    signal.signal(signal.SIGTERM, _interrupt)
    with progress_line() as progress:
        manifest = save(AdminClient(brokers, timeout), directory, progress)
    print_line(f"Saved {summary(manifest)} in {directory}.")


def _interrupt(*_: object) -> None:
    """Raise KeyboardInterrupt between event loop steps, so that tasks are cancelled cleanly."""
    try:
        loop = asyncio.get_running_loop()
    except RuntimeError:
        raise KeyboardInterrupt from None
    loop.call_soon_threadsafe(signal.default_int_handler, signal.SIGINT, None)


def summary(manifest: Manifest) -> str:
    records = sum(partition.records for partition in manifest.partitions())
    return (
        f"{count(len(manifest.topics), 'topic')}, {count(records, 'record')} "
        f"and {count(len(manifest.groups), 'group')}"
        + (f", with {count(len(manifest.acls), 'ACL')}" if manifest.acls else "")
    )
