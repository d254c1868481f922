"""`tinylog produce`"""

import itertools
import os
import sys
import time
from collections.abc import Generator, Iterable, Iterator
from contextlib import closing
from typing import BinaryIO

import click

from tinylog_cli.options import client_options
from tinylog_cli.output import remark
from tinylog_cli.streams.encoding import (
    UTF_16_ADVICE,
    UndecodableError,
    marked_encoding,
    text_encoding,
)
from tinylog_cli.streams.escapes import unescape
from tinylog_cli.streams.flags import refuse_together
from tinylog_cli.streams.intake import Intake
from tinylog_cli.streams.lines import read_lines
from tinylog_raft.client.kafka.topic import DEFAULT_TOPIC, Topic
from tinylog_raft.client.kafka.writer import Writer
from tinylog_raft.errors import TinylogError, UnavailableError
from tinylog_raft.records.compression import COMPRESSIONS

ACKS = {"all": -1, "1": 1, "0": 0}
PROGRESS_INTERVAL_S = 1.0


def _header(text: str) -> tuple[bytes, bytes]:
    name, equals, value = os.fsencode(text).partition(b"=")
    if not equals:
        raise ValueError(f"{text!r} is not a header; write it like name=value")
    return name, value


def _delimiter(text: str) -> bytes:
    delimiter = unescape(text)
    if not delimiter or b"\n" in delimiter:
        raise ValueError("a delimiter cannot be empty or hold a newline")
    return delimiter


@click.command()
@click.argument("name", metavar="[TOPIC]", default=DEFAULT_TOPIC)
@click.option(
    "-p", "--partition", type=click.IntRange(0), metavar="N", help="Write only to this partition."
)
@click.option("-k", "--key", type=os.fsencode, metavar="KEY", help="Give every record this key.")
@click.option(
    "-K",
    "--key-delimiter",
    "delimiter",
    type=_delimiter,
    metavar="DELIM",
    help=r"Split each line into key and value at the first DELIM, such as : or '\t'.",
)
@click.option(
    "-H",
    "--header",
    "headers",
    type=_header,
    multiple=True,
    metavar="NAME=VALUE",
    help="Add this header to every record. Repeat the option for more headers.",
)
@click.option(
    "--acks",
    type=click.Choice(list(ACKS)),
    default="all",
    show_default=True,
    help="The acknowledgement to wait for: 'all' waits until the records are committed, 1 "
    "waits only for the leader, and 0 does not wait. With 1 or 0, a failover can lose "
    "records.",
)
@click.option(
    "-z",
    "--compression",
    type=click.Choice(COMPRESSIONS),
    default="none",
    help="Compress batches with this codec.  [default: none]",
)
@click.option(
    "--json",
    "as_json",
    is_flag=True,
    help="Read each line as a JSON record, in the format that `consume --json` prints.",
)
@click.option(
    "--repartition", is_flag=True, help="With --json, ignore each line's `partition` field."
)
@click.option(
    "--encoding",
    type=text_encoding,
    metavar="NAME",
    help="Read the input as text in this encoding, such as utf-16, and store it as UTF-8 with no "
    "byte order mark.  [default: store the bytes as they are]",
)
@click.option(
    "--file",
    type=click.File("rb"),
    metavar="F",
    help="Send the whole file F as one record, instead of reading lines.",
)
@client_options
def produce(
    name: str,
    partition: int | None,
    key: bytes | None,
    delimiter: bytes | None,
    headers: tuple[tuple[bytes, bytes], ...],
    acks: str,
    compression: str,
    as_json: bool,
    repartition: bool,
    encoding: str | None,
    file: BinaryIO | None,
    brokers: list[str],
    timeout: float,
) -> None:
    """Write each line of standard input to a topic as a record.

    TOPIC defaults to "log", and is created if it does not exist. The command exits 0 only if every
    record was acknowledged (or, with --acks 0, sent).

    \b
      echo hello | tinylog produce
      tinylog produce orders -K : -z zstd < orders.txt
      tinylog produce images -k logo --file logo.png
      tinylog consume orders -e --json | tinylog produce copy --json
    """
    refuse_together("as_json", "delimiter", "file")
    refuse_together("as_json", "delimiter", "key")
    refuse_together("as_json", "headers")
    refuse_together("encoding", "file")
    refuse_together("partition", "repartition")
    if repartition and not as_json:
        raise click.UsageError("--repartition needs --json")
    if not file and sys.stdin is None:
        raise click.UsageError("standard input is closed; pipe lines in, or use --file")

    topic = Topic(name, brokers, timeout, create=True)
    if partition is not None:
        topic.check_partition(partition)
    intake = Intake(topic, partition, key, delimiter, list(headers), as_json, repartition)
    writer = Writer(topic, ACKS[acks], compression)
    if file:
        _send_file(file, intake, writer)
        return
    if sys.stdin.isatty():
        remark(f"Each line you type is appended to {name}. Ctrl-D ends.")
    lines = read_lines(0, intake.longest_line, encoding)
    if not as_json:
        lines = _warning_of_other_text(lines)
    with closing(_showing_progress(lines, writer)) as groups:
        _send_lines(groups, intake, writer, "sent" if acks == "0" else "acknowledged")


