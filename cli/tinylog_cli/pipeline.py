"""tinylog pipeline"""

import re
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from tinylog_cli.options import duration
from tinylog_cli.pipeline_options import (
    column_names,
    delay,
    delimiter,
    encoding,
    follow_option,
    id_option,
    local_path,
    loss_option,
    moment,
    offset_range,
    with_job,
    with_on_bad,
)
from tinylog_raft.util.units import parse_size

if TYPE_CHECKING:
    from tinylog_raft.spark.pipeline.job import Job
    from tinylog_raft.spark.pipeline.outgoing import OnBad


@click.group()
def pipeline() -> None:
    """Load, archive, transform and replay with Spark."""


@pipeline.command()
@click.argument("files", nargs=-1, required=True, type=local_path)
@click.argument("topic")
@click.option("--key", metavar="COLUMN", help="The column that gives each record's key.")
@click.option(
    "--format",
    type=click.Choice(["jsonl", "csv", "parquet", "text"]),
    help="[default: by the name]",
)
@click.option("--encoding", type=encoding, metavar="NAME", help="Of a file that is not Unicode.")
@click.option("--delimiter", type=delimiter, metavar="CHAR", help="Of CSV.  [default: detected]")
@click.option(
    "--header-line", type=click.IntRange(1), metavar="N", help="Where CSV has its header."
)
@click.option("--columns", type=column_names, metavar="A,B,...", help="For CSV with no header.")
@id_option
@with_job
@with_on_bad
def load(
    job: "Job", files: list[Path], topic: str, on_bad: "OnBad", label: str, **how: Any
) -> None:
    """Load JSONL, CSV, Parquet or text files into a topic.

    A rerun adds nothing twice.
    """
    from tinylog_raft.spark.pipeline.files.rows import Reading
    from tinylog_raft.spark.pipeline.load import load

    if Path(topic).is_file() and re.search(r"\.(csv|tsv|jsonl?|parquet|txt|gz)$", topic, re.I):
        raise click.UsageError(f"{topic!r} is a file; name a topic after the files.")
    load(job, files, topic, Reading(**how), on_bad, label)


@pipeline.command()
@click.argument("topic")
@click.argument("directory", metavar="DIR", type=local_path)
@follow_option
@click.option(
    "--interval",
    type=duration,
    metavar="DURATION",
    default="10s",
    show_default=True,
    help="How often --follow writes.",
)
@click.option(
    "--file-size",
    type=parse_size,
    metavar="SIZE",
    default="64MiB",
    show_default=True,
    help="A file grows until it has this size.",
)
@loss_option
@with_job
def archive(
    job: "Job",
    topic: str,
    directory: Path,
    follow: bool,
    interval: float,
    file_size: int,
    accept_loss: bool,
) -> None:
    """Copy a topic into Parquet files, each record once.

    A rerun goes on from where the files end.
    """
    from tinylog_raft.spark.pipeline.archive import archive

    if file_size < 1024:
        raise click.UsageError("--file-size is at least 1KiB.")
    every_s = interval if follow else None
    archive(
        job, topic, directory, file_bytes=file_size, follow_every_s=every_s, accept_loss=accept_loss
    )


@pipeline.command()
@click.argument("source")
@click.argument("target")
@click.option("--sql", required=True, metavar="QUERY", help="A SELECT from the table `source`.")
@click.option(
    "--schema", metavar="COLUMNS", help="Such as 'id STRING, n INT'.  [default: inferred]"
)
@click.option("--key", metavar="COLUMN", help="The result's column that gives each record's key.")
@click.option("--event-time", metavar="COLUMN", help="Write each window once, when this passes it.")
@click.option(
    "--watermark", type=delay, metavar="DURATION", help="How late a row may be.  [default: 1m]"
)
@click.option(
    "--checkpoint", type=local_path, metavar="DIR", help="[default: in ~/.local/share/tinylog]"
)
@follow_option
@click.option(
    "--batch-records",
    type=click.IntRange(1, 10**15),
    metavar="N",
    help="Commit after this many at most.",
)
@click.option("--group", metavar="NAME", help="Show progress as this consumer group's.")
@loss_option
@with_job
@with_on_bad
def transform(
    job: "Job",
    source: str,
    target: str,
    sql: str,
    schema: str | None,
    key: str | None,
    event_time: str | None,
    watermark: float | None,
    on_bad: "OnBad",
    **running: Any,
) -> None:
    """Run SQL over a topic's JSON values, into another topic.

    A rerun goes on from the checkpoint, and each row is written once.
    """
    from tinylog_raft.spark.pipeline.query import Query
    from tinylog_raft.spark.pipeline.transform import Running, transform

    if watermark is not None and event_time is None:
        raise click.UsageError("--watermark needs --event-time.")
    query = Query(sql, schema, key, event_time, 60 if watermark is None else watermark)
    transform(job, source, target, query, on_bad, Running(**running))


@pipeline.command()
@click.argument("directory", metavar="DIR", type=local_path)
@click.argument("topic")
@click.option(
    "-p",
    "--partition",
    "partitions",
    type=click.IntRange(0),
    metavar="N",
    multiple=True,
    help="Only this partition; repeatable.",
)
@click.option(
    "-o",
    "--offsets",
    type=offset_range,
    metavar="A:B",
    default=":",
    help="From A, up to but without B.",
)
@click.option(
    "--since", type=moment, metavar="TIME", help="From this time: -1h, 2026-01-31T09:00Z."
)
@click.option("--until", type=moment, metavar="TIME", help="Up to but without this time.")
@click.option("--repartition", is_flag=True, help="Let the keys choose the partitions.")
@id_option
@with_job
@with_on_bad
def replay(
    job: "Job",
    directory: Path,
    topic: str,
    partitions: tuple[int, ...],
    offsets: tuple[int, int | None],
    since: int | None,
    until: int | None,
    on_bad: "OnBad",
    repartition: bool,
    label: str,
) -> None:
    """Put an archive, or a range of it, back into a topic.

    Keys, headers, timestamps, partitions and order are kept. A rerun adds nothing twice.
    """
    from tinylog_raft.spark.pipeline.replay import Selection, replay

    if since is not None and until is not None and until < since:
        raise click.UsageError("--until is before --since.")
    selection = Selection(partitions, *offsets, since, until)
    replay(job, directory, topic, selection, on_bad, repartition=repartition, label=label)
