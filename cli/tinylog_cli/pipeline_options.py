"""Options that the `pipeline` commands share, and the parsers of their values."""

import codecs
import functools
import logging
import re
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from tinylog_cli.options import DURATION_MAX_S, client_options, json_option
from tinylog_cli.output import print_json, print_line, remark
from tinylog_cli.progress import progress_line
from tinylog_cli.streams.offsets import parse_selection
from tinylog_raft.client.kafka.isolation import LEVELS
from tinylog_raft.client.kafka.offsets import Since
from tinylog_raft.util.units import parse_duration

if TYPE_CHECKING:
    from tinylog_raft.spark.pipeline.job import Job
    from tinylog_raft.spark.pipeline.storage import Place


def local_path(text: str) -> Path:
    if not text or re.match("[a-z][a-z0-9]+://", text):
        raise ValueError(f"{text!r} is not a path; a checkpoint needs a file system")
    return Path(text)


def place(text: str) -> "Place":
    """Parse a path, or the URL of an object store."""
    if not text:
        raise ValueError("a path cannot be empty")
    if "://" not in text:
        return Path(text)
    from tinylog_raft.spark.session import check_installed

    check_installed()
    from tinylog_raft.spark.pipeline.storage import locate

    return locate(text)


def date_format(text: str) -> str:
    if text != "%s":
        # This raises ValueError for a directive that Python does not know.
        example = datetime(2001, 2, 3, tzinfo=UTC)
        if datetime.strptime(example.strftime(text), text).date() != example.date():
            raise ValueError(f"{text!r} lacks the year, month or day; write it like %d/%m/%Y")
    return text


def delimiter(text: str) -> str:
    text = "\t" if text in ("\\t", "tab") else text
    if len(text) != 1 or text in '"\r\n':
        raise ValueError(f"{text!r} is not a delimiter; give one character, or tab")
    return text


def encoding(text: str) -> str:
    try:
        "".encode(text)
    except (LookupError, UnicodeError):
        raise ValueError(f"{text!r} is not an encoding; write it like cp1252 or utf-16") from None
    return codecs.lookup(text).name.removesuffix("-sig")


def column_names(text: str) -> list[str]:
    names = [name.strip() for name in text.split(",")]
    if not all(names) or len(set(names)) < len(names):
        raise ValueError("give different names, with commas between them")
    return names


def offset_range(text: str) -> tuple[int, int | None]:
    found = re.fullmatch("([0-9]{0,18}):([0-9]{0,18})", text)
    if not found or (found[2] and int(found[2]) < int(found[1] or 0)):
        raise ValueError(f"{text!r} is not a range of offsets; write it like 10:20, 10: or :20")
    return int(found[1] or 0), int(found[2]) if found[2] else None


def moment(text: str) -> int:
    try:
        since = parse_selection(f"@{text.removeprefix('@')}")
    except ValueError:
        raise ValueError(
            f"{text!r} is not a time; write it like -1h or 2026-01-31T09:00Z"
        ) from None
    assert isinstance(since, Since)
    return since.timestamp


def delay(text: str) -> float:
    if (seconds := parse_duration(text)) > 52 * DURATION_MAX_S:
        raise ValueError(f"{text!r} is out of range; give at most 364d")
    return seconds


def with_job(command: Callable[..., bool | None]) -> Callable[..., None]:
    """Add the options of every job, pass the command a Job, and print its counts at the end.

    A command that prints rows returns True, and its counts then go to stderr.
    """

    @click.option("--master", metavar="URL", help="The Spark master URL.  [default: local[*]]")
    @json_option
    @client_options
    @functools.wraps(command)
    def run(
        master: str | None, as_json: bool, brokers: list[str], timeout: float, **rest: Any
    ) -> None:
        from tinylog_raft.spark.session import check_installed

        check_installed()
        from tinylog_raft.spark.pipeline.job import Job

        logging.getLogger().addHandler(logging.NullHandler())  # py4j logs errors that it raises.
        isolation = rest.pop("isolation", "read_committed")
        with Job(brokers, _remark, master, timeout, isolation) as job, _progress(job):
            job.on_spark_start = lambda: _take_signals(job, rest.get("follow", False))
            has_printed_rows = command(job, **rest)
        if has_printed_rows:
            remark(_counts(job))
        elif as_json:
            print_json(asdict(job.counts))
        else:
            print_line(_counts(job))

    return run


