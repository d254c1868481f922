"""tinylog pipeline"""

import codecs
import functools
import re
import signal
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from tinylog_cli.options import DURATION_MAX_S, client_options, duration, json_option
from tinylog_cli.output import print_json, print_line, remark
from tinylog_cli.streams.offsets import Since, parse_selection
from tinylog_raft.units import parse_duration, parse_size

if TYPE_CHECKING:
    from tinylog_raft.spark.pipeline.job import Job
    from tinylog_raft.spark.pipeline.outgoing import OnBad


def _path(text: str) -> Path:
    if not text or re.match("[a-z][a-z0-9]+://", text):
        raise ValueError(f"{text!r} is not a path; remote storage has to be mounted")
    return Path(text)


def _delimiter(text: str) -> str:
    text = "\t" if text in ("\\t", "tab") else text
    if len(text) != 1 or text in '"\r\n':
        raise ValueError(f"{text!r} is not a delimiter; give one character, or tab")
    return text


def _encoding(text: str) -> str:
    try:
        "".encode(text)
    except (LookupError, UnicodeError):
        raise ValueError(f"{text!r} is not an encoding; write it like cp1252 or utf-16") from None
    return codecs.lookup(text).name.removesuffix("-sig")


def _columns(text: str) -> list[str]:
    names = [name.strip() for name in text.split(",")]
    if not all(names) or len(set(names)) < len(names):
        raise ValueError("give different names, with commas between them")
    return names


def _offsets(text: str) -> tuple[int, int | None]:
    found = re.fullmatch("([0-9]{0,18}):([0-9]{0,18})", text)
    if not found or (found[2] and int(found[2]) < int(found[1] or 0)):
        raise ValueError(f"{text!r} is not a range of offsets; write it like 10:20, 10: or :20")
    return int(found[1] or 0), int(found[2]) if found[2] else None


def _time(text: str) -> int:
    try:
        since = parse_selection(f"@{text.removeprefix('@')}")
    except ValueError:
        raise ValueError(
            f"{text!r} is not a time; write it like -1h or 2026-01-31T09:00Z"
        ) from None
    assert isinstance(since, Since)
    return since.timestamp


def _delay(text: str) -> float:
    if (seconds := parse_duration(text)) > 52 * DURATION_MAX_S:
        raise ValueError(f"{text!r} is out of range; give at most 364d")
    return seconds


def _job(command: Callable[..., None]) -> Callable[..., None]:
    """Hand a command its Job, and print the counts afterwards."""

    @click.option("--master", metavar="URL", help="Spark's master.  [default: local[*]]")
    @json_option
    @client_options
    @functools.wraps(command)
    def run(
        master: str | None, as_json: bool, brokers: list[str], timeout: float, **rest: Any
    ) -> None:
        from tinylog_raft.spark.session import check_installed

        check_installed()
        from tinylog_raft.spark.pipeline.job import Job

        with Job(brokers, remark, master, timeout) as job:
            if rest.get("follow"):
                job.stop_on(signal.SIGINT, signal.SIGTERM)
            command(job, **rest)
        if as_json:
            print_json(asdict(job.counts))
        else:
            print_line(", ".join(f"{name} {n}" for name, n in asdict(job.counts).items()))

    return run


def _on_bad(command: Callable[..., None]) -> Callable[..., None]:
    @click.option(
        "--on-bad",
        type=click.Choice(["fail", "skip", "dead-letter"]),
        default="fail",
        show_default=True,
        help="What becomes of a row that cannot be read or written.",
    )
    @click.option("--dead-letter-topic", metavar="TOPIC", help="[default: the target.dead-letter]")
    @functools.wraps(command)
    def run(job: "Job", on_bad: str, dead_letter_topic: str | None, **rest: Any) -> None:
        from tinylog_raft.spark.pipeline.outgoing import OnBad

        if dead_letter_topic and on_bad != "dead-letter":
            raise click.UsageError("--dead-letter-topic needs --on-bad dead-letter.")
        command(job, on_bad=OnBad(on_bad, dead_letter_topic), **rest)

    return run


id_option = click.option(
    "--id", "label", metavar="NAME", default="", help="Write again what runs with another id wrote."
)
follow_option = click.option("--follow", is_flag=True, help="Keep going until Ctrl-C or SIGTERM.")
loss_option = click.option(
    "--accept-loss", is_flag=True, help="Go on past records that retention has removed."
)


@click.group()
def pipeline() -> None:
    """Load, archive, transform and replay with Spark."""


@pipeline.command()
@click.argument("files", nargs=-1, required=True, type=_path)
@click.argument("topic")
@click.option("--key", metavar="COLUMN", help="The column that gives each record's key.")
@click.option(
    "--format",
    type=click.Choice(["jsonl", "csv", "parquet", "text"]),
    help="[default: by the name]",
)
@click.option("--encoding", type=_encoding, metavar="NAME", help="Of a file that is not Unicode.")
@click.option("--delimiter", type=_delimiter, metavar="CHAR", help="Of CSV.  [default: detected]")
@click.option(
    "--header-line", type=click.IntRange(1), metavar="N", help="Where CSV has its header."
)
@click.option("--columns", type=_columns, metavar="A,B,...", help="For CSV with no header.")
@id_option
@_job
@_on_bad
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
@click.argument("directory", metavar="DIR", type=_path)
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
@_job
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
    "--watermark", type=_delay, metavar="DURATION", help="How late a row may be.  [default: 1m]"
)
@click.option(
    "--checkpoint", type=_path, metavar="DIR", help="[default: in ~/.local/share/tinylog]"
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
@_job
@_on_bad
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
@click.argument("directory", metavar="DIR", type=_path)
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
    type=_offsets,
    metavar="A:B",
    default=":",
    help="From A, up to but without B.",
)
@click.option("--since", type=_time, metavar="TIME", help="From this time: -1h, 2026-01-31T09:00Z.")
@click.option("--until", type=_time, metavar="TIME", help="Up to but without this time.")
@click.option("--repartition", is_flag=True, help="Let the keys choose the partitions.")
@id_option
@_job
@_on_bad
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
