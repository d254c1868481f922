"""tinylog restore"""

import struct
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import click

from tinylog_cli.backup import summary
from tinylog_cli.options import client_options
from tinylog_cli.output import print_line
from tinylog_cli.progress import progress_line
from tinylog_raft.client.admin import AdminClient
from tinylog_raft.client.kafka.exchange import ask_once
from tinylog_raft.client.kafka.requests import Answer
from tinylog_raft.client.kafka.topic import Topic
from tinylog_raft.client.kafka.wire import Message, Reply, array, string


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
        ask_once(Topic(name, brokers, timeout, create=False), _DeleteRecords(starts), list(starts))

    with progress_line() as progress:
        admin = AdminClient(brokers, timeout)
        manifest = restoring.restore(admin, directory, trim, progress)
    print_line(f"Restored {summary(manifest)}, as of {manifest.created}.")


@dataclass
class _DeleteRecords:
    before: dict[int, int]
    idle_s: float = 0.0

    def encode(self, topic: str, partitions: list[int]) -> Message:
        wishes = [struct.pack(">iq", index, self.before[index]) for index in partitions]
        return Message(21, 1, array([string(topic) + array(wishes)]) + struct.pack(">i", 10_000))

    def decode(self, reply: Reply, partitions: list[int]) -> Iterator[Answer[int]]:
        reply.numbers("i")
        for _ in reply.partitions():
            partition, log_start, error = reply.numbers("iqh")
            yield Answer(partition, error, log_start)