def _send_file(file: BinaryIO, intake: Intake, writer: Writer) -> None:
    parcel = intake.parcel([file.read(intake.longest_line + 1)])
    if parcel.refusal:
        raise TinylogError(f"{file.name}: {parcel.refusal}")
    writer.write(parcel.records)


def _send_lines(groups: Iterable[list[bytes]], intake: Intake, writer: Writer, done: str) -> None:
    """Send the lines. An error says how many were stored, so that the user can send the rest."""
    lines_done = records_done = 0
    try:
        for lines in groups:
            parcel = intake.parcel(lines)
            writer.write(parcel.records)
            lines_done += parcel.lines
            records_done = writer.acknowledged
            if parcel.refusal:
                raise TinylogError(f"line {lines_done + 1}: {parcel.refusal}")
    except (TinylogError, OSError) as error:
        count = writer.acknowledged
        tally = f"{count} record{' was' if count == 1 else 's were'} {done}"
        if count > records_done:
            tally += f": {records_done} up to line {lines_done}, and {count - records_done} later"
        elif count:
            tally += f", up to line {lines_done}"
        if isinstance(error, UnavailableError):
            tally += "; the last ones sent may be stored as well"
        why = f"cannot read the input: {error.strerror}" if isinstance(error, OSError) else error
        if isinstance(error, UndecodableError):
            why = f"line {lines_done + 1}: {error}"
        raise TinylogError(f"{why} ({tally})") from None


def _warning_of_other_text(groups: Iterator[list[bytes]]) -> Iterator[list[bytes]]:
    """Warn if the first line shows that storing the bytes as they are may not be what is meant."""
    for lines in itertools.islice(groups, 1):
        if encoding := marked_encoding(lines[0]):
            remark(
                f"tinylog: warning: the input starts with a {encoding.upper()} byte order mark, "
                f"and is stored byte for byte; to store its text, use --encoding {encoding}"
            )
        elif b"\0" in lines[0]:
            remark(
                "tinylog: warning: the first line has NUL bytes, and is stored byte for byte; "
                + UTF_16_ADVICE
            )
        elif b"\r" in lines[0]:
            remark(
                "tinylog: warning: the first line has a carriage return inside it, which does not "
                r"end a record; if it should, pipe the input through tr '\r' '\n'"
            )
        yield lines
    yield from groups


def _showing_progress(
    groups: Iterator[list[bytes]], writer: Writer
) -> Generator[list[bytes], None, None]:
    if not os.isatty(2) or os.isatty(0):
        yield from groups
        return
    show_at = time.monotonic() + PROGRESS_INTERVAL_S
    try:
        for lines in groups:
            yield lines
            if time.monotonic() >= show_at:
                click.echo(f"\r{writer.acknowledged:,} records", nl=False, err=True)
                show_at = time.monotonic() + PROGRESS_INTERVAL_S
    finally:
        click.echo("\r\x1b[K", nl=False, err=True)
