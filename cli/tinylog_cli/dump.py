"""tinylog dump"""

import json
import os
import sys
from collections.abc import Callable
from contextlib import closing
from functools import lru_cache, partial
from pathlib import Path

import click
import msgspec

from tinylog_cli.options import json_option
from tinylog_cli.output import count, print_json, print_line, print_table, remark
from tinylog_cli.streams.flags import refuse_together
from tinylog_raft.errors import InvalidBatchError
from tinylog_raft.records.batch import NO_PRODUCER, Header
from tinylog_raft.records.codec import decode_batch
from tinylog_raft.records.json_lines import format_lines
from tinylog_raft.records.markers import aborted_from, has_transactional_records, is_marker
from tinylog_raft.storage.aborted import AbortedIndex
from tinylog_raft.storage.directory import IDENTITY, Identity, read_identity
from tinylog_raft.storage.disk import Disk, LocalDisk
from tinylog_raft.storage.inspection import Finding, StoredBatch, StoredLog, contents, stored_logs
from tinylog_raft.storage.store import TOPIC_CHARS_MAX

Show = Callable[[StoredLog, StoredBatch], None]

# The widths are fixed, so that each row can be printed before the later rows are read.
_BATCH_ROW = "{:<20} {:<9} {:<12} {:<5} {:<7} {:<8} {}"


class Summary(msgspec.Struct):
    """What `dump` found in one partition's log. `--json` prints these fields."""

    topic: str
    partition: int
    directory: str
    log_start: int = 0
    log_end: int = 0
    epochs: list[int] = []
    batches: int = 0
    records: int = 0
    bytes: int = 0
    damage: list[str] = []
    notes: list[str] = []


@click.command()
@click.argument("directory", metavar="DIR", type=click.Path(path_type=Path))
@click.argument("topic", required=False)
@click.option(
    "-p", "--partition", type=click.IntRange(0), metavar="N", help="Read only this partition."
)
@click.option("--batches", is_flag=True, help="Print one line for each record batch.")
@click.option(
    "--records", is_flag=True, help="Print each record as a line of JSON, as `consume --json` does."
)
@json_option
def dump(
    directory: Path,
    topic: str | None,
    partition: int | None,
    batches: bool,
    records: bool,
    as_json: bool,
) -> None:
    """Inspect a stopped node's data directory, and check it for damage.

    The command reads every partition in DIR, or only those of TOPIC. It changes nothing, and exits
    1 if it finds damage. It shows everything that this node's replicas contain, which may include
    records that were never committed. Only --records leaves out those of aborted transactions.

    \b
      tinylog dump data
      tinylog dump data orders -p 0 --batches
      tinylog dump data orders --records | tinylog produce rescued --json
    """
    refuse_together("batches", "records")
    identity = _identity(directory)
    show: Show | None = None
    with closing(LocalDisk(open_files_max=16, read_only=True)) as disk:
        logs = _select(disk, directory, topic, partition)
        if records:
            show = partial(_print_records, lru_cache(1)(partial(_aborted_in, disk)))
        elif batches and as_json:
            show = _print_batch_as_json
        elif batches:
            show = _print_batch
            titles = "TOPIC PARTITION OFFSET EPOCH RECORDS BYTES KIND"
            print_line(_BATCH_ROW.format(*titles.split()))
        summaries = [_check(disk, log, show) for log in logs]
    if show:
        for line in _findings(summaries):
            remark(line)
    elif as_json:
        print_json(msgspec.structs.asdict(identity) | {"logs": msgspec.to_builtins(summaries)})
    else:
        _print_report(identity, summaries)
    if damaged := sum(bool(summary.damage) for summary in summaries):
        raise click.ClickException(
            f"found damage in {count(damaged, 'log')}; a running node mends it from other "
            "replicas, and `tinylog topic recover` handles an only copy"
        )


def _identity(directory: Path) -> Identity:
    if not directory.exists():
        raise click.ClickException(f"{directory} does not exist; give a node's data directory")
    if not (directory / IDENTITY).exists():
        around = [*directory.resolve().parents[:3], *sorted(directory.glob("*/"))]
        if meant := next((path for path in around if os.path.exists(path / IDENTITY)), None):
            raise click.ClickException(f"{directory} is not a tinylog data directory; give {meant}")
    return read_identity(directory)


