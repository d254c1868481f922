"""tinylog pipeline"""

import re
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from tinylog_cli.options import duration
from tinylog_cli.pipeline_options import (
    column_names,
    date_format,
    delay,
    delimiter,
    encoding,
    follow_option,
    id_option,
    isolation_option,
    local_path,
    loss_option,
    moment,
    offset_range,
    place,
    skip_option,
    topic_schema_option,
    with_job,
    with_on_bad,
)
from tinylog_cli.pipeline_query import query
from tinylog_raft.util.units import parse_size

if TYPE_CHECKING:
    from tinylog_raft.spark.pipeline.job import Job
    from tinylog_raft.spark.pipeline.outgoing import OnBad
    from tinylog_raft.spark.pipeline.storage import Place


@click.group()
def pipeline() -> None:
    """Load, query, transform, archive and replay records with Spark."""


pipeline.add_command(query)


@pipeline.command()
@click.argument("files", nargs=-1, required=True, type=place)
@click.argument("topic")
@click.option("--key", metavar="COLUMN", help="The column to use as each record's key.")
@click.option(
    "--format",
    type=click.Choice(["jsonl", "csv", "parquet", "text"]),
    help="The format of the files.  [default: chosen by file extension]",
)
@click.option(
    "--encoding",
    type=encoding,
    metavar="NAME",
    help="The encoding of files that are not Unicode, such as cp1252.",
)
@click.option(
    "--delimiter",
    type=delimiter,
    metavar="CHAR",
    help="The CSV delimiter: one character, or 'tab'.  [default: detected]",
)
@click.option(
    "--header-line",
    type=click.IntRange(1),
    metavar="N",
    help="The line number of the CSV header. Earlier lines are skipped.",
)
@click.option(
    "--columns",
    type=column_names,
    metavar="A,B,...",
    help="The column names for a CSV file that has no header. With --header-line, they replace "
    "the header's names.",
)
@click.option(
    "--quotes/--no-quotes",
    default=None,
    help="Whether double quotes enclose CSV values, or are plain text.  [default: they enclose "
    "values, and a file in doubt gets a notice or is refused]",
)
@click.option(
    "--infer-types",
    is_flag=True,
    help="Give each CSV column the type that all its values have, instead of loading text.",
)
@click.option(
    "--schema",
    metavar="COLUMNS",
    help="The types of some or all columns, such as 'zip STRING, price DECIMAL(10,2)'.",
)
@click.option(
    "--null",
    "nulls",
    metavar="TEXT",
    multiple=True,
    help="Text that stands for a missing value, such as NA. Repeat the option for several.",
)
@click.option(
    "--date-format",
    type=date_format,
    metavar="FORMAT",
    help="The format of dates or times that do not begin with the year, such as %d/%m/%Y, or %s "
    "for seconds since 1970.",
)
@click.option(
    "--decimal-mark",
    type=click.Choice([".", ","]),
    help="The decimal mark of numbers, which may then have their thousands separated, as in "
    "1,234.5 or 1.234,5.",
)
@click.option("--timestamp", metavar="COLUMN", help="The column to use as each record's timestamp.")
@id_option
@with_job
@with_on_bad
def load(
    job: "Job",
    files: list["Place"],
    topic: str,
    on_bad: "OnBad",
    label: str,
    schema: str | None,
    infer_types: bool,
    nulls: tuple[str, ...],
    date_format: str | None,
    timestamp: str | None,
    decimal_mark: str | None,
    **how: Any,
) -> None:
    """Load JSON, CSV, Parquet or text files into a topic.

    Each row becomes one record. If you run the command again, it skips the rows that it has already
    loaded.
    """
    from tinylog_raft.spark.pipeline.files.rows import Reading
    from tinylog_raft.spark.pipeline.load import load
    from tinylog_raft.spark.pipeline.typed import Typing, parse_schema

    if Path(topic).is_file() and re.search(r"\.(csv|tsv|jsonl?|parquet|txt|gz|zip)$", topic, re.I):
        raise click.UsageError(f"{topic!r} is a file; name a topic after the files.")
    if date_format and not (schema or infer_types or timestamp):
        raise click.UsageError("--date-format needs --infer-types, --schema or --timestamp.")
    if decimal_mark and not (schema or infer_types):
        raise click.UsageError("--decimal-mark needs --infer-types or --schema.")
    types = parse_schema(schema) if schema is not None else {}
    typing = Typing(types, infer_types, nulls, date_format, timestamp, decimal_mark)
    load(job, files, topic, Reading(**how), on_bad, label, typing)


