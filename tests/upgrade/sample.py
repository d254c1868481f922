"""What the samples' generators and tests share: the files, and how a cluster is looked at."""

import json
import socket
import tarfile
from contextlib import ExitStack, contextmanager
from pathlib import Path

from tests.kafka.wire import Connection, epoch_end
from tinylog_raft.consensus import rows
from tinylog_raft.consensus.store import RaftStore
from tinylog_raft.metadata import commands
from tinylog_raft.testing.waiting import wait_for
from tinylog_raft.util.address import split_address

SAMPLES = Path(__file__).parent / "samples"

# The metadata keeps these, and a node dials them until it hears of a move. The host is loopback,
# and the ports are above those that the kernel and the other tests choose from.
ADDRESSES = [f"127.84.76.1:{port}" for port in (61101, 61102, 61103)]
JOINERS = [f"127.84.76.1:{port}" for port in (61104, 61105)]


@contextmanager
def holding_addresses():
    """Bound but not listening, so whoever dials them is refused and reaches no other program."""
    with ExitStack() as held:
        for address in ADDRESSES + JOINERS:
            endpoint = held.enter_context(socket.socket())
            wait_for(lambda e=endpoint, a=address: _binds(e, a), f"{address} to be free", 90)
        yield


def _binds(endpoint, address):
    try:
        endpoint.bind(split_address(address))
    except OSError:
        return False
    return True


def unpack(name, directory):
    with tarfile.open(SAMPLES / f"{name}.tar.xz") as files:
        files.extractall(directory, filter="data")


def stored_metadata(data_dir):
    """A node's snapshot row, if it has one, and the tags of the kinds of entry in its log."""
    store = RaftStore(data_dir / "raft")
    stored = store.load()
    store.close()
    log = [rows.unseal(k, v, rows.Entry).data for k, v in stored.items() if rows.LOG_PREFIX in k]
    entries = [commands.decode_entry(data[1:]) for data in log if data[:1] == rows.COMMAND]
    inner = [command for entry in entries for command in getattr(entry, "commands", ())]
    sealed = stored.get(rows.SNAPSHOT_KEY)
    snapshot = sealed and rows.unseal(rows.SNAPSHOT_KEY, sealed, rows.SnapshotRow)
    return snapshot, set(map(tag_of, entries + inner))


def tag_of(struct):
    return struct.__struct_config__.tag


def as_text(data):
    return None if data is None else data.decode("latin-1")


def row(offset, timestamp, key, value, headers):
    pairs = [[as_text(name), as_text(content)] for name, content in headers]
    return [offset, timestamp, as_text(key), as_text(value), pairs]


def rows_of(client, topic, partition=0):
    records = client.read(topic, partition=partition)
    return [row(r.offset, r.timestamp, r.key, r.value, r.headers) for r in records]


def ask_leader(cluster, topic, partition, ask):
    """The first answer without an error, since leaders move as nodes return."""

    def answered():
        with Connection(cluster.leader(topic, partition).address) as kafka:
            answer = ask(kafka)
        return None if answer.error_code else [answer]

    return wait_for(answered, f"an answer about {topic}-{partition}")[0]


def end_of_epoch(cluster, topic, epoch):
    def ask(kafka):
        return kafka.ask(epoch_end(topic, epoch)).topics[0].partitions[0]

    return ask_leader(cluster, topic, 0, ask).end_offset


def logs_in(dump):
    """From the output of `tinylog dump --json`, without the paths."""
    logs = json.loads(dump)["logs"]
    return [{name: value for name, value in log.items() if name != "directory"} for log in logs]


def offsets_of(client, group):
    offsets = client.describe_group(group)["offsets"]
    return sorted([at["topic"], at["partition"], at["offset"]] for at in offsets)


def write(cluster, topic, partition, batch):
    def ask(kafka):
        return kafka.write(topic, batch, partition=partition)

    return ask_leader(cluster, topic, partition, ask).base_offset