def _select(disk: Disk, root: Path, topic: str | None, partition: int | None) -> list[StoredLog]:
    logs = stored_logs(disk, root)
    if topic is not None:
        logs = [log._replace(topic=topic) for log in logs if log.topic == topic[:TOPIC_CHARS_MAX]]
    if partition is not None:
        logs = [log for log in logs if log.partition == partition]
    if logs or (topic is None and partition is None):
        return logs
    wanted = [] if partition is None else [f"partition {partition}"]
    wanted += [] if topic is None else [f"topic {topic!r}"]
    raise click.ClickException(
        f"{root} holds no {' of '.join(wanted)}; `tinylog dump {root}` lists what it holds"
    )


def _check(disk: Disk, log: StoredLog, show: Show | None) -> Summary:
    summary = Summary(*log)
    for found in contents(disk, log.directory):
        if isinstance(found, Finding):
            (summary.damage if found.is_damage else summary.notes).append(found.text)
            continue
        header = found.header
        if not summary.batches:
            summary.log_start = header.base_offset
        if header.epoch not in summary.epochs[-1:]:
            summary.epochs.append(header.epoch)
        summary.log_end = header.end_offset
        summary.batches += 1
        summary.records += 0 if is_marker(header) else header.record_count
        summary.bytes += header.size
        if show:
            try:
                show(log, found)
            except InvalidBatchError as error:
                summary.damage.append(f"cannot decode offset {header.base_offset}: {error}")
    return summary


def _print_report(identity: Identity, summaries: list[Summary]) -> None:
    owner = f"Node {identity.node_id} of cluster {identity.cluster_id}"
    if identity.cluster_id is None:
        owner = "Not in a cluster yet"
    print_line(f"{owner}. Member {identity.member}, data format {identity.format}.")
    print_line()
    rows = [
        (s.topic, s.partition, s.log_start, s.log_end, _span(s.epochs), s.batches, s.bytes)
        for s in summaries
    ]
    print_table([("TOPIC", "PARTITION", "START", "END", "EPOCHS", "BATCHES", "BYTES"), *rows])
    print_line()
    for line in _findings(summaries):
        print_line(line)
    if not any(summary.damage for summary in summaries):
        print_line("No damage found.")


def _span(epochs: list[int]) -> str | None:
    if not epochs:
        return None
    return str(epochs[0]) if len(epochs) == 1 else f"{epochs[0]}-{epochs[-1]}"


def _findings(summaries: list[Summary]) -> list[str]:
    return [
        f"{kind}: {summary.topic}-{summary.partition}: {text}"
        for summary in summaries
        for kind, texts in (("damage", summary.damage), ("note", summary.notes))
        for text in texts
    ]


def _aborted_in(disk: Disk, log: StoredLog) -> AbortedIndex:
    index = AbortedIndex()
    for found in contents(disk, log.directory):
        if isinstance(found, StoredBatch):
            index.add(found.header)
    return index


def _print_records(
    aborted_in: Callable[[StoredLog], AbortedIndex], log: StoredLog, batch: StoredBatch
) -> None:
    header = batch.header
    if has_transactional_records(header):
        aborted = aborted_in(log).overlapping(header.base_offset, header.end_offset)
        if any(each.producer_id == header.producer_id for each in aborted):
            return
    if not is_marker(header):
        sys.stdout.buffer.write(format_lines(log.topic, log.partition, decode_batch(batch.data)))


def _print_batch(log: StoredLog, batch: StoredBatch) -> None:
    print_line(_BATCH_ROW.format(*_describe(log, batch).values()))


def _print_batch_as_json(log: StoredLog, batch: StoredBatch) -> None:
    header = batch.header
    is_idempotent = header.producer_id != NO_PRODUCER
    producer = {
        "producer_id": header.producer_id if is_idempotent else None,
        "sequence": header.base_sequence if is_idempotent else None,
    }
    print(json.dumps(_describe(log, batch) | producer))


def _describe(log: StoredLog, batch: StoredBatch) -> dict[str, object]:
    header = batch.header
    return {
        "topic": log.topic,
        "partition": log.partition,
        "offset": header.base_offset,
        "epoch": header.epoch,
        "records": header.record_count,
        "bytes": header.size,
        "kind": _kind(header),
    }


def _kind(header: Header) -> str:
    if is_marker(header):
        return "commit" if aborted_from(header) is None else "abort"
    if has_transactional_records(header):
        return "transaction"
    return "marker" if header.is_epoch_marker else "data" if header.record_count else "gap"