def _take_signals(job: "Job", is_following: bool) -> None:
    """Replace PySpark's Ctrl-C handler, which fails if it interrupts another call to the JVM.

    With --follow, the first Ctrl-C or SIGTERM asks the job to stop, and a second one interrupts it.
    """

    def stop(*_: object) -> None:
        job.stopping.set()
        signal.signal(signal.SIGINT, signal.default_int_handler)
        signal.signal(signal.SIGTERM, signal.SIG_DFL)

    signal.signal(signal.SIGINT, stop if is_following else signal.default_int_handler)
    if is_following:
        signal.signal(signal.SIGTERM, stop)


def _counts(job: "Job") -> str:
    return ", ".join(f"{name} {number}" for name, number in asdict(job.counts).items())


def _remark(text: str) -> None:
    if sys.stderr.isatty():
        click.echo("\r\x1b[K", nl=False, err=True)  # Erase the progress line first.
    remark(text)


@contextmanager
def _progress(job: "Job") -> Iterator[None]:
    ended, start = threading.Event(), time.monotonic()

    def keep_showing() -> None:
        with progress_line() as show:
            while not ended.wait(0.5):
                show(f"{time.monotonic() - start:.0f}s: {_counts(job)}")

    thread = threading.Thread(target=keep_showing, daemon=True)
    thread.start()
    try:
        yield
    finally:
        ended.set()
        thread.join()


def with_on_bad(command: Callable[..., None]) -> Callable[..., None]:
    @click.option(
        "--on-bad",
        type=click.Choice(["fail", "skip", "dead-letter"]),
        default="fail",
        show_default=True,
        help="What to do with a row that cannot be read or written: fail the job, skip the row, or "
        "write it to a dead-letter topic.",
    )
    @click.option(
        "--dead-letter-topic",
        metavar="TOPIC",
        help="With --on-bad dead-letter, the topic for bad rows.  [default: the target topic's "
        "name plus .dead-letter]",
    )
    @functools.wraps(command)
    def run(job: "Job", on_bad: str, dead_letter_topic: str | None, **rest: Any) -> None:
        from tinylog_raft.spark.pipeline.outgoing import OnBad

        if dead_letter_topic and on_bad != "dead-letter":
            raise click.UsageError("--dead-letter-topic needs --on-bad dead-letter.")
        command(job, on_bad=OnBad(on_bad, dead_letter_topic), **rest)

    return run


id_option = click.option(
    "--id",
    "label",
    metavar="NAME",
    default="",
    help="A name for this job. A run skips only what earlier runs with the same id wrote, so "
    "use a new id to write the same data again.",
)
topic_schema_option = click.option(
    "--topic-schema",
    "topic_schemas",
    type=(str, str),
    metavar="TOPIC COLUMNS",
    multiple=True,
    help="The names and types of the columns of a topic that the query names, such as "
    "shops 'id STRING, size INT'.  [default: inferred from a sample]",
)
isolation_option = click.option(
    "--isolation",
    type=click.Choice(sorted(LEVELS)),
    default="read_committed",
    show_default=True,
    help="With read_uncommitted, also read the records of open and aborted transactions.",
)
skip_option = click.option(
    "--on-bad",
    type=click.Choice(["fail", "skip"]),
    default="fail",
    show_default=True,
    help="What to do with a record that does not fit the columns: fail the job, or leave it out.",
)
follow_option = click.option(
    "--follow", is_flag=True, help="Keep processing new records until Ctrl-C or SIGTERM."
)
loss_option = click.option(
    "--accept-loss",
    is_flag=True,
    help="Continue, instead of failing, if retention has deleted records that the job had not "
    "read yet.",
)
