"""Options that several commands share."""

from collections.abc import Callable
from typing import Any, TypeVar

import click

from tinylog_raft.util.address import split_address
from tinylog_raft.util.units import parse_duration

Command = TypeVar("Command", bound=Callable[..., Any])

# A timeout of several weeks overflows in sockets and in librdkafka.
DURATION_MAX_S = 7 * 86400


def duration(text: str) -> float:
    """A click type that parses a positive duration, and returns it in seconds."""
    seconds = parse_duration(text)
    if not 0 < seconds <= DURATION_MAX_S:
        raise ValueError(f"{text!r} is out of range; give more than 0 and at most 7d")
    return seconds


def _addresses(text: str) -> list[str]:
    addresses = [address.strip() for address in text.split(",")]
    for address in addresses:
        split_address(address)
    return addresses


def client_options(command: Command) -> Command:
    """Add --brokers and --timeout, passed as `brokers: list[str]` and `timeout` in seconds."""
    brokers = click.option(
        "-b",
        "--brokers",
        type=_addresses,
        metavar="HOST:PORT,...",
        default="127.0.0.1:9092",
        envvar="TINYLOG_BROKERS",
        show_default=True,
        show_envvar=True,
        help="The bootstrap servers. Any one node of the cluster is enough.",
    )
    timeout = click.option(
        "--timeout",
        type=duration,
        metavar="DURATION",
        default="30s",
        show_default=True,
        help="How long to wait for the cluster, such as 500ms, 30s or 2m.",
    )
    return brokers(timeout(command))


json_option = click.option("--json", "as_json", is_flag=True, help="Print the output as JSON.")
