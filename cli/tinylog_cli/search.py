"""`tinylog search`"""

import sys
from collections.abc import Iterator
from itertools import islice

import click
import msgspec

from tinylog_cli.options import client_options
from tinylog_cli.output import remark
from tinylog_cli.progress import progress_line
from tinylog_cli.streams.flags import refuse_together
from tinylog_cli.streams.offsets import parse_timestamp
from tinylog_cli.streams.template import Template
from tinylog_raft.client import routes
from tinylog_raft.client.admin import AdminClient, Json
from tinylog_raft.client.kafka.topic import DEFAULT_TOPIC
from tinylog_raft.records.json_lines import format_lines, parse_line

_PAGE = 500
_FORMAT = r"%p\t%o\t%k\t%s\n"


@click.command()
@click.argument("name", metavar="[TOPIC]", default=DEFAULT_TOPIC)
@click.option("-k", "--key", metavar="KEY", help="Find the records with exactly this key.")
@click.option(
    "--key-hex", type=bytes.fromhex, metavar="HEX", help="Give the key in hex, such as 0000002a."
)
@click.option("-t", "--text", metavar="TEXT", help="Find the records whose value has this text.")
@click.option(
    "--since",
    type=parse_timestamp,
    metavar="TIME",
    help="Find the records from this time on, such as -1h or 2026-01-31T09:00Z.",
)
@click.option(
    "--until", type=parse_timestamp, metavar="TIME", help="Find the records before this time."
)
@click.option(
    "-p", "--partition", type=click.IntRange(0), metavar="N", help="Search only this partition."
)
@click.option("-n", "--count", type=click.IntRange(1), metavar="N", help="Exit after N records.")
@click.option(
    "--json",
    "as_json",
    is_flag=True,
    help="Print each record, with all its fields, as one line of JSON.",
)
@click.option(
    "-f",
    "--format",
    "template",
    type=Template,
    metavar="FORMAT",
    help=f"Print each record with this template, as `consume` does.  [default: {_FORMAT}]",
)
@client_options
def search(
    name: str,
    key_hex: bytes | None,
    count: int | None,
    as_json: bool,
    template: Template | None,
    brokers: list[str],
    timeout: float,
    **conditions: str | int | None,
) -> None:
    """Find a topic's records by key, text or time, the newest first.

    TOPIC defaults to "log". The nodes do the searching, so only the matches cross the network. By
    default, the command prints each match's partition, offset, key and value.

    \b
      tinylog search orders -k order-17 -n 1   the key's newest record
      tinylog search orders -t refund --since -1h
    """
    refuse_together("as_json", "template")
    refuse_together("key", "key_hex")
    if key_hex is not None:
        conditions["key"] = key_hex.decode(errors="surrogateescape")
    render = format_lines if as_json else template or Template(_FORMAT)
    query = conditions | {"max": min(count or _PAGE, _PAGE)}
    for found in islice(_matches(AdminClient(brokers, timeout), name, query), count):
        record, _ = parse_line(msgspec.json.encode(found), 0)
        record.offset = found["offset"]
        sys.stdout.buffer.write(render(name, found["partition"], [record]))


def _matches(admin: AdminClient, topic: str, query: dict[str, str | int | None]) -> Iterator[Json]:
    unavailable: set[int] = set()
    with progress_line() as show:
        while True:
            page = admin.request(*routes.search(topic, query))
            if news := sorted(set(page["unavailable"]) - unavailable):
                show("")
                named = ", ".join(map(str, news))
                remark(f"tinylog: cannot search partition {named} now; newer matches may be there")
                unavailable.update(news)
            if page["records"]:
                show("")
                yield from page["records"]
                sys.stdout.flush()
            if page["cursor"] is None:
                return
            show(f"Searched {page['searched']:,} of {page['total']:,} offsets.")
            query = query | {"cursor": page["cursor"]}