@pipeline.command()
@click.argument("topic")
@click.argument("directory", metavar="DIR", type=place)
@follow_option
@click.option(
    "--interval",
    type=duration,
    metavar="DURATION",
    default="10s",
    show_default=True,
    help="With --follow, how often to write new records to the files.",
)
@click.option(
    "--file-size",
    type=parse_size,
    metavar="SIZE",
    default="64MiB",
    show_default=True,
    help="Start a new Parquet file once the current one reaches this size.",
)
@click.option(
    "--columns",
    "has_columns",
    is_flag=True,
    help="Write the fields of the JSON values as columns, with a directory for each date.",
)
@click.option(
    "--schema",
    metavar="COLUMNS",
    help="With --columns, their names and types, such as 'id STRING, n INT'.  [default: inferred "
    "from a sample]",
)
@click.option(
    "--date",
    metavar="COLUMN",
    help="With --columns, the column whose date in UTC chooses a row's directory.  [default: the "
    "record's timestamp]",
)
@skip_option
@loss_option
@isolation_option
@with_job
def archive(
    job: "Job",
    topic: str,
    directory: "Place",
    follow: bool,
    interval: float,
    file_size: int,
    has_columns: bool,
    schema: str | None,
    date: str | None,
    on_bad: str,
    accept_loss: bool,
) -> None:
    """Copy a topic's records to Parquet files.

    Each record is written to DIR exactly once. If you run the command again, it resumes after the
    last record in the files.
    """
    from tinylog_raft.spark.pipeline.archive import archive
    from tinylog_raft.spark.pipeline.dated import Columns

    if file_size < 1024:
        raise click.UsageError("--file-size is at least 1KiB.")
    if (schema or date or on_bad != "fail") and not has_columns:
        raise click.UsageError("--schema, --date and --on-bad need --columns.")
    columns = Columns(schema, date, on_bad == "skip") if has_columns else None
    every_s = interval if follow else None
    archive(
        job,
        topic,
        directory,
        file_bytes=file_size,
        follow_every_s=every_s,
        accept_loss=accept_loss,
        columns=columns,
    )


@pipeline.command()
@click.argument("source")
@click.argument("target")
@click.option(
    "--sql",
    required=True,
    metavar="QUERY",
    help="The SELECT query to run. It reads the SOURCE topic as the table `source`, and can "
    "join it with other topics by their names.",
)
@click.option(
    "--schema",
    metavar="COLUMNS",
    help="The names and types of the source columns, such as 'id STRING, n INT'.  [default: "
    "inferred from a sample]",
)
@topic_schema_option
@click.option("--key", metavar="COLUMN", help="The result column to use as each record's key.")
@click.option(
    "--event-time",
    metavar="COLUMN",
    help="The column that holds each record's event time. A query that groups by a window on "
    "this column writes each window once, when a row arrives whose time is --watermark "
    "past the window's end.",
)
@click.option(
    "--watermark",
    type=delay,
    metavar="DURATION",
    help="With --event-time, how late a row may arrive. Rows for a window that is already "
    "written are counted as rejected.  [default: 1m]",
)
@click.option(
    "--checkpoint",
    type=local_path,
    metavar="DIR",
    help="The directory where the job saves its progress.  [default: under "
    "~/.local/share/tinylog/checkpoints]",
)
@click.option(
    "--keep-position",
    is_flag=True,
    help="If the query or --key has changed, go on from the checkpoint, and apply the change to "
    "new records only.",
)
@follow_option
@click.option(
    "--batch-records",
    type=click.IntRange(1, 10**15),
    metavar="N",
    help="Process at most N records in each batch. The job commits after every batch.  "
    "[default: no limit]",
)
@click.option(
    "--group",
    metavar="NAME",
    help="Commit the job's offsets to this consumer group, so that `tinylog group describe` "
    "shows its lag.",
)
@loss_option
@isolation_option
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
    topic_schemas: tuple[tuple[str, str], ...],
    on_bad: "OnBad",
    **running: Any,
) -> None:
    """Run a SQL query on one topic, and write to another.

    The query reads the JSON values of the topic SOURCE. Each result row is written exactly once to
    the topic TARGET. If you run the command again, it resumes from its checkpoint.
    """
    from tinylog_raft.spark.pipeline.query import Query
    from tinylog_raft.spark.pipeline.transform import Running, transform

    if watermark is not None and event_time is None:
        raise click.UsageError("--watermark needs --event-time.")
    delay_s = 60 if watermark is None else watermark
    query = Query(sql, schema, key, event_time, delay_s, dict(topic_schemas))
    transform(job, source, target, query, on_bad, Running(**running))


@pipeline.command()
@click.argument("directory", metavar="DIR", type=place)
@click.argument("topic")
@click.option(
    "-p",
    "--partition",
    "partitions",
    type=click.IntRange(0),
    metavar="N",
    multiple=True,
    help="Replay only this partition. Repeat the option for several partitions.",
)
@click.option(
    "-o",
    "--offsets",
    type=offset_range,
    metavar="A:B",
    default=":",
    help="In each partition, replay from offset A (inclusive) to B (exclusive). You can omit "
    "either one.",
)
@click.option(
    "--since",
    type=moment,
    metavar="TIME",
    help="Replay only records with a timestamp at or after this time, such as -1h or "
    "2026-01-31T09:00Z.",
)
@click.option(
    "--until",
    type=moment,
    metavar="TIME",
    help="Replay only records with a timestamp before this time.",
)
@click.option(
    "--repartition",
    is_flag=True,
    help="Choose each record's partition from its key, instead of keeping the archived partition.",
)
@id_option
@with_job
@with_on_bad
def replay(
    job: "Job",
    directory: "Place",
    topic: str,
    partitions: tuple[int, ...],
    offsets: tuple[int, int | None],
    since: int | None,
    until: int | None,
    on_bad: "OnBad",
    repartition: bool,
    label: str,
) -> None:
    """Write the records of an archive to a topic.

    DIR is a directory that `pipeline archive` wrote. You can replay all of it or a range. The
    records keep their keys, headers, timestamps, partitions and order, and get new offsets. If you
    run the command again with the same range, it skips the records that it has already written.
    """
    from tinylog_raft.spark.pipeline.replay import Selection, replay

    if since is not None and until is not None and until < since:
        raise click.UsageError("--until is before --since.")
    selection = Selection(partitions, *offsets, since, until)
    replay(job, directory, topic, selection, on_bad, repartition=repartition, label=label)
